//! The files in `conf/`, against the real guard and their real tools.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use tempfile::TempDir;
use toml::Table;

use crate::support::*;

#[test]
fn promtool_passes_the_alerts_tests_and_the_scrape_example() {
    let promtool = |arguments: [&str; 3]| {
        Output::of(Command::new("promtool").args(arguments).current_dir(project("conf/prometheus")))
    };
    promtool(["check", "config", "prometheus.yml"]).exits(0);
    promtool(["test", "rules", "alerts.test.yml"]).exits(0);
}

#[test]
fn every_alert_is_tested_firing_and_is_documented() {
    let tests = yaml("conf/prometheus/alerts.test.yml").remove(0);
    let cases = members(&tests, "alert_rule_test").into_iter().flat_map(|cases| cases.as_array().unwrap());
    let firing = cases.filter(|case| case["exp_alerts"].is_array());
    let fired: BTreeSet<_> = firing.map(|case| case["alertname"].as_str().unwrap()).collect();

    let rules = yaml("conf/prometheus/alerts.yml").remove(0);
    assert_eq!(fired, texts(&rules, "alert").into_iter().collect());
    for alert in fired {
        assert_has(&read("docs/monitoring.md"), &format!("`{alert}`"));
    }
}

#[test]
fn the_metrics_pass_promtool_and_are_the_documented_ones() {
    let hermes = Mock::start();
    let guard = guard_with_every_metric(&hermes);
    let page = guard.admin_get("/metrics").text;
    guard.write("metrics", &page);
    let lint = "promtool check metrics < metrics";
    let output = Output::of(Command::new("sh").args(["-c", lint]).current_dir(guard.path("")));
    assert_eq!(output.exits(0).text(), "");

    let served = page.lines().filter_map(|line| line.strip_prefix("# TYPE hermes_guard_")?.split(' ').next());
    let docs = read("docs/monitoring.md");
    assert_eq!(served.collect::<BTreeSet<_>>(), first_column(&docs, "Metrics"));
}

#[test]
fn every_query_of_the_alerts_and_the_dashboard_is_valid_and_finds_its_series() {
    let hermes = Mock::start();
    let guard = guard_with_every_metric(&hermes);
    let prometheus = Prometheus::scraping(&guard);

    let dashboard: Value = serde_json::from_str(&read("conf/grafana/dashboard.json")).unwrap();
    let rules = yaml("conf/prometheus/alerts.yml").remove(0);
    let mut queries: Vec<_> = [&dashboard, &rules].iter().flat_map(|file| texts(file, "expr")).collect();
    queries.extend(
        texts(&dashboard, "query").iter().filter_map(|query| between(query, "label_values(", ",").next()),
    );
    assert!(queries.len() > 30, "{queries:?}");

    let outcomes = prometheus.get("label/outcome/values", &[]).unwrap();
    for query in queries {
        let variables = [("$job", "hermes-guard"), ("$route", ".*"), ("$__rate_interval", "1m")];
        let query =
            variables.iter().fold(query.to_owned(), |query, (name, value)| query.replace(name, value));
        prometheus.query(&query);
        for selector in selectors(&query) {
            assert!(!prometheus.query(selector).is_empty(), "no series is {selector}");
        }
        let patterns = between(&query, "outcome=~\"", "\"").chain(between(&query, "outcome!~\"", "\""));
        for word in patterns.flat_map(|pattern| pattern.split('|')) {
            assert!(outcomes.as_array().unwrap().contains(&word.into()), "no outcome is {word}");
        }
    }
}

#[test]
fn one_replay_raises_its_alert_and_no_other() {
    let hermes = Mock::start();
    let guard = guard_with_every_metric(&hermes);
    let prometheus = Prometheus::scraping(&guard);

    let hook = v2("direct", event(1));
    guard.send(&hook.id("first")).is(202, "accepted");
    guard.send(&hook.id("second")).is(409, "replay");

    let firing = || prometheus.query("ALERTS{alertstate='firing'}");
    let alerts = Value::from(wait_for("an alert", || Some(firing()).filter(|alerts| !alerts.is_empty())));
    assert_eq!(texts(&alerts, "alertname"), ["HermesGuardReplays"]);
    assert_eq!(texts(&alerts, "route"), ["direct"]);
}

#[test]
fn every_configuration_in_the_deployment_files_passes_check() {
    let mut configurations = vec![read("conf/compose/guard/guard.toml")];
    for file in fs::read_dir(project("conf/kubernetes")).unwrap() {
        let objects = Value::from(yaml(file.unwrap().path().to_str().unwrap()));
        configurations.extend(texts(&objects, "guard.toml").into_iter().map(String::from));
    }
    assert_eq!(configurations.len(), 4);

    let hermes = Mock::stopped();
    assert_eq!(check(&hermes, &read("conf/guard.toml"))["errors"], json!([]));
    for configuration in configurations {
        let report = check(&hermes, &configuration);
        assert_eq!((&report["errors"], &report["warnings"]), (&json!([]), &json!([])), "{configuration}");
    }
}

