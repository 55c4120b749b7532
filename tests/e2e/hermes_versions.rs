//! `init`, `doctor`, `follow` and `{ hermes = true }` read Hermes's home as the installed Hermes does.

use std::fs;

use crate::doctor::chmod;
use crate::support::*;

const OLD: Option<&str> = Some("0.19.0");
const NEW: Option<&str> = Some("0.22.1");
const FROM_HERMES: &str = "[routes.r]\nsecret.hermes = true\nrate = '10/min'";

/// A guard whose Hermes has this configuration and this `.env`, and is a checkout of this version.
fn with_home(hermes: &impl Upstream, version: Option<&str>, config: &Value, env: &str, own: &str) -> Guard {
    let guard = Guard::new(hermes, own);
    guard.write("hermes/config.yaml", config.to_string());
    guard.write("hermes/.env", env);
    if let Some(version) = version {
        guard.write("hermes/hermes-agent/hermes_cli/__init__.py", format!("__version__ = \"{version}\"\r\n"));
    }
    ["hermes/config.yaml", "hermes/.env", "guard.toml"].iter().for_each(|name| chmod(&guard, name, 0o600));
    guard
}

/// `doctor`'s findings of one kind, one to a line.
fn findings(guard: &Guard, check: &str) -> String {
    let report = guard.cli("doctor --json").json();
    let found = report["findings"].as_array().unwrap().iter().filter(|finding| finding["check"] == check);
    found
        .map(|finding| {
            format!("{}: {}; {}\n", finding["severity"].as_str().unwrap(), finding["what"], finding["fix"])
        })
        .collect()
}

fn init(guard: &Guard) -> Value {
    let _ = fs::remove_file(guard.path("new.toml"));
    let mut report = guard.cli("--config new.toml init --hermes-home hermes --json").exits(0).json();
    report["notes"].as_array_mut().unwrap().retain(|note| !note.to_string().contains("self-signed"));
    report
}

fn route_names(report: &Value) -> Vec<&str> {
    report["routes"].as_array().unwrap().iter().map(|route| route["name"].as_str().unwrap()).collect()
}

fn signed(route: &str) -> Hook {
    Sender::new("hermes-v2").secret(HERMES_SECRET).sign(route, event(fastrand::usize(..1 << 30)))
}

fn webhook(extra: Value) -> Value {
    json!({"platforms": {"webhook": {"enabled": true, "extra": extra}}})
}

#[test]
fn settings_outside_extra_are_read_as_the_version_reads_them_or_both_readings_are_named() {
    let hermes = Mock::start();
    let block = json!({"enabled": true, "host": "127.0.0.1", "port": 18644, "secret": HERMES_SECRET, "routes": {"r": {}}});
    for (config, place) in [
        (json!({"platforms": {"webhook": block}}), "platforms.webhook.routes"),
        (json!({"gateway": {"platforms": {"webhook": block}}}), "gateway.platforms.webhook.routes"),
        (json!({"gateway": {"webhook": block}}), "gateway.webhook.routes"),
        (json!({"webhook": block}), " webhook.routes"),
        (json!({"webhook": {"enabled": true, "extra": block}}), " webhook.extra.routes"),
    ] {
        let guard = with_home(&hermes, NEW, &config, "", FROM_HERMES);
        let report = init(&guard);
        assert_eq!((route_names(&report), &report["notes"]), (vec!["r"], &json!([])), "{config}");
        assert_has(&guard.read("new.toml"), "127.0.0.1:18644");
        assert_eq!(findings(&guard, "exposed") + &findings(&guard, "reading"), "");
        guard.run();
        guard.send(&signed("r")).is(202, "accepted");

        let guard = with_home(&hermes, OLD, &config, "", FROM_HERMES);
        assert!(route_names(&init(&guard)).is_empty());
        guard.cli("check").exits(78).says("Hermes has no route r").says(place).says("0.22 or later reads it");

        let guard = with_home(&hermes, None, &config, "", FROM_HERMES);
        let report = init(&guard);
        assert_eq!(route_names(&report), ["r"]);
        let both = format!("{place}, but 0.19.0 ignores it");
        assert_eq!(report["notes"].to_string().matches(&both).count(), 1, "{report}");
        assert_eq!(guard.cli("doctor").text().matches(&both).count(), 1);
        guard.cli("check").exits(0).says(&both).says("move it to platforms.webhook.extra.routes");
    }
}

