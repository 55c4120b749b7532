//! Plain text, XML and multipart bodies, on routes with `body_types`.

use super::gzipped;
use crate::support::*;

const ALL: &str = "[routes.r]\nbody_types = ['text', 'XML', ' multipart']";
const MULTIPART: &str = "multipart/form-data; boundary=b0";

fn labelled(label: &str, body: impl AsRef<[u8]>) -> Hook {
    v2("r", body).with("Content-Type", label)
}

/// Each part is the rest of its header from its name on, and its content.
fn form(parts: &[(&str, &[u8])]) -> Vec<u8> {
    let part = |&(header, content): &(&str, &[u8])| {
        [
            format!("--b0\r\nContent-Disposition: form-data; name={header}\r\n\r\n").as_bytes(),
            content,
            b"\r\n",
        ]
        .concat()
    };
    parts.iter().flat_map(part).chain(*b"--b0--\r\n").collect()
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// What Hermes gets for `hook`.
#[track_caller]
fn forwarded(guard: &Guard, hermes: &Mock, hook: &Hook) -> Value {
    guard.send(hook).is(202, "accepted");
    let received = hermes.requests().pop().unwrap();
    assert_eq!(received.header("Content-Type"), Some("application/json"));
    received.json()
}

#[test]
fn text_reads_the_same_in_any_declared_charset() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("{ALL}\ngzip = true"));
    let text = "[é] \"a\"\r\n\\";
    for hook in [
        labelled("text/plain", text),
        labelled("text/plain", format!("\u{feff}{text}")),
        labelled("Text/Plain ; format=flowed; CharSet = \"ISO-8859-1\" ", b"[\xe9] \"a\"\r\n\\"),
        labelled("text/plain;charset=utf-16le", utf16(text)),
        labelled("text/plain; charset=us-ascii", utf16(&format!("\u{feff}{text}"))),
    ] {
        assert_eq!(forwarded(&guard, &hermes, &hook), json!({ "text": text }), "{hook:?}");
    }
    let compressed = gzipped(&labelled("text/plain", "42"));
    assert_eq!(forwarded(&guard, &hermes, &compressed), json!({"text": "42"}));
}

#[test]
fn xml_goes_on_as_text_with_its_entities_unexpanded() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, ALL);
    let document = |encoding: &str| {
        format!("<?xml version='1.0' encoding = '{encoding}'?><!DOCTYPE a [<!ENTITY e 'x'>]><a>é&e;</a>")
    };
    let latin = |text: String| Vec::from_iter(text.chars().map(|c| c as u8));
    for (label, declared, body) in [
        ("application/atom+xml", "UTF-8", document("UTF-8").into()),
        ("application/xml", "ISO-8859-1", latin(document("ISO-8859-1"))),
        ("text/xml; charset=latin1", "UTF-8", latin(document("UTF-8"))),
        ("text/xml", "utf-16", document("utf-16").into()),
        ("text/xml", "UTF-16", utf16(&format!("\u{feff}{}", document("UTF-16")))),
    ] {
        assert_eq!(forwarded(&guard, &hermes, &labelled(label, body)), json!({ "xml": document(declared) }));
    }
}

