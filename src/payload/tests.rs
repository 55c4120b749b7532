use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};

use super::json::MAX_DEPTH;
use super::{Json, Object, Path, Payload};
use crate::outcome::Refusal;

/// With the label that curl gives every body.
fn read(body: impl AsRef<[u8]>) -> Result<Payload, Refusal> {
    let label = HeaderValue::from_static("Application/X-WWW-Form-Urlencoded; charset=utf-8");
    Payload::read(body.as_ref().to_vec().into(), &HeaderMap::from_iter([(CONTENT_TYPE, label)]), true)
}

fn path(text: &str) -> Path {
    Path::parse(text).unwrap()
}

#[test]
fn a_field_reads_the_same_however_the_body_is_written() {
    let marked = "\u{feff}{\"a\":\"é x\"}";
    let bodies: [Vec<u8>; 9] = [
        " \r\n{ \"a\" : \"é x\" }\n".into(),
        r#"{"\u0061":"\u00e9 x"}"#.into(),
        r#"{"a":"first","\ud800":1e999,"a":"é x"}"#.into(),
        r#"{"b":[NaN,-Infinity],"a":"é x"}"#.into(),
        marked.into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        "a=first&a=%C3%A9+x".into(),
        "payload=x&a=%C3%A9+x".into(),
    ];
    for body in bodies {
        let payload = read(&body).unwrap();
        assert_eq!(payload.text(&path("a")).as_deref(), Some("é x"), "{}", body.escape_ascii());
        assert!(payload.body == body && !payload.rewritten);
    }
}

