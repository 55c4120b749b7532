//! What checking a signature costs, for a sender and for a forger: `cargo bench --bench verify`.

use std::time::Duration;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use hermes_guard::{Draft, Outcome, Scheme, Time, Verifier};

const SIZES: [(&str, usize); 3] = [("1KiB", 1 << 10), ("8KiB", 8 << 10), ("1MiB", 1 << 20)];

fn verify(criterion: &mut Criterion) {
    let (scheme, now) = (Scheme::preset("hermes-v2").unwrap(), Time::now());
    let credential = |secret: &str| scheme.credential(secret.into(), Time::NEVER).unwrap();
    let credentials = vec![credential("the sender's secret")];
    let verifier = Verifier { scheme: scheme.clone(), credentials, tolerance: Duration::from_mins(5) };
    let check = |draft: &Draft| verifier.check(&draft.request(), &draft.body, now);

    let mut group = criterion.benchmark_group("verify");
    // The forgery is well formed and fresh, so it is refused only once its body has been hashed.
    for (who, secret, refusal) in
        [("good", "the sender's secret", None), ("forged", "a guess", Some(Outcome::BadSignature))]
    {
        for (label, size) in SIZES {
            let draft = scheme.sign(&credential(secret), Draft::new("", vec![b'x'; size]), now).unwrap();
            assert_eq!(check(&draft).err().map(|refusal| refusal.outcome), refusal);
            group.throughput(Throughput::Bytes(size as u64));
            group.bench_with_input(BenchmarkId::new(who, label), &draft, |bencher, draft| {
                bencher.iter(|| check(draft));
            });
        }
    }
    group.finish();
}

criterion_group!(benches, verify);
criterion_main!(benches);
