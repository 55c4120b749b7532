use std::time::Duration;

use secrecy::ExposeSecret;

use super::{Config, DeliveryMode, InvalidConfig};
use crate::units;

/// Good as text, as hex and as base64.
const SECRET: &str = "5ec2e75ec2e75ec2e75ec2e75ec2e700";

impl Config {
    pub(crate) fn from_text(text: &str) -> Result<Self, InvalidConfig> {
        beside(&[], text.as_bytes())
    }

    /// With one route, `r`, which has a secret and these keys.
    pub(crate) fn with_route(keys: &str) -> Self {
        Self::from_text(&format!("[routes.r]\nsecret = {{ value = '{SECRET}' }}\n{keys}")).unwrap()
    }
}

/// Loads `text` from a folder that also holds the file `secret`.
fn beside(secret: &[u8], text: &[u8]) -> Result<Config, InvalidConfig> {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("secret"), secret).unwrap();
    std::fs::write(dir.path().join("guard.toml"), text).unwrap();
    Config::load(&dir.path().join("guard.toml"))
}

/// A good route on lines 1 to 3, and then `more`.
fn route_and(more: &str) -> String {
    format!("[routes.r]\nscheme = 'hermes-v2'\nsecret = {{ value = '{SECRET}' }}\n{more}\n")
}

#[track_caller]
fn assert_one_error(text: &str, line: usize, fix: &str) {
    let errors = Config::from_text(text).expect_err(text).errors;
    assert!(
        matches!(&errors[..], [error] if error.line == Some(line) && error.message.contains(fix)),
        "expected {fix:?} on line {line} of\n{text}\nbut got {errors:#?}"
    );
}

#[test]
fn the_defaults_are_the_documented_ones() {
    let config = Config::with_route("scheme = 'github'");
    let (route, limits, rate) = (&config.routes["r"], config.limits, config.routes["r"].rate.unwrap());
    let seconds = [
        (limits.header_timeout, 10),
        (limits.body_timeout, 30),
        (config.hermes.timeout, 40),
        (rate.replenish_interval(), 2),
        (route.verifier.tolerance, 300),
        (route.dedupe_window, 4 * 86_400),
        (route.replay_window.unwrap(), 30 * 86_400),
        (route.queue.max_age, 86_400),
        (route.queue.keep_delivered, 86_400),
    ];
    assert_eq!(seconds.map(|(actual, _)| actual), seconds.map(|(_, expected)| Duration::from_secs(expected)));
    assert_eq!((limits.max_connections, limits.buffer_memory), (10_000, 128 << 20));
    assert_eq!((rate.burst_size().get(), route.max_body, route.gzip), (30, 1 << 20, false));
    assert_eq!(
        (route.delivery, route.queue.max_events, route.queue.max_size),
        (DeliveryMode::Direct, 10_000, 1 << 30)
    );
    assert_eq!(format!("{} {}", config.listen.addresses[0], config.admin), "0.0.0.0:8443 127.0.0.1:9644");
}