#[test]
fn where_two_places_disagree_each_version_has_its_own_winner() {
    let hermes = Mock::start();
    let other = "a-secret-that-hermes-does-not-use";
    let in_extra = |secret| webhook(json!({"secret": secret, "routes": {"r": {}}}));
    let with = |mut config: Value, pointer: [&str; 2], secret: &str| {
        config[pointer[0]][pointer[1]] =
            if pointer[0] == "webhook" { secret.into() } else { json!({"secret": secret}) };
        config
    };
    for (version, config, env) in [
        (NEW, with(in_extra(HERMES_SECRET), ["gateway", "webhook"], other), String::new()),
        (NEW, with(in_extra(other), ["webhook", "secret"], HERMES_SECRET), String::new()),
        (NEW, in_extra(other), format!("WEBHOOK_SECRET={HERMES_SECRET}")),
        (OLD, with(in_extra(HERMES_SECRET), ["webhook", "secret"], other), String::new()),
        (OLD, in_extra(HERMES_SECRET), format!("WEBHOOK_SECRET={other}")),
        (None, in_extra(HERMES_SECRET), format!("WEBHOOK_SECRET={other}")),
    ] {
        let guard = with_home(&hermes, version, &config, &env, FROM_HERMES);
        guard.run();
        guard.send(&signed("r")).is(202, "accepted");
        assert_eq!(findings(&guard, "reading").is_empty(), version == NEW, "{config}");
    }
}