#[test]
fn a_multipart_body_becomes_its_fields_by_name_in_their_order() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, ALL);
    let body = form(&[
        ("\"to\"", b"a"),
        ("subject", "é\r\n--b".as_bytes()),
        ("to\r\ncontent-type: text/plain; charset=latin1", b"\xe9"),
        ("log; filename=\"é.log\"\r\nContent-Type: Text/Plain; charset=utf-8", b"\xef\xbb\xbfline\n"),
        ("image; filename=a.png\r\nContent-Type: image/png; charset=binary", b"\x89PNG\0"),
        ("raw", b"\xff"),
        ("empty", b""),
    ]);
    let expected = json!({
        "to": ["a", "é"],
        "subject": "é\r\n--b",
        "log": {"filename": "é.log", "content_type": "text/plain", "size": 8, "text": "line\n"},
        "image": {"filename": "a.png", "content_type": "image/png", "size": 5, "base64": "iVBORwA="},
        "raw": {"filename": null, "content_type": null, "size": 1, "base64": "/w=="},
        "empty": "",
    });
    assert_eq!(forwarded(&guard, &hermes, &labelled(MULTIPART, body)), expected);
    assert!(hermes.requests()[0].text().starts_with(r#"{"to":["a","é"],"subject":"#));

    let body = [&b"\r\n"[..], &form(&[("a", b"\xe9"), ("_charset_", b"windows-1252")]), b"epilogue"].concat();
    assert_eq!(forwarded(&guard, &hermes, &labelled(MULTIPART, body))["a"], "é");
}

#[test]
fn filters_keep_id_and_event_read_the_wrapped_fields() {
    let hermes = Mock::start();
    let route = "id.field = 'ticket'\nevent.field = 'kind'\nevents = ['opened']\nkeep = ['file.filename']
                 require = { 'file.content_type' = 'text/csv' }";
    let guard = Guard::start(&hermes, &format!("{ALL}\n{route}"));
    let hook = |ticket: &str, kind: &str, label: &str, content: &str| {
        let file = format!("file; filename=a.csv\r\nContent-Type: {label}");
        labelled(
            MULTIPART,
            form(&[("ticket", ticket.as_ref()), ("kind", kind.as_ref()), (&file, content.as_ref())]),
        )
    };
    guard.send(&hook("1", "closed", "text/csv", "a")).is(200, "ignored");
    guard.send(&hook("2", "opened", "text/html", "a")).is(200, "ignored");
    let kept = forwarded(&guard, &hermes, &hook("3", "opened", "text/csv", "a"));
    assert_eq!(kept, json!({"file": {"filename": "a.csv"}}));
    assert_eq!(
        guard.send(&hook("3", "opened", "text/csv", "b")).is(200, "duplicate").json()["delivery_id"],
        "3"
    );
    assert_eq!((hermes.run_count(), hermes.runs()[0].header("X-GitHub-Event")), (1, Some("opened")));
}

#[test]
fn a_retry_with_a_new_boundary_is_a_duplicate_and_other_fields_are_a_conflict() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("{ALL}\nscheme = 'github'"));
    let hook = |boundary: &str, value: &[u8]| {
        let body = String::from_utf8(form(&[("a", value)])).unwrap().replace("b0", boundary);
        github("r", body, "one").with("Content-Type", format!("multipart/form-data; boundary={boundary}"))
    };
    guard.send(&hook("b1", b"1")).is(202, "accepted");
    guard.send(&hook("b2", b"1")).is(200, "duplicate");
    guard.send(&hook("b3", b"2")).is(409, "id_conflict");
    assert_eq!(hermes.run_count(), 1);
}

#[test]
fn json_and_forms_go_on_as_they_do_without_the_opt_in() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, ALL);
    for hook in [labelled("text/plain", event(1)), labelled(MULTIPART, event(2)), v2("r", "a=1").form()] {
        guard.send(&hook).is(202, "accepted");
        assert_eq!(hermes.requests().pop().unwrap().body, hook.body);
    }
}

#[test]
fn a_type_that_the_route_has_not_opted_in_to_is_refused_by_name() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "routes.r = {}");
    let bodies = [("text", "text/plain", b"a".into()), ("xml", "text/xml", b"<a/>".into())];
    for (kind, label, body) in bodies.into_iter().chain([("multipart", MULTIPART, form(&[("a", b"1")]))]) {
        let answer = guard.send(&labelled(label, body));
        assert_has(
            &answer.is(400, "bad_payload").text,
            &format!("as {kind}, add that to the route's body_types"),
        );
    }
    guard.reconfigure("routes.r.body_types = 'xml'");
    guard.send(&labelled("text/plain", "<a/>")).is(400, "bad_payload");
    guard.send(&labelled("text/xml", "<a/>").with_body("<b/>")).is(401, "bad_signature");
    hermes.assert_untouched();
    guard.configure("routes.r.body_types = ['yaml']");
    guard.cli("check").exits(78).says(r#""text" or "xml" or "multipart""#);
}

#[test]
fn what_is_malformed_is_refused_with_its_cause_and_never_quoted() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, ALL);
    let whole = String::from_utf8(form(&[("private", b"private")])).unwrap();
    let multipart = |from: &str, to: &str| labelled(MULTIPART, whole.replace(from, to));
    for (hook, cause) in [
        (labelled("text/plain", b"private\xff"), "not in its declared charset"),
        (labelled("text/plain; charset=private", "a"), "charset is not known"),
        (labelled("text/xml", "<?xml version='1.0' encoding='private'?><a/>"), "charset is not known"),
        (labelled("text/xml", "private"), "nor the XML"),
        (multipart("--b0--", ""), "boundary"),
        (multipart("\r\n", "\n"), "CRLF"),
        (multipart("b0", &"b".repeat(201)), "boundary"),
        (multipart("Content-Disposition:", "private"), "malformed header"),
        (multipart("name=", "filename="), "no name"),
    ] {
        let answer = guard.send(&hook);
        assert_has(&answer.is(400, "bad_payload").text, cause);
        assert!(!answer.text.contains("private"), "{answer:?}");
    }
    guard.await_log(&["no name"]);
    assert!(!guard.log().contains("private"));
    hermes.assert_untouched();
}