#[test]
fn each_mistake_is_one_error_with_its_line_and_its_fix() {
    // Each mistake is on the last line of its text.
    let cases = [
        ("rate = 30", "write one like \"30/min\""),
        ("rate = '0/min'", "is not a rate"),
        ("burst = -1", "whole number from 1"),
        ("max_body = '26MiB'", "the most is \"25MiB\""),
        ("max_body = '1,5MiB'", "write one like \"64KiB\""),
        ("tolerance = 300", "write one like \"30s\""),
        ("tolerance = '0s'", "more than zero"),
        ("dedupe_window = '11years'", "the most is ten years"),
        ("gzip = 'yes'", "expected a boolean"),
        ("delivery = 'queue'", "use \"direct\" or \"queued\""),
        ("max_bdoy = '1MiB'", "did you mean `max_body`?"),
        ("queue = { max_event = 5 }", "did you mean `max_events`?"),
        ("profile = '../admin'", "cannot be a name"),
        ("allow_from = ['192.0.2.0/24',\n'example.com']", "write one like \"192.0.2.0/24\""),
        ("pass_headers = ['X-GitHub-Event']", "Hermes would obey"),
        ("pass_headers = ['X Team']", "is not a header name"),
        ("id = 'X-Id'", "write { header = \"X-Name\" }"),
        ("keep = []", "name some, or remove it"),
        ("keep = ['a..b']", "is not a field path"),
        ("require = { action = [] }", "give a value, or remove it"),
        ("token_header = 'X-Key'", "only for scheme = \"token\""),
        ("hermes_secret = { file = 'missing' }", "cannot read"),
        ("hermes_secret = { env = 'HERMES_GUARD_UNSET' }", "export it, or use a file"),
        ("rate = '1/s'\nrate = '2/s'", "this is not TOML"),
        ("[routes.q]\nscheme = 'github'\nsecret = []", "the list is empty"),
        ("[routes.q]\nscheme = 'github'\nsecret = [{ value = 'a' }]", "add `hermes_secret`"),
        ("[routes.q]\nscheme = 'github'\nsecret = { value = 'a', until = 2030-01-31 }", "and an offset"),
        ("[routes.q]\nsecret = { value = 'a' }\nscheme = 'githbu'", "did you mean `github`?"),
        ("[defaults]\nrate = 'fast'", "defaults.rate"),
        ("[listen]\naddress = ':8443'", "write one like \"0.0.0.0:8443\""),
        ("[hermes]\nwebhook_url = 'http://127.0.0.1:8644/webhooks'", "only the scheme, host and port"),
        ("[store]\nurl = 'redis://127.0.0.1'", "only for engine = \"redis\""),
        ("[schemes.s]\nheader = 'X-S'\nsigned = '{time}.{body}'", "use {body}, {timestamp}"),
        ("[schemes.s]\nheader = 'X-S'\nalgorithm = 'md5'", "use \"sha256\""),
    ];
    for (mistake, fix) in cases {
        let text = route_and(mistake);
        assert_one_error(&text, text.lines().count(), fix);
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same_and_keeps_its_line_numbers() {
    let windows = |text: String| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert!(Config::from_text(&windows(route_and("gzip = true"))).unwrap().routes["r"].gzip);
    assert_one_error(&windows(route_and("\nrate = 'fast'")), 5, "is not a rate");

    let utf16: Vec<u8> = windows(route_and("")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(beside(b"", &utf16).unwrap_err().to_string().ends_with("save it as UTF-8"));
}

#[test]
fn a_secret_file_loses_its_byte_order_mark_and_one_line_ending_and_nothing_else() {
    let text = b"[routes.r]\nscheme = 'github'\nsecret = { file = 'secret' }";
    for (file, secret) in
        [("a", "a"), ("a\n", "a"), ("\u{feff}a\r\n", "a"), ("a\n\n", "a\n"), (" a \n", " a ")]
    {
        let config = beside(file.as_bytes(), text).unwrap();
        assert_eq!(config.routes["r"].hermes_secret.expose_secret(), secret);
    }
}

#[test]
fn no_mistake_around_a_secret_quotes_it() {
    let routes = [
        "scheme = 'github'\nsecret = 'hunter2'",
        "scheme = 'github'\nsecret = ['hunter2']",
        "scheme = 'github'\nsecret = hunter2",
        "scheme = 'github'\nsecret = { value = 'hunter2 }",
        "scheme = 'github'\nsecret = { value = ['hunter2'] }",
        "scheme = 'github'\nsecret = { value = 77777 }",
        "scheme = 'github'\nsecret = { text = 'hunter2' }",
        "scheme = 'github'\nsecret = { value = '${hunter2}' }",
        "scheme = 'github'\nsecret = { value = 'hunter2', file = 'secret' }",
        "scheme = 'github'\nsecrets = { value = 'hunter2' }",
        "scheme = 'svix'\nsecret = { value = 'whsec_hunter2!' }",
        "scheme = 'basic'\nsecret = { value = 'hunter2' }",
    ];
    let others = [
        "[store]\nengine = 'redis'\nurl = 'redis//:hunter2@127.0.0.1'",
        "[hermes]\nwebhook_url = 'http://me:hunter2@127.0.0.1'",
        "[hermes]\napi_key = 'hunter2'",
        "[schemes.s]\nheader = 'X-S'\nsecret = 'hunter2'",
    ];
    for text in routes.map(|keys| format!("[routes.r]\n{keys}")).into_iter().chain(others.map(String::from)) {
        let said = format!("{:?}", Config::from_text(&text).expect_err(&text));
        assert!(!said.contains("hunter2") && !said.contains("77777"), "{said}");
    }
    let good = Config::with_route(
        "scheme = 'github'\n[store]\nengine = 'redis'\nurl = 'redis://:hunter2@127.0.0.1'",
    );
    assert!(![SECRET, "hunter2"].iter().any(|secret| format!("{good:?}").contains(secret)));
}

#[test]
fn units_take_their_usual_spellings() {
    for text in ["30/min", "30 / minute", "30/M", "30 per Minute"] {
        assert_eq!(units::rate(text), Ok((30.try_into().unwrap(), Duration::from_mins(1))), "{text}");
    }
    for text in ["90m", "90 Minutes", "1h30m", "1h 30min", "1.5h", "5400S"] {
        assert_eq!(units::duration(text), Ok(Duration::from_mins(90)), "{text}");
    }
    for (text, bytes) in
        [("1MiB", 1 << 20), ("1 mib", 1 << 20), ("1 MB", 1_000_000), ("1.5KiB", 1536), ("7", 7)]
    {
        assert_eq!(units::size(text), Ok(bytes), "{text}");
    }
    let route = &Config::with_route(
        "scheme = ' Hermes_V2 '\ndelivery = 'Queued'\nrate = 'OFF'\nmax_body = 1_024\nevents = 'push'",
    )
    .routes["r"];
    assert_eq!(
        (&*route.scheme().name, route.delivery, route.rate),
        ("hermes-v2", DeliveryMode::Queued, None)
    );
    assert_eq!((route.max_body, &route.filter.events[..]), (1024, &["push".to_owned()][..]));
}

#[test]
fn a_route_overrides_the_defaults_key_by_key() {
    let defaults = "[defaults]\nscheme = 'github'\ngzip = true\nqueue = { max_events = 1, max_size = '2B' }";
    let route = &Config::with_route(&format!("gzip = false\nqueue.max_events = 3\n{defaults}")).routes["r"];
    assert_eq!((&*route.scheme().name, route.gzip), ("github", false));
    assert_eq!((route.queue.max_events, route.queue.max_size), (3, 2));
}

#[test]
fn a_filters_path_may_be_written_with_or_without_quotes() {
    let config = Config::with_route("scheme = 'github'\nrequire = { 'a.b' = 0x10, c.d = [true, 'x'] }");
    let conditions = config.routes["r"].filter.require.iter();
    let conditions = conditions.map(|condition| format!("{} {:?}", condition.path, condition.any_of));
    assert_eq!(Vec::from_iter(conditions), [r#"a.b ["16"]"#, r#"c.d ["true", "x"]"#]);
}

#[test]
fn a_capital_m_is_minutes_with_a_warning_wherever_a_duration_or_rate_is_read() {
    let tables = [
        ("routes.r", "tolerance dedupe_window replay_window queue.max_age queue.keep_delivered rate"),
        ("hermes", "timeout api_timeout"),
        ("limits", "header_timeout body_timeout idle_timeout drain_delay drain_timeout"),
        ("clients.c", "idempotency_window rate"),
    ];
    let rest = format!(
        "routes.r.scheme = 'hermes-v2'\nroutes.r.secret.value = '{SECRET}'\nroutes.r.profile = '3M'\n\
         routes.r.max_body = '3M'\nhermes.api_key.value = 'k'\nclients.c.key.value = '{SECRET}'"
    );
    for (table, key) in tables.iter().flat_map(|(table, keys)| keys.split(' ').map(move |key| (table, key))) {
        let spellings = match key {
            "rate" => [("3/M", 1), ("3 per M", 1), ("3 / M", 1), ("3/m", 0), ("3/MIN", 0)],
            _ => [("3M", 1), ("1d 3 M", 1), ("3Ms", 1), ("3m", 0), ("3 Minutes", 0)],
        };
        for (text, expected) in spellings {
            let config = Config::from_text(&format!("{table}.{key} = '{text}'\n{rest}")).unwrap();
            let warnings = config.origin.warnings.iter().filter(|found| found.message.contains("not months"));
            assert_eq!(warnings.count(), expected, "{table}.{key} = {text}");
        }
    }
    assert_eq!(units::duration("3M"), Ok(Duration::from_mins(3)));
}
