//! Every configuration that the project ships, before a Hermes with its default limits.

use std::fs;
use std::path::{Path, PathBuf};

use toml::Table;

use super::chmod;
use crate::deploy::{between, prepare, stand_in, texts, yaml};
use crate::support::*;

#[test]
fn every_example_with_routes_passes_doctor_before_a_default_hermes() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let examples = examples();
    assert!(examples.len() >= 12, "{examples:?}");
    let mut failures = Vec::new();
    for (file, example) in examples {
        let names = Vec::from_iter(example["routes"].as_table().unwrap().keys().cloned()).join(", ");
        let found = problems(example, &hermes, &redis);
        failures.extend(found.iter().map(|problem| format!("{} ({names}): {problem}", file.display())));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn examples() -> Vec<(PathBuf, Table)> {
    let mut examples = Vec::new();
    for file in [files(&project("conf")), files(&project("docs")), vec![project("README.md")]].concat() {
        let read = || fs::read_to_string(&file).unwrap();
        let found: Vec<String> = match file.extension().and_then(|ending| ending.to_str()) {
            Some("toml") => vec![read()],
            Some("md") => between(&read(), "```toml\n", "```").map(String::from).collect(),
            Some("yaml") => {
                let objects = Value::from(yaml(file.to_str().unwrap()));
                texts(&objects, "guard.toml").into_iter().map(String::from).collect()
            }
            _ => continue,
        };
        examples.extend(found.iter().map(|text| (file.clone(), text.parse::<Table>().unwrap())));
    }
    examples.retain(|(_, example)| example.contains_key("routes"));
    examples
}

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// What `doctor` finds, with the example's addresses of Hermes and Redis turned to the test's own.
fn problems(mut example: Table, hermes: &Mock, redis: &Redis) -> Vec<String> {
    let section = example.entry("hermes").or_insert(Table::new().into()).as_table_mut().unwrap();
    section.remove("home");
    section.insert("webhook_url".into(), hermes.webhook_url().into());
    section.insert("api_url".into(), hermes.api_url().into());
    if example.get("store").is_some_and(|store| store.get("url").is_some()) {
        example.extend(redis.store().parse::<Table>().unwrap());
    }
    let (guard, mut command) = prepare(hermes, &example.to_string());
    let example = serde_json::to_value(example).unwrap();
    guard.write("hermes/config.yaml", hermes_config(&example).to_string());
    guard.write("hermes/.env", format!("API_SERVER_KEY={}", stand_in("API_SERVER_KEY")));
    guard.cli("plugin install --hermes-home hermes").exits(0);
    for file in files(&guard.path("")) {
        chmod(&guard, file.to_str().unwrap(), 0o600);
    }

    let report = Output::of(command.args(["doctor", "--json"])).json();
    let findings = report["findings"].as_array().unwrap().iter();
    let problems = findings.filter(|finding| finding["severity"] == "problem");
    // Only a guard that has run under its public name can have one.
    let problems = problems.filter(|problem| problem["what"] != "ACME has issued no certificate yet");
    problems.map(|problem| problem["what"].as_str().unwrap().to_owned()).collect()
}

/// Hermes as the README sets it up, with the example's routes. Each from GitHub comments on a pull request.
fn hermes_config(example: &Value) -> Value {
    let route = |(name, ours): (&String, &Value)| {
        let setting = |key| ours.get(key).or(example["defaults"].get(key));
        let secret = setting("hermes_secret").or(setting("secret")).unwrap();
        let source = secret["env"].as_str().or(secret["file"].as_str());
        let mut theirs = json!({"secret": source.map_or(HERMES_SECRET.into(), stand_in)});
        if setting("scheme").is_some_and(|scheme| scheme == "github") {
            theirs["prompt"] = "Review #{number} of {repository.full_name}: {pull_request.title}".into();
            theirs["deliver"] = "github_comment".into();
            theirs["deliver_extra"] = json!({"repo": "{repository.full_name}", "pr_number": "{number}"});
        }
        (name.clone(), theirs)
    };
    let routes = Value::from_iter(example["routes"].as_object().unwrap().iter().map(route));
    json!({
        "platforms": {"webhook": {"enabled": true, "extra": {"host": "127.0.0.1", "routes": routes}}},
        "plugins": {"enabled": ["hermes-guard"]},
    })
}
