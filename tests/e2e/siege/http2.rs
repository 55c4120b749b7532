//! HTTP/2 that no client library would write, frame by frame.

use super::*;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;
const UNKNOWN: u8 = 0x77;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

fn field(name: &str, value: &str) -> Vec<u8> {
    [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
}

fn fields(count: usize) -> Vec<u8> {
    (0..count).flat_map(|n| field(&format!("{n:03x}"), "")).collect()
}

fn head(hook: &Hook) -> Vec<u8> {
    let pseudo =
        [(":method", "POST"), (":scheme", "https"), (":path", &hook.path), (":authority", "localhost")];
    let headers = hook.headers.iter().map(|(name, value)| field(&name.to_lowercase(), value));
    pseudo.into_iter().map(|(name, value)| field(name, value)).chain(headers).flatten().collect()
}

/// What `frames` makes for each of the first `count` streams.
fn streams(count: u32, frames: impl Fn(u32) -> Vec<u8>) -> Vec<u8> {
    (0..count).flat_map(|n| frames(2 * n + 1)).collect()
}

/// A connection with no window for answers, which has sent `frames` unless it was shed first.
fn stranger(guard: &Guard, frames: &[u8]) -> impl Read + use<> {
    let mut stream = tls_stream(guard, "h2");
    let settings = [frame(SETTINGS, 0, 0, &[0, 4, 0, 0, 0, 0]), frame(SETTINGS, 1, 0, &[])].concat();
    let _ = stream.write_all(&[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &settings[..], frames].concat());
    let _ = stream.flush();
    stream
}

/// The kind and the stream of the next frame.
fn next_frame(stream: &mut impl Read) -> (u8, u32) {
    let mut header = [0; 9];
    stream.read_exact(&mut header).unwrap();
    let [l0, l1, l2, kind, _, id @ ..] = header;
    stream.read_exact(&mut vec![0; u32::from_be_bytes([0, l0, l1, l2]) as usize]).unwrap();
    (kind, u32::from_be_bytes(id))
}

#[test]
fn a_refusal_that_cannot_leave_keeps_nothing_of_its_request() {
    let hermes = Mock::start();
    let guard = besieged(&hermes, "");
    let block = [head(&Hook::unsigned("r", "")), fields(900)].concat();
    let _stranger = stranger(&guard, &streams(32, |id| frame(HEADERS, END_HEADERS | END_STREAM, id, &block)));
    guard.await_metric("requests_total outcome=headers_too_large", 32);
    eventually("the streams to be over", || guard.metric("buffer_bytes").unwrap() < f64::from(400 << 10));
}

#[test]
fn data_on_a_refused_stream_is_dropped_while_the_refusal_cannot_leave() {
    let hermes = Mock::start();
    let guard = besieged(&hermes, "");
    let opening = frame(HEADERS, END_HEADERS, 1, &head(&Hook::unsigned("r", "")));
    let data = [frame(DATA, 0, 1, &[0; 4000]), frame(UNKNOWN, 0, 0, &[0; 16_000])].concat();
    let mut stranger = stranger(&guard, &[opening, data.repeat(60)].concat());
    // A stream's window opens again only for data that has been taken out of its queue.
    assert!((0..100).any(|_| next_frame(&mut stranger) == (WINDOW_UPDATE, 1)));
}

/// Four such connections fit by their bytes and their fixed costs, but not by what they hold.
fn is_counted_and_makes_way(frames: &[u8]) {
    let hermes = Mock::start();
    let guard = besieged(&hermes, "buffer_memory = '1MiB'");
    let strangers = [(); 4].map(|()| stranger(&guard, frames));
    eventually("a stranger to be shed", || guard.metric("shed_total resource=memory").unwrap() > 0.0);
    assert!(guard.metric("buffer_bytes").unwrap() <= MIB as f64);
    eventually("an event to get through", || {
        guard.try_send(&v2("r", event(0))).is_ok_and(|answer| answer.is_success())
    });
    drop(strangers);
    guard.await_metric("buffer_bytes", 0);
    assert_only_the_sender_got_through(&hermes, 1);
}

#[test]
fn many_short_fields_are_counted_and_make_way() {
    let block = [head(&forged(100)), fields(190)].concat();
    is_counted_and_makes_way(&streams(4, |id| frame(HEADERS, END_HEADERS, id, &block)));
}

#[test]
fn an_unfinished_header_block_is_counted_and_makes_way() {
    let opening = frame(HEADERS, 0, 1, &head(&forged(100)));
    is_counted_and_makes_way(&[opening, frame(CONTINUATION, 0, 1, &fields(900))].concat());
}

#[test]
fn trailers_are_counted_and_make_way() {
    let opening = frame(HEADERS, END_HEADERS, 1, &head(&forged(100)));
    is_counted_and_makes_way(&[opening, frame(HEADERS, END_HEADERS | END_STREAM, 1, &fields(900))].concat());
}

#[test]
fn read_buffers_that_hpacks_table_pins_are_counted_and_make_way() {
    // GET, https, a path that goes into the table, and an authority.
    let block = b"\x82\x87\x44\x02/a\x01\x01x";
    let filler = frame(UNKNOWN, 0, 0, &[0; 16_000]).repeat(3);
    is_counted_and_makes_way(&streams(6, |id| {
        [frame(HEADERS, END_HEADERS | END_STREAM, id, block), filler.clone()].concat()
    }));
}

#[test]
fn a_header_block_that_cannot_be_followed_counts_as_pinning_a_buffer() {
    let block = [head(&Hook::unsigned("r", "")), field("x", &"y".repeat(100)).repeat(90)].concat();
    let filler = frame(UNKNOWN, 0, 0, &[0; 16_000]).repeat(3);
    is_counted_and_makes_way(&streams(6, |id| {
        [frame(HEADERS, END_HEADERS | END_STREAM, id, &block), filler.clone()].concat()
    }));
}

#[test]
fn an_ordinary_connection_is_not_charged_for_its_age_whatever_its_answers() {
    let hermes = Mock::start();
    let guard = besieged(&hermes, "buffer_memory = '512KiB'");
    let mut sender = Http2::connect(&guard, u16::MAX);
    for n in 0..30 {
        let hook = v2("r", event(n) + &" ".repeat(40_000));
        for (hook, status) in [(&hook, 202), (&hook, 200), (&forged(40_000), 401)] {
            assert_eq!(sender.send(hook).unwrap().status(), status);
        }
    }
    assert_eq!(guard.metric("shed_total"), Some(0.0));
}

#[test]
fn authentic_requests_are_charged_for_the_buffers_that_they_pin() {
    let hermes = Mock::start();
    let guard = besieged(&hermes, "");
    let filler = frame(UNKNOWN, 0, 0, &[0; 16_000]).repeat(3);
    let _sender = stranger(
        &guard,
        &streams(20, |id| {
            let hook = v2("r", event(id as usize));
            let mut block = head(&hook);
            // Adds the `:scheme` to the table.
            block[field(":method", "POST").len()] = 0x40;
            [frame(HEADERS, END_HEADERS, id, &block), frame(DATA, END_STREAM, id, &hook.body), filler.clone()]
                .concat()
        }),
    );
    guard.await_metric("requests_total outcome=accepted", 20);
    assert!(guard.metric("buffer_bytes") > Some(f64::from(19 * (32 << 10))));
}