#[test]
fn the_deployments_run_the_hermes_that_is_tested_and_give_it_time_to_stop() {
    let script = "import hermes_cli; print(hermes_cli.__release_date__, end='')";
    let released = Output::of(Command::new(project(".venv/bin/python")).args(["-c", script])).exits(0).text();
    for file in ["compose/compose.yaml", "kubernetes/sidecar.yaml", "kubernetes/replicas.yaml"] {
        let objects = Value::from(yaml(&format!("conf/{file}")));
        let images = texts(&objects, "image");
        assert!(images.contains(&&*format!("nousresearch/hermes-agent:v{released}")), "{images:?}");
        assert!(images.iter().all(|image| !image.ends_with(":latest")), "{images:?}");
        assert_has(&objects.to_string(), "S6_KILL_GRACETIME");
    }
    let hermes = &yaml("conf/compose/compose.yaml")[0]["services"]["hermes"];
    assert_eq!(
        (&hermes["stop_grace_period"], &hermes["environment"]["S6_KILL_GRACETIME"]),
        (&json!("60s"), &json!("20000"))
    );
    for id in ["HERMES_UID", "HERMES_GID"] {
        assert!(hermes["environment"][id].as_str().unwrap().starts_with(&format!("${{{id}:?")));
    }
}

#[test]
fn the_balancer_that_speaks_the_proxy_protocol_goes_straight_to_the_pods() {
    let objects = yaml("conf/kubernetes/replicas.yaml");
    let service = objects.iter().find(|object| object["spec"]["type"] == "LoadBalancer").unwrap();
    let annotation = |name| {
        &service["metadata"]["annotations"][format!("service.beta.kubernetes.io/aws-load-balancer-{name}")]
    };
    assert_eq!(["proxy-protocol", "type", "nlb-target-type"].map(annotation), ["*", "external", "ip"]);
    assert_eq!(service["spec"]["externalTrafficPolicy"], Value::Null);
}

#[test]
fn the_n8n_workflow_signs_an_event_that_runs_once() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.support-triage]");
    let run_workflow = || {
        let mut node = Command::new("node");
        node.arg(project("tests/sdk/n8n_event.mjs"))
            .arg(project("conf/n8n/signed-webhook.json"))
            .env("HMAC_SECRET", SECRET);
        let request = Output::of(&mut node).exits(0).json();
        let path = request["path"].as_str().unwrap().into();
        let headers = serde_json::from_value(request["headers"].clone()).unwrap();
        Hook { path, headers, body: request["body"].as_str().unwrap().into() }
    };

    guard.send(&run_workflow()).is(202, "accepted");
    guard.send(&run_workflow()).is(200, "duplicate");
    assert_eq!(hermes.run_count(), 1);
    assert_eq!(hermes.runs()[0].json()["subject"], "The café printer says \"no\"");
}

#[test]
fn each_n8n_workflow_has_an_id_of_its_own_for_the_import() {
    let files = Vec::from_iter(fs::read_dir(project("conf/n8n")).unwrap().map(|file| file.unwrap().path()));
    let id = |file| {
        let workflow: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
        workflow["id"].as_str().unwrap().to_owned()
    };
    assert_eq!(BTreeSet::from_iter(files.iter().map(id)).len(), 3);
}

/// The real Prometheus, on the example's configuration with its clocks sped up.
struct Prometheus {
    _process: Process,
    _dir: TempDir,
    port: Port,
    client: reqwest::blocking::Client,
}

impl Prometheus {
    fn scraping(guard: &Guard) -> Self {
        let (dir, port) = (tempfile::tempdir().unwrap(), Port::reserve());
        let configuration = read("conf/prometheus/prometheus.yml")
            .replace("127.0.0.1:9644", &guard.admin.address.to_string())
            .replace("15s", "1s");
        fs::write(dir.path().join("prometheus.yml"), configuration).unwrap();
        fs::write(dir.path().join("alerts.yml"), read("conf/prometheus/alerts.yml")).unwrap();
        let process = Process::spawn(
            Command::new("prometheus")
                .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"])
                .arg(format!("--web.listen-address={}", port.address))
                .current_dir(&dir),
        );
        let client = guard.client_builder().build().unwrap();
        let prometheus = Self { _process: process, _dir: dir, port, client };
        eventually("the first scrape", || {
            let answer = prometheus.get("query", &[("query", "hermes_guard_build_info")]);
            answer.is_ok_and(|data| data["result"][0].is_object())
        });
        prometheus
    }

