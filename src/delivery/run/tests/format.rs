//! The records of runs, byte for byte. A change that fails this needs a new version, and an upgrade.

use super::*;
use crate::delivery::run::budget::Spending;
use crate::delivery::run::callback::CallbackBody;
use crate::delivery::run::record::{Run, RunText};
use crate::store::Record;
use crate::store::tests::format::bytes;

const ID: &str = "01a2b3c4d5e6000102030405060f";
const TOKEN: &str = "11111111111111111111111111111111";

/// `fields` has a word of hex for each field. Quotes and `Some` are left out of `meaning`.
#[track_caller]
fn assert_fields<T: serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>(
    fields: &str,
    meaning: &str,
) {
    let fields = bytes(&fields.replace("ID", ID).replace("TOKEN", TOKEN));
    let record: T = postcard::from_bytes(&fields).unwrap();
    let shown = format!("{record:?}")
        .replace(&ID[1..], "ID")
        .replace(&format!("(Fingerprint({:?}))", [0x11; 16]), "");
    assert_eq!(shown.replace('"', "").replace("Some", ""), meaning);
    assert_eq!(postcard::to_stdvec(&record).unwrap(), fields);
}

#[test]
fn each_record_of_a_run_keeps_its_bytes() {
    assert_eq!(
        [Board::VERSION, Spending::VERSION, Timer::VERSION, RunText::VERSION, CallbackBody::VERSION],
        [2; 5]
    );
    assert_fields::<Run>(
        "0175 TOKEN 02 01 04050600 0e 08 01 02 010172 010164 09 010101740a 01016d 0b 01000000000000e03f 02 01 0102",
        "Run { upstream_id: u, token: Token, started: Time(1), queued: (Queued { ticket: Ticket { queued: Time(2), \
         size: 5, strikes: 6, pinned: [] }, since: Time(7), retries: 8 }), end: (End { state: Failed, reason: (r), \
         detail: (d), duration_ms: 9, tools: ({t: 10}), model: (m), tokens: 11, cost_usd: (0.5), target: Failed, \
         is_final: true }), callback: (Failed) }",
    );
    assert_fields::<Board>(
        "01 0172 ID 0175 TOKEN 0101 02 0106 08 01 0101  01 0162 0a 0300  07 0110ID 01 01120200",
        "Board { places: [Place { route: r, delivery: ID, upstream_id: u, token: Token, instance: (Instance(1)), \
         attempt: 2, started: (Time(3)), heard: Time(4), is_probe: true, stop: (Timeout) }], line: [Turn { route: b, \
         asked: Time(5), term: 3s }], provider: Provider { failures: 7, last_failure: ((Time(8), ID)), \
         is_to_blame: true, outage: (Outage { since: Time(9), backoff: 2s }) } }",
    );
    assert_fields::<Spending>(
        "01 02 3c00 01 02 04 03 04",
        "Spending([Tally { unit: Usd, period: 60s, buckets: [Bucket { first: Time(1), last: Time(2), amount: 3, \
         unknown: 4 }] }])",
    );
    assert_fields::<Timer>(
        "02 03 0172 ID 01 0175 04 0a",
        "Timer { due: Time(1), nonce: 3, route: r, delivery: ID, task: Callback(PendingCallback { upstream_id: u, \
         attempts: 4, give_up_at: Time(5) }) }",
    );
    assert_fields::<RunText>(
        "010161 01 010165",
        "RunText { answer: (a), is_answer_truncated: true, error: (e) }",
    );
    assert_fields::<Vec<RunState>>(
        "07 00010203040506",
        "[Running, Succeeded, Failed, Interrupted, NotRun, Stopped, Untracked]",
    );
}