#[test]
fn what_is_rewritten_is_an_object_with_its_values_as_they_were_written() {
    for (body, sent) in [
        ("[1.10, NaN]", r#"{"items": [1.10, NaN]}"#),
        ("\u{feff}[]", r#"{"items": []}"#),
        ("payload=%7B%22a%22%3A+%221%2B1%22%7D", r#"{"a": "1+1"}"#),
        ("payload=[1]", r#"{"items": [1]}"#),
    ] {
        let payload = read(body).unwrap();
        assert!(payload.body == sent && payload.rewritten, "{payload:?}");
        assert!(payload.root().is_object());
    }
}

#[test]
fn a_refusal_never_quotes_the_body() {
    let bodies: [&[u8]; 9] = [
        b"{\"private\":1,}",
        b"{\"private\":1}{}",
        b"{\"private\":-NaN}",
        b"{\"private\":\"\n\"}",
        b"{\"private\":\"\xff\"}",
        b"\"private=1\"",
        b"private",
        b"private=\0",
        b"payload=private",
    ];
    for body in bodies {
        let refusal = read(body).expect_err(&body.escape_ascii().to_string());
        assert!(!format!("{refusal:?}").contains("private"), "{refusal:?}");
    }
}

#[test]
fn nesting_is_bounded_but_breadth_and_brackets_in_strings_are_not() {
    let nested = |depth| format!("{}1{}", "{\"a\":".repeat(depth), "}".repeat(depth));
    assert!(read(nested(MAX_DEPTH)).unwrap().root().member("a").is_some());
    assert!(read(nested(MAX_DEPTH + 1)).unwrap_err().message.contains("nested more than 512"));
    assert!(read(format!("[{}[]]", "{},".repeat(2 * MAX_DEPTH))).is_ok());

    let text = format!("\"{} NaN \\", "[".repeat(2 * MAX_DEPTH));
    let payload = read(serde_json::json!({ "a": text }).to_string()).unwrap();
    assert_eq!(payload.text(&path("a")), Some(text));
}

const TREE: &str = r#"{"a":{"b":1.50,"c":"","d":null},"l":[{"n":"x","m":1},7,{"n":"y"},{"m":2}],"0":true}"#;

#[test]
fn at_an_array_a_number_picks_one_element_and_a_name_applies_to_all() {
    let payload = read(TREE).unwrap();
    let cases: [(&str, &[&str]); 7] = [
        ("a.b", &["1.50"]),
        ("0", &["true"]),
        ("l.1", &["7"]),
        ("l.2.n", &["y"]),
        ("l.n", &["x", "y"]),
        ("l.9", &[]),
        ("a.b.c", &[]),
    ];
    for (text, expected) in cases {
        let mut found = Vec::new();
        path(text).find_map(payload.root(), |value| {
            found.extend(value.text());
            None::<()>
        });
        assert_eq!(found, expected, "{text}");
    }
}

#[test]
fn only_a_scalar_that_is_not_empty_can_name_an_event_and_distinct_ones_stay_distinct() {
    let payload = read(TREE).unwrap();
    assert!(["a", "a.c", "a.d", "l"].iter().all(|text| payload.text(&path(text)).is_none()));

    let id = |json: &str| read(format!("{{\"id\":{json}}}")).unwrap().text(&path("id")).unwrap();
    assert_ne!(id(r#""\ud800""#), id(r#""\ud801""#));
    assert_ne!(id("18446744073709551616"), id("18446744073709551617"));
}

#[test]
fn numbers_compare_by_value_and_strings_by_their_letters() {
    for (json, text, same) in [
        ("3.0", "3", true),
        ("-1.5", "-1.50", true),
        ("10.0", "10", true),
        ("\"3\"", "3", true),
        ("30", "3", false),
        ("1.0e10", "1.0e1", false),
        ("\"1.10\"", "1.1", false),
        ("9007199254740993", "9007199254740992", false),
    ] {
        assert_eq!(Json::new(json).is_among(&[text.into()]), same, "{json} and {text}");
    }
}

#[test]
fn keep_leaves_each_value_at_the_path_that_it_had() {
    let cases: [(&[&str], &str); 7] = [
        (&["a.b", "a.d"], r#"{"a":{"b":1.50,"d":null}}"#),
        (&["a.b", "a"], r#"{"a":{"b":1.50,"c":"","d":null}}"#),
        (&["l.n"], r#"{"l":[{"n":"x"},null,{"n":"y"}]}"#),
        (&["l.1"], r#"{"l":[null,7]}"#),
        (&["l.0.m", "l.n"], r#"{"l":[{"m":1,"n":"x"},null,{"n":"y"}]}"#),
        (&["l.absent"], r#"{"l":[]}"#),
        (&["absent", "a.b.c"], "{}"),
    ];
    for (paths, kept) in cases {
        let paths: Vec<_> = paths.iter().copied().map(path).collect();
        assert_eq!(read(TREE).unwrap().keep(&paths).body, kept);
    }
}

#[test]
fn keep_reads_repeated_names_and_forms_as_hermes_does() {
    for (body, kept) in [
        (r#"{ "a" : 1 , "b" : [ ] , "\u0061" : [ 2 , "]," ] }"#, r#"{"a":[ 2 , "]," ]}"#),
        (r#"{"b":[NaN],"a":NaN}"#, r#"{"a":null}"#),
        ("a=1&&b&%61=%22x+%FF=%2B", "{\"a\":\"\\\"x \u{fffd}=+\"}"),
        ("b=1&a", r#"{"a":""}"#),
    ] {
        assert_eq!(read(body).unwrap().keep(&[path("a")]).body, kept);
    }
}

#[test]
fn a_changed_member_replaces_every_spelling_of_its_name() {
    use super::Change;
    let text =
        r#" {"a": 1, "z": [1.0, 2], "\u0061": 2, "l": 0, "\u006c": [ 1 ], "e": [], "x": 1, "\u0078": 2} "#;
    let append = || Change::Append("{}".into());
    let changes = [("a", Change::Replace("\"".into())), ("l", append()), ("e", append()), ("no", append())];
    let object = Object::read(text.into()).unwrap().rewritten(|name| name != "x", &changes);
    assert_eq!(object.bytes(), r#"{"z":[1.0, 2],"a":"\"","l":[ 1 ,{}],"e":[]}"#);
}
