//! The tests that need Chromium. `scripts/test-browser` runs them.

#![allow(clippy::disallowed_methods, reason = "these tests keep their own time, apart from the guard's")]

#[allow(dead_code, unused_imports, reason = "the `e2e` target uses the rest")]
#[path = "../support/mod.rs"]
mod support;

use std::io::{BufReader, Write};
use std::process::{Command, Stdio};

use support::*;

const KEY: &str = "the-key-that-the-page-holds";

/// Opens a page on `origin` that makes each call, and returns what it could read of each answer.
fn browse(origin: &Port, guard: &Guard, calls: &Value) -> Value {
    let page = format!(
        "<script type=module>
        const call = async ([key, body]) => {{
          const headers = {{ Authorization: `Bearer ${{key}}`, 'Content-Type': 'application/json', 'X-Sdk': '1' }};
          const answer = await fetch('{}/v1/chat/completions', {{ method: 'POST', headers, body: JSON.stringify(body) }});
          return [answer.status, answer.headers.has('X-Hermes-Session-Id'), (await answer.text()).includes('scripted reply')];
        }};
        const seen = await Promise.all({calls}.map((one) => call(one).catch(() => 'blocked')));
        await fetch('/seen', {{ method: 'POST', body: JSON.stringify(seen) }});
        </script>",
        guard.url()
    );
    let listener = origin.listen();
    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--remote-debugging-port=0",
    ]);
    chromium.args(["--disable-background-networking", "--disable-component-update", "--disable-sync"]);
    // It refuses to start as root otherwise.
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", guard.path(&origin.number()).display())).arg(origin.url());
    let mut browser = Process::spawn(chromium.stdout(Stdio::null()).stderr(Stdio::null()));
    listener.set_nonblocking(true).unwrap();
    let seen = wait_for("the page's report", || {
        let (mut stream, _) = listener.accept().ok()?;
        // A browser opens connections that it may never use.
        stream.set_read_timeout(Some(std::time::Duration::from_secs(2))).unwrap();
        let request = Message::read(&mut BufReader::new(&stream)).ok()?;
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nConnection: close\r\n\r\n{page}")
            .ok()?;
        serde_json::from_slice(&request.body).ok()
    });
    browser.signal(Signal::TERM);
    browser.wait();
    seen
}

#[test]
fn a_page_on_a_listed_origin_calls_the_api_and_no_other_page_does() {
    let hermes = RealHermes::shared();
    let (listed, other) = (Port::reserve(), Port::reserve());
    let client = format!("[clients.page]\nkey.value = '{KEY}'\nallow_origins = ['{}']", listed.url());
    let guard = Guard::start(hermes, &format!("hermes.api_key.value = '{API_KEY}'\n{client}"));
    let calls = |text: &str| {
        let chat = |stream| json!({"stream": stream, "messages": [{"role": "user", "content": text}]});
        json!([[KEY, chat(false)], [KEY, chat(true)], ["wrong", chat(false)]])
    };
    let seen = browse(&listed, &guard, &calls("from the listed page"));
    assert_eq!(seen, json!([[200, true, true], [200, true, true], [401, false, false]]));
    assert_eq!(browse(&other, &guard, &calls("from another page")), json!(["blocked", "blocked", "blocked"]));
    hermes.assert_runs([("from the listed page", 2), ("from another page", 0)]);
}