#[test]
fn parts_and_growth_are_bounded() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("{ALL}\nmax_body = '64KiB'"));
    let parts = |count| labelled(MULTIPART, form(&vec![("a", &b"1"[..]); count]));
    assert_eq!(forwarded(&guard, &hermes, &parts(1000))["a"], json!(vec!["1"; 1000]));
    assert_has(&guard.send(&parts(1001)).is(400, "bad_payload").text, "more than 1000 parts");

    let room = 65_536 - r#"{"text":""}"#.len();
    guard.send(&labelled("text/plain", "a".repeat(room))).is(202, "accepted");
    for hook in [
        labelled("text/plain", "a".repeat(room + 1)),
        labelled("text/plain", "\u{1}".repeat(11_000)),
        labelled(MULTIPART, form(&[("a; filename=a", &[0; 50_000])])),
    ] {
        assert_has(&guard.send(&hook).is(413, "too_large").text, "Wrapped in JSON");
    }
    assert_eq!(hermes.run_count(), 2);
}

#[test]
fn a_captured_body_does_not_run_again_under_another_label() {
    let labels =
        ["text/plain", "text/plain; charset=utf-16", "text/xml", "application/x-www-form-urlencoded"];
    for scheme in ["hermes-v2", "github"] {
        let hermes = Mock::start();
        let guard = Guard::start(&hermes, &format!("{ALL}\nscheme = '{scheme}'\nid.field = 'id'"));
        let hook = Sender::new(scheme).sign("r", "<a/>&id=17");
        guard.send(&hook.form()).is(202, "accepted");
        let words = labels.map(|label| guard.send(&hook.with("Content-Type", label)).word());
        assert_eq!(words, ["replay", "replay", "replay", "duplicate"], "{scheme}");
        assert_eq!(hermes.run_count(), 1);
    }
    let guard = Guard::new(
        &Mock::stopped(),
        &format!("{ALL}\nscheme = 'github'\nid.field = 'id'\nreplay_window = 'off'"),
    );
    guard.cli("check").exits(78).says("under another Content-Type");
}

#[test]
fn no_label_gives_a_multipart_body_other_fields() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("{ALL}\nexclude = {{ from = 'stranger' }}"));
    let inner = String::from_utf8(form(&[("from", b"friend")])).unwrap().replace("b0", "own");
    let hook = labelled(MULTIPART, form(&[("from", b"stranger"), ("message", inner.as_bytes())]));
    guard.send(&hook).is(200, "ignored");
    guard.send(&hook.with("Content-Type", "multipart/form-data; boundary=own")).is(200, "ignored");
    guard.send(&hook.with("Content-Type", "text/plain")).is(400, "bad_payload");
    guard.send(&hook.form()).is(400, "bad_payload");
    hermes.assert_untouched();
    guard.send(&labelled("text/plain", "-----\r\nNot multipart\r\n----------\r\n")).is(202, "accepted");
}

#[test]
fn the_prompts_of_the_real_hermes_read_what_send_sends() {
    let prompt = "Got {text} {xml} {subject} {file.filename} {file.text}.";
    let mut hermes = RealHermes::new(json!({"r": {"prompt": prompt}}));
    hermes.run();
    let guard = Guard::start(&hermes, &format!("{ALL}\ndelivery = 'queued'"));
    guard.write("text", "disk é is full");
    guard.write("xml", "<alert level=\"high\"/>");
    guard.write("multipart", form(&[("subject", b"Report"), ("file; filename=a.csv", b"1,2")]));
    for (file, label) in [("text", "text/plain"), ("xml", "text/xml"), ("multipart", "multipart/form-data")] {
        guard.cli(&format!("send r --body {file} --content-type {label}")).exits(0).says("queued");
    }
    hermes.assert_runs([("Got disk é is full", 1), ("<alert level=\"high\"/>", 1), ("Report a.csv 1,2.", 1)]);
}