#[test]
fn a_port_is_exposed_by_what_the_installed_version_reads() {
    let hermes = Mock::start();
    let open_api = json!({"gateway": {"api_server": {"host": "0.0.0.0"}}});
    let closed_webhook = json!({"platforms": {"webhook": {"enabled": true, "host": "127.0.0.1"}}});
    let disabled_api = json!({"platforms": {"api_server": {"enabled": false, "extra": {"host": "::"}}}});
    for (config, version, expected) in [
        (&open_api, NEW, r#"problem: "Hermes's API port is set to listen on 0.0.0.0, around the guard""#),
        (
            &open_api,
            Some("0.20.0"),
            r#"problem: "Hermes's API port is set to listen on 0.0.0.0, around the guard""#,
        ),
        (
            &open_api,
            None,
            r#"problem: "Hermes's API port is set to listen on 0.0.0.0, around the guard, if Hermes is a version after"#,
        ),
        (
            &open_api,
            OLD,
            r#"warning: "Hermes's API port is set to listen on 0.0.0.0, around the guard, once Hermes is"#,
        ),
        (&closed_webhook, Some("0.20.0"), ""),
        (
            &closed_webhook,
            None,
            r#"problem: "Hermes's webhook port is set to listen on every interface, around the guard, if Hermes is 0.19.0""#,
        ),
        (
            &closed_webhook,
            OLD,
            r#"problem: "Hermes's webhook port is set to listen on every interface, around the guard""#,
        ),
        (&disabled_api, OLD, r#"problem: "Hermes's API port is set to listen on ::, around the guard""#),
        (&disabled_api, NEW, ""),
    ] {
        // The port is one that nothing listens on.
        let env = format!("API_SERVER_KEY={API_KEY}\nAPI_SERVER_PORT=1");
        let found = findings(&with_home(&hermes, version, config, &env, ""), "exposed");
        assert!(
            found.starts_with(expected) && found.is_empty() == expected.is_empty(),
            "{version:?} {config}: {found}"
        );
    }
}

#[test]
fn a_fix_names_the_place_that_hermes_reads() {
    let hermes = Mock::start();
    let env = format!("API_SERVER_KEY={API_KEY}\nAPI_SERVER_PORT=1");
    let open = json!({"host": "0.0.0.0"});
    for (version, config, check, expected) in [
        (
            NEW,
            json!({"gateway": {"API_Server": open}}),
            "exposed",
            "set gateway.api_server.host to 127.0.0.1",
        ),
        (
            OLD,
            json!({"platforms": {"Api_Server": {"extra": open}}}),
            "exposed",
            "set platforms.api_server.extra.host to",
        ),
        (None, json!({"gateway": {"api_server": open}}), "reading", "; \"remove it"),
        (
            OLD,
            json!({"webhook": {"enabled": false}, "platforms": {"Webhook": {"enabled": true, "extra": {"routes": {"r": {}}}}}}),
            "disabled",
            "set webhook.enabled to true",
        ),
    ] {
        assert_has(&findings(&with_home(&hermes, version, &config, &env, ""), check), expected);
    }
}

#[test]
fn settings_that_do_not_bear_on_routes_cannot_cost_them() {
    let guard = with_home(&Mock::stopped(), OLD, &json!({}), "", FROM_HERMES);
    let routes = format!("platforms: {{webhook: {{extra: {{routes: {{r: {{secret: {HERMES_SECRET}}}}}}}}}}}");
    let odd = "{personalities: {[a, b]: 1, ~: 99999999999999999999999999}}";
    guard.write("hermes/config.yaml", format!("agent: {odd}\nplatform_toolsets: {odd}\n{routes}"));
    guard.cli("check").exits(0).says("1 route");
}

#[test]
fn doctor_finds_a_clients_profile_that_the_running_hermes_ignores_or_lacks() {
    let client =
        |more| format!("[clients.a]\nkey.value = '{SECRET}'\nhermes_key.value = '{API_KEY}'\n{more}");
    let config = json!({"gateway": {"multiplex_profiles": true}});
    let guard = with_home(RealHermes::shared(), OLD, &config, "", &client("profile = 'work'"));
    guard.write("hermes/profiles/work/.env", "");
    assert_has(&findings(&guard, "profile"), "problem: \"the running Hermes ignores the profile of a,");
    guard.configure(&client("profile = 'other'\npass_fields = ['hosted_room_dispatch']"));
    assert_has(&findings(&guard, "profile"), "problem: \"Hermes has no profile other");
    assert_has(&findings(&guard, "fields"), "may send hosted_room_dispatch");
}

#[test]
fn a_secret_that_hermes_does_not_read_is_named_and_a_placeholder_is_never_used() {
    let hermes = Mock::start();
    let (config, env) = (webhook(json!({"routes": {"r": {}}})), format!("WEBHOOK_SECRET={HERMES_SECRET}"));
    let guard = with_home(&hermes, OLD, &config, &env, FROM_HERMES);
    for said in [
        guard.cli("check").exits(78).text(),
        findings(&guard, "secret"),
        init(&guard)["left_out"].to_string(),
    ] {
        assert!(said.contains("is in WEBHOOK_SECRET") && said.contains("set WEBHOOK_ENABLED=true"), "{said}");
        assert!(!said.contains("make one") && !said.contains(HERMES_SECRET), "{said}");
    }
    with_home(&hermes, None, &config, &env, FROM_HERMES)
        .cli("check")
        .exits(0)
        .says("WEBHOOK_SECRET")
        .says("WEBHOOK_ENABLED");

    for version in [OLD, None, NEW] {
        let config = webhook(json!({"routes": {"r": {"secret": "${WEBHOOK_SECRET}"}}}));
        with_home(&hermes, version, &config, &env, FROM_HERMES).cli("check").exits(78).says("placeholder");
    }
}

#[test]
fn a_cron_jobs_prompt_may_begin_with_a_field_only_where_hermes_knows_cron_jobs() {
    let config =
        webhook(json!({"secret": HERMES_SECRET, "routes": {"r": {"cron_job": "j", "prompt": "{text}"}}}));
    for (version, is_served) in [(OLD, false), (None, false), (NEW, true)] {
        assert_eq!(
            !route_names(&init(&with_home(&Mock::stopped(), version, &config, "", ""))).is_empty(),
            is_served
        );
    }
}

#[test]
fn doctor_says_which_hermes_it_found_and_how() {
    let real = RealHermes::shared();
    let home = format!("hermes.home = '{}'", real.home().display());
    Guard::new(real, "")
        .cli("doctor")
        .says("Hermes 0.19.0, according to its API server: the guard is tested with it");
    // With its ports out of reach, the program that it ran as still tells.
    let guard = Guard::new(&Mock::stopped(), "");
    guard.write("hermes/config.yaml", "{}");
    guard.cli("doctor").says("Hermes's version is unknown");
    fs::copy(real.home().join("gateway_state.json"), guard.path("hermes/gateway_state.json")).unwrap();
    guard.cli("doctor").says("Hermes 0.19.0, according to its installed code");
    guard.write("hermes/gateway_state.json", r#"{"code_version": "0.21.3+5.gabc"}"#);
    guard.cli("doctor").says("Hermes 0.21.3, according to gateway_state.json: not tested");
    // After a downgrade, 0.19.0 leaves that in the file.
    fs::copy(real.home().join("gateway.pid"), guard.path("hermes/gateway.pid")).unwrap();
    guard.cli("doctor").says("Hermes's version is unknown");
    let mut state: Value =
        serde_json::from_slice(&fs::read(real.home().join("gateway_state.json")).unwrap()).unwrap();
    state["code_version"] = "0.22.0".into();
    guard.write("hermes/gateway_state.json", state.to_string());
    guard.cli("doctor").says("Hermes 0.19.0, according to its installed code");
    fs::remove_file(guard.path("hermes/gateway.pid")).unwrap();
    guard.cli("doctor").says("Hermes's version is unknown");
    assert_eq!(findings(&Guard::new(real, &home), "version"), "");

    // A Hermes that is running knows better than the files, for `init` too.
    let later = LaterHermes::start("0.22.0");
    let env = format!("API_SERVER_KEY={API_KEY}\nAPI_SERVER_PORT={}", later.port());
    let guard =
        with_home(&later, None, &json!({"webhook": {"host": "127.0.0.1", "enabled": true}}), &env, "");
    let expected = json!({"version": "0.22.0", "source": "its API server", "tested": false});
    assert_eq!(guard.cli("doctor --json").json()["hermes"], expected);
    assert_has(&findings(&guard, "version"), "tested with Hermes 0.19.0, and not with this 0.22.0");
    assert!(!init(&guard)["notes"].to_string().contains("every interface"));
}

#[test]
fn an_upgrade_of_hermes_is_followed_when_it_starts() {
    let hermes = Mock::start();
    let config = json!({"webhook": {"secret": HERMES_SECRET, "routes": {"r": {}}}});
    let guard = with_home(&hermes, OLD, &config, "", FROM_HERMES);
    guard.run();
    guard.send(&signed("r")).is(404, "unknown_route");
    guard.write("hermes/gateway_state.json", r#"{"code_version": "0.22.0"}"#);
    guard.write("hermes/gateway.pid", r#"{"pid": 1, "hermes_home": "/opt/data"}"#);
    eventually("the route to be served", || guard.send(&signed("r")).status == 202);
}

#[test]
fn the_profile_that_hermes_itself_has_made_active_is_read() {
    let guard = Guard::new(&Mock::stopped(), "hermes.follow = true");
    let hermes = |line: &str| {
        let mut command = std::process::Command::new(project(".venv/bin/hermes"));
        let command = command
            .args(line.split(' '))
            .env("HERMES_HOME", guard.path("hermes"))
            .env("HOME", guard.path(""));
        Output::of(command).exits(0);
    };
    guard.write("hermes/config.yaml", "{}");
    hermes("profile create work --no-alias --no-skills");
    hermes("profile use work");
    guard.write("hermes/profiles/work/config.yaml", webhook(json!({"host": "127.0.0.1"})).to_string());
    hermes("webhook subscribe orders --prompt Read:{text}");

    let report = init(&guard);
    assert_eq!((route_names(&report), &report["notes"]), (vec!["orders"], &json!([])));
    assert_has(&guard.read("new.toml"), "hermes/profiles/work\"");
    guard.cli("check").exits(0).says("1 route");
    guard.cli("plugin install").exits(0).says("profiles/work/plugins");
}

#[test]
fn a_new_active_profile_does_not_take_the_routes_of_a_gateway_that_stays() {
    let hermes = Mock::start();
    let home = |route: &str| webhook(json!({"secret": HERMES_SECRET, "routes": {route: {}}}));
    let guard =
        with_home(&hermes, OLD, &home("r"), "", &format!("{FROM_HERMES}\n[routes.w]\nsecret.hermes = true"));
    guard.write("hermes/profiles/work/config.yaml", home("w").to_string());
    guard.write("hermes/gateway.pid", "1");
    guard.run();
    let served = || ["r", "w"].map(|route| guard.send(&signed(route)).status);
    for name in ["../profiles/work", "missing", "default", "\u{feff}Work\r\n"] {
        guard.write("hermes/active_profile", name);
        guard.cli("reload").exits(0);
        assert_eq!(served(), [202, 404], "{name}");
    }
    assert_has(&findings(&guard, "reading"), "active profile is work");
    // It is down for a restart.
    fs::remove_file(guard.path("hermes/gateway.pid")).unwrap();
    guard.cli("reload").exits(0);
    assert_eq!(served(), [202, 404]);
    guard.write("hermes/profiles/work/gateway.pid", "2");
    eventually("the profile's route to be served", || served() == [404, 202]);

    // The default profile's gateway was killed, and has left its file behind.
    guard.write("hermes/profiles/work/gateway.pid", json!({"pid": std::process::id()}).to_string());
    guard.write("hermes/gateway.pid", json!({"pid": i32::MAX}).to_string());
    guard.cli("reload").exits(0);
    assert_eq!(served(), [404, 202]);

    guard.write("hermes/active_profile", "gone");
    assert_has(&findings(&guard, "reading"), "active profile, gone, has no folder");
}

#[test]
fn a_subscriptions_profile_is_followed_and_compared() {
    let hermes = Mock::start();
    let mut config = webhook(json!({"secret": HERMES_SECRET}));
    config["gateway"] = json!({"multiplex_profiles": true});
    let subscriptions =
        json!({"r": {"profile": "work"}, "odd": {"profile": "../x"}, "plain": {"profile": ""}}).to_string();
    let guard = with_home(&hermes, NEW, &config, "", "hermes.follow = true");
    guard.write("hermes/webhook_subscriptions.json", &subscriptions);
    guard.run();
    guard.send(&signed("r").with_path("/p/work/webhooks/r")).is(202, "accepted");
    guard.send(&signed("r")).is(202, "accepted");
    assert!(hermes.runs().iter().all(|run| run.path == "/p/work/webhooks/r"));
    guard.send(&signed("plain")).is(202, "accepted");
    guard.await_log(&["odd", "its profile is not a name"]);
    assert_has(&findings(&guard, "profile"), "Hermes has no profile work");
    guard.write("hermes/profiles/work/.env", "");
    assert_eq!(findings(&guard, "profile"), "");

    for (version, own, expected) in [
        (
            NEW,
            "[routes.r]",
            "problem: \"the guard sends r to the profile default, but Hermes's route has the profile work",
        ),
        (NEW, "[routes.plain]\nprofile = 'work'", "problem: \"the guard sends plain to the profile work"),
        (None, "[routes.plain]\nprofile = 'work'", "warning: \"the guard sends plain to the profile work"),
        (OLD, "[routes.plain]\nprofile = 'work'", ""),
    ] {
        let guard = with_home(&hermes, version, &config, "", own);
        guard.write("hermes/webhook_subscriptions.json", &subscriptions);
        guard.write("hermes/profiles/work/.env", "");
        let found = findings(&guard, "profile");
        assert!(found.starts_with(expected) && found.is_empty() == expected.is_empty(), "{own}: {found}");
        guard.write("hermes/.env", "GATEWAY_MULTIPLEX_PROFILES=off");
        assert_eq!(
            findings(&guard, "profile").contains("does not serve the profile work"),
            own.contains("work")
        );
    }
}

#[test]
fn each_of_hermess_other_doors_is_named_once_it_is_open() {
    let hermes = Mock::start();
    let none = json!({});
    for (config, env, expected) in [
        (
            &none,
            "TELEGRAM_BOT_TOKEN=t\nTELEGRAM_WEBHOOK_URL=https://a.test",
            "Telegram, in webhook mode, listens on port 8443 of 0.0.0.0",
        ),
        (
            &none,
            "WHATSAPP_CLOUD_PHONE_NUMBER_ID=1\nWHATSAPP_CLOUD_ACCESS_TOKEN=t",
            "WhatsApp Cloud listens on port 8090",
        ),
        (&none, "MSGRAPH_WEBHOOK_ENABLED=True\nMSGRAPH_WEBHOOK_PORT=9001", "MS Graph listens on port 9001"),
        (&none, "LINE_CHANNEL_ACCESS_TOKEN=t\nLINE_CHANNEL_SECRET=s", "LINE listens on port 8646"),
        (&none, "TEAMS_CLIENT_ID=1\nTEAMS_CLIENT_SECRET=s\nTEAMS_TENANT_ID=2", "Teams listens on port 3978"),
        (&none, "WECOM_CALLBACK_CORP_ID=1\nWECOM_CALLBACK_CORP_SECRET=s", "WeCom listens on port 8645"),
        (&none, "TWILIO_ACCOUNT_SID=1\nSMS_WEBHOOK_HOST=::", "Twilio SMS listens on port 8080 of ::"),
        (
            &json!({"platforms": {"teams": {"enabled": true, "extra": {"port": 4000}}}}),
            "",
            "Teams listens on port 4000",
        ),
        (&json!({"line": {"enabled": true}}), "", "or remove line in its config.yaml"),
        (&json!({"platforms": {"LINE": {"enabled": true}}}), "", "LINE listens"),
        (
            &json!({"platforms": {"wecom_callback": {"extra": {"host": "127.0.0.1"}}}}),
            "WECOM_CALLBACK_CORP_ID=1\nWECOM_CALLBACK_CORP_SECRET=s",
            "or remove WECOM_CALLBACK_CORP_ID and WECOM_CALLBACK_CORP_SECRET in its .env",
        ),
        (&json!({"platforms": {"telegram": {"enabled": true}}}), "TELEGRAM_BOT_TOKEN=t", ""),
        (
            &json!({"platforms": {"line": {"enabled": false}}}),
            "LINE_CHANNEL_ACCESS_TOKEN=t\nLINE_CHANNEL_SECRET=s",
            "",
        ),
        (&json!({"line": {"enabled": true}}), "LINE_HOST=127.0.0.1", ""),
        (&none, "MSGRAPH_WEBHOOK_ENABLED=false\nTWILIO_ACCOUNT_SID=1\nLINE_CHANNEL_SECRET=s", ""),
    ] {
        let found = findings(&with_home(&hermes, None, config, env, ""), "other_door");
        assert!(
            found.contains(expected) && found.lines().count() == usize::from(!expected.is_empty()),
            "{env}: {found}"
        );
    }

    let guard = with_home(&hermes, None, &none, "TELEGRAM_WEBHOOK_URL=https://a.test", "");
    init(&guard);
    assert_has(&guard.read("new.toml"), "0.0.0.0:9443");
    guard.write(
        "hermes/.env",
        format!("TELEGRAM_WEBHOOK_URL=x\nTELEGRAM_WEBHOOK_PORT={}", guard.address().port()),
    );
    assert_has(&findings(&guard, "port"), "and the guard both listen on port");
}
