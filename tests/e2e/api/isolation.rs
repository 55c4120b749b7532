//! What one client has made or named is not another's.

use super::*;

const SESSION: &str = "X-Hermes-Session-Id";

/// The transcript of the session that holds `prompt`, which only `admin` can look for.
fn transcript(guard: &Guard, prompt: &str) -> String {
    let admin = Caller(guard, "admin");
    let sessions = ok(admin.call("GET", "/api/sessions?source=api_server&limit=200")).json();
    let holds = |session: &&Value| session["preview"].as_str().unwrap_or_default().contains(prompt);
    let session = sessions["data"].as_array().unwrap().iter().find(holds).expect("no such session");
    ok(admin.call("GET", &format!("/api/sessions/{}/messages", session["id"].as_str().unwrap()))).text
}

#[test]
fn anothers_response_or_run_is_not_found() {
    let hermes = RealHermes::shared();
    let guard = Guard::start(hermes, &clients());
    let [a, b, admin] = ["a", "b", "admin"].map(|client| Caller(&guard, client));
    let response = ok(a.post("/v1/responses", &json!({"input": prompt("")}), &[])).json()["id"].clone();
    let run = ok(a.post("/v1/runs", &json!({"input": prompt("")}), &[])).json()["run_id"].clone();
    let paths = [
        format!("/v1/responses/{}", response.as_str().unwrap()),
        format!("/v1/runs/{}", run.as_str().unwrap()),
    ];
    guard.kill();
    guard.run();

    for (method, path, rest) in
        [("GET", 0, ""), ("DELETE", 0, ""), ("GET", 1, ""), ("GET", 1, "/events"), ("POST", 1, "/stop")]
    {
        assert_error(&b.call(method, &format!("{}{rest}", paths[path])), 404, "not_found");
    }
    let (stolen, continued) = (prompt(""), prompt(""));
    for path in ["/v1/responses", "/v1/runs"] {
        assert_error(
            &b.post(path, &json!({"input": stolen, "previous_response_id": response}), &[]),
            404,
            "not_found",
        );
        // Hermes reads the last of a repeated name, however it is escaped.
        let disguised = format!(
            r#"{{"input":"{stolen}","previous_response_id":null,"previous\u005fresponse_id":{response}}}"#
        );
        assert_error(&Answer::to(b.request("POST", path).body(disguised)).unwrap(), 404, "not_found");
    }
    for caller in [a, admin] {
        paths.iter().for_each(|path| drop(ok(caller.call("GET", path))));
        ok(caller.post("/v1/responses", &json!({"input": continued, "previous_response_id": response}), &[]));
    }
    hermes.assert_runs([(stolen, 0), (continued, 2)]);
}

#[test]
fn a_session_name_is_its_clients_own() {
    let guard = Guard::start(RealHermes::shared(), &clients());
    let (name, prompts) = (prompt(""), [(); 4].map(|()| prompt("")));
    for (client, prompt) in ["a", "b", "admin", "a"].iter().zip(&prompts) {
        let headers = [(SESSION, &*name), ("X-Hermes-Session-Key", "mémoire")];
        let answer = ok(Caller(&guard, client).post("/v1/chat/completions", &chat(prompt), &headers));
        headers.iter().for_each(|(header, value)| assert_eq!(answer.header(header), Some(*value)));
    }
    let seen = transcript(&guard, &prompts[0]);
    assert_eq!(prompts.each_ref().map(|prompt| seen.contains(prompt)), [true, false, false, true]);
    assert_has(
        &ok(Caller(&guard, "admin").call("GET", &format!("/api/sessions/{name}/messages"))).text,
        &prompts[2],
    );
}

#[test]
fn a_session_that_the_client_did_not_name_can_be_continued_by_it_alone() {
    let guard = Guard::start(RealHermes::shared(), &clients());
    for path in ["/v1/chat/completions", "/v1/responses"] {
        let (opening, own, foreign) = (prompt(""), prompt(""), prompt(""));
        let mut body = chat(&opening);
        body["input"] = opening.clone().into();
        let first = ok(Caller(&guard, "a").post(path, &body, &[]));
        let session = [(SESSION, first.header(SESSION).unwrap())];
        ok(Caller(&guard, "b").post("/v1/chat/completions", &chat(&foreign), &session));
        ok(Caller(&guard, "a").post("/v1/chat/completions", &chat(&own), &session));
        let seen = transcript(&guard, &opening);
        assert_eq!((seen.contains(&own), seen.contains(&foreign)), (true, false), "{path}");
    }
}

#[test]
fn sending_the_same_first_message_does_not_lead_to_anothers_session() {
    let guard = Guard::start(RealHermes::shared(), &clients());
    let session = |client, body| {
        ok(Caller(&guard, client).post("/v1/chat/completions", body, &[])).header(SESSION).map(String::from)
    };
    let opening = chat(&prompt(""));
    let with_history =
        json!({"messages": [opening["messages"][0], {"role": "user", "content": "and then?"}]});
    let sessions = ["a", "b", "admin"].map(|client| {
        let [first, next] = [&opening, &with_history].map(|body| session(client, body).unwrap());
        assert_eq!(first, next, "one chat of {client} is two sessions");
        first
    });
    assert_eq!(std::collections::BTreeSet::from(sessions).len(), 3);
}

#[test]
fn the_model_reads_the_system_prompt_that_it_would_without_the_guard() {
    let hermes = RealHermes::shared();
    let guard = Guard::start(hermes, &clients());
    for system in [None, Some("Be brief.")] {
        let system = system.map(|text| json!({"role": "system", "content": text}));
        let user = json!({"role": "user", "content": prompt("[[system]]")});
        let body = json!({"messages": Vec::from_iter(system.into_iter().chain([user]))});
        let direct = chat_around(&guard, hermes, &body);
        let guarded = Caller(&guard, "a").post("/v1/chat/completions", &body, &[]);
        let [direct, guarded] =
            [direct, guarded].map(|answer| ok(answer).json()["choices"][0]["message"].clone());
        assert_has(direct["content"].as_str().unwrap(), "Hermes");
        assert_eq!(guarded, direct);
    }
}

#[test]
fn conversations_and_a_runs_session_are_their_clients_own() {
    let guard = Guard::start(RealHermes::shared(), &clients());
    let name = prompt("");
    let conversation = |client| {
        let answer =
            Caller(&guard, client).post("/v1/responses", &json!({"input": "hi", "conversation": name}), &[]);
        ok(answer).header(SESSION).unwrap().to_owned()
    };
    let [a, b, a_again] = ["a", "b", "a"].map(conversation);
    assert!(a == a_again && a != b);

    let run_session = |client, name: &Value| {
        let caller = Caller(&guard, client);
        let run = ok(caller.post("/v1/runs", &json!({"input": "hi", "session_id": name}), &[])).json();
        ok(caller.call("GET", &format!("/v1/runs/{}", run["run_id"].as_str().unwrap()))).json()["session_id"]
            .clone()
    };
    let of_a = run_session("a", &json!(name));
    assert_eq!(run_session("a", &of_a), of_a);
    assert_ne!(run_session("b", &of_a), of_a);
    assert_eq!(run_session("admin", &json!(name)), name);
}