    #[track_caller]
    fn query(&self, query: &str) -> Vec<Value> {
        let data = self.get("query", &[("query", query)]).unwrap_or_else(|error| panic!("{query}: {error}"));
        data["result"].as_array().unwrap().clone()
    }

    fn get(&self, path: &str, parameters: &[(&str, &str)]) -> Result<Value, String> {
        let url = url::Url::parse_with_params(&format!("{}/api/v1/{path}", self.port.url()), parameters);
        let answer = Answer::to(self.client.get(url.unwrap())).map_err(|error| error.to_string())?;
        if answer.is_success() { Ok(answer.json()["data"].take()) } else { Err(answer.text) }
    }
}

/// Some metrics exist only with TLS, a queue, a budget, a callback or an API client.
fn guard_with_every_metric(hermes: &Mock) -> Guard {
    let configuration = "
        listen.tls = 'self-signed'
        hermes.api_key.value = 'the-key-that-hermes-holds'
        clients.n8n.key.value = 'the-key-of-a-client-of-the-api'
        runs.budget = '10 usd/day'
        routes.direct.callback = { url = 'http://127.0.0.1:9', secret.value = 'dGhlIGNhbGxiYWNrJ3Mgc2VjcmV0' }
        routes.queued.delivery = 'queued'";
    Guard::start(hermes, configuration)
}

/// Each metric that a query names, with its label matchers.
fn selectors(query: &str) -> impl Iterator<Item = &str> {
    query.match_indices("hermes_guard_").map(|(start, _)| {
        let rest = &query[start..];
        let name = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
        if rest[name..].starts_with('{') { &rest[..=rest.find('}').unwrap()] } else { &rest[..name] }
    })
}

/// The report of `check` on an example.
pub fn check(hermes: &Mock, example: &str) -> Value {
    let (_guard, mut command) = prepare(hermes, example);
    Output::of(command.args(["check", "--json"])).json()
}

/// A guard on an example, and its command, with a stand-in for each secret, certificate and folder
/// that it names.
pub fn prepare(hermes: &Mock, example: &str) -> (Guard, Command) {
    let guard = Guard::new(hermes, "");
    guard.write("guard.toml", example.replace("/var/lib/hermes-guard", "state"));
    let table = serde_json::to_value(example.parse::<Table>().unwrap()).unwrap();
    guard.write("hermes/.env", format!("API_SERVER_KEY={API_KEY}"));
    let authority = Authority::generate();
    let certificates =
        [("tls.crt", &authority.cert), ("tls.key", &authority.key), ("redis-ca.pem", &authority.root)];
    certificates.iter().for_each(|(name, pem)| guard.write(name, pem));
    texts(&table, "client_ca").iter().for_each(|name| guard.write(name, &authority.root));
    texts(&table, "file").iter().for_each(|name| guard.write(name, stand_in(name)));
    let mut command = guard.command();
    command.envs(texts(&table, "env").into_iter().map(|name| (name, stand_in(name))));
    (guard, command)
}

/// The secret in the file or variable of this name.
pub fn stand_in(name: &str) -> String {
    match name.to_lowercase().contains("redis") {
        true => "rediss://:password@redis.example.com:6379".into(),
        false if name.contains("callback") => SECRET.into(),
        false => format!("a-stand-in-for-the-secret-{name}"),
    }
}

pub fn read(path: &str) -> String {
    fs::read_to_string(project(path)).unwrap()
}

pub fn yaml(path: &str) -> Vec<Value> {
    let documents = read(path);
    documents.split("\n---\n").map(|document| serde_saphyr::from_str(document).unwrap()).collect()
}

/// The values of every member called `key`, at any depth.
fn members<'a>(value: &'a Value, key: &str) -> Vec<&'a Value> {
    let children: Vec<_> = match value {
        Value::Object(object) => object.values().collect(),
        Value::Array(array) => array.iter().collect(),
        _ => Vec::new(),
    };
    value.get(key).into_iter().chain(children.into_iter().flat_map(|child| members(child, key))).collect()
}

pub fn texts<'a>(value: &'a Value, key: &str) -> Vec<&'a str> {
    members(value, key).into_iter().filter_map(Value::as_str).collect()
}

pub fn between<'a>(text: &'a str, open: &'a str, close: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(open).skip(1).map(move |rest| rest.split_once(close).map_or(rest, |(inside, _)| inside))
}

/// The name that begins each table row under a heading of a page.
pub fn first_column<'a>(page: &'a str, heading: &str) -> BTreeSet<&'a str> {
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    between(section, "\n| `", "`").collect()
}
