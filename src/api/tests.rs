//! A client's records, byte for byte.

use super::admission::{IdempotentCall, Owned};
use crate::store::tests::format::assert_means;

#[test]
fn a_clients_records_are_read_and_written_as_they_always_were() {
    assert_means::<Owned>(&["01"], "Owned");
    for (hex, progress) in [
        ("00 01 02 06", "Running(Lease { process: 1, token: 2, until: Time(3) })"),
        ("01 c801 0101480176 0162", r#"Answered(Kept { status: 200, headers: [("H", [118])], body: [98] })"#),
        ("02", "Streamed"),
        ("03", "TooLarge"),
        ("04", "Unknown"),
    ] {
        let meaning =
            format!("IdempotentCall {{ request: Fingerprint({:?}), progress: {progress} }}", [0x44; 16]);
        assert_means::<IdempotentCall>(&[&format!("01 {} {hex}", "44".repeat(16))], &meaning);
    }
}
