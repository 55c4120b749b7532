import assert from "node:assert/strict";
import { chmodSync } from "node:fs";
import { join } from "node:path";
import { agree, button, card, hasCount, heading, openStory, rows, shows } from "./support/page.js";
import { consoleTest } from "./support/rig.js";

consoleTest(
  "the overview counts traffic, tokens and budgets, and leads to what it counted",
  async ({ guard, page, open }) => {
    await guard.finished("reviews", "r1");
    await guard.finished("triage", "t1");
    await guard.send("reviews", "forged", { secret: "a guess" });
    await open("/");

    await shows(card(page, "Traffic"), "OK 2", "Refused 1", "3 requests in the last 24 hours");
    await shows(card(page, "Tokens and cost"), "Tokens 2,000", "$0.02 of $1.00", "2 of 10");
    await shows(card(page, "System"), "Hermes Up", "Tracking runs", "TLS is off");
    await shows(card(page, "Queues"), "reviews idle 0 0");

    await button(page, "1h").click();
    await page.reload();
    await shows(card(page, "Traffic"), "3 requests in the last hour");
    await page.getByRole("link", { name: "Refused 1" }).click();
    await hasCount(rows(page), 1);
    await shows(rows(page), "bad signature");
  },
  { more: '[runs]\nbudget = ["1 usd/day", "10 runs/day"]' },
);

consoleTest("a bar of the chart leads to the history of its time", async ({ guard, page, open }) => {
  await guard.finished("reviews", "r1");
  await open("/?period=7d");
  const plot = page.locator(".u-over");
  await plot.click({ position: { x: 300, y: 50 } });
  await shows(page.getByRole("main"), "Nothing matches");

  const query = new URLSearchParams(page.url().split("?")[1]);
  assert.equal(Date.parse(query.get("until")) - Date.parse(query.get("since")), 3 * 3_600_000);
});

consoleTest("a held event is a concern until it is run from its story", async ({ guard, page, open }) => {
  const body = JSON.stringify({ text: "the same edit" });
  await guard.send("reviews", "first", { body });
  assert.equal((await guard.send("reviews", "twin", { body })).status, 409);
  await open("/");
  await shows(page.getByRole("list", { name: "Concerns" }), "1 request is held on reviews");
  await shows(card(page, "Queues"), "and 1 held");

  await page.getByRole("link", { name: "Show in the history" }).click();
  await openStory(page, "held");
  await shows(card(page, "Diagnosis"), "a replay or a new event", "trust_from");
  await button(page, "Retry").click();
  await agree(page, "Retry", "Retry 1 event?", "twin");
  await guard.reaches("twin", "succeeded");
});

consoleTest("a parked event is a concern until it is retried", async ({ guard, page, open }) => {
  await open("/");
  await shows(heading(page), "All is well");

  const event = await guard.parked("reviews", "p1");
  await shows(heading(page), "1 thing needs your attention");
  await shows(page.getByRole("list", { name: "Concerns" }), "reviews", "parked");

  await button(page, "Retry parked").click();
  await agree(page, "Retry", "Retry 1 parked event?", "p1");
  await shows(heading(page), "All is well");
  await guard.reaches("p1", "succeeded");
  assert.equal(await event.runs(), 2);
});

consoleTest("all is not well while Hermes is down", async ({ guard, page, open }) => {
  // The console is a server of this test's own, and is not Hermes.
  await guard.reload({ webhook: guard.link.origin });
  await guard.send("reviews", "held");
  await open("/");
  await shows(card(page, "System"), "Hermes Down");
  await shows(heading(page), /Hermes is not answering|needs? your attention/);
  await shows(card(page, "Queues"), /reviews .*blocked 1/);
});

consoleTest(
  "the doctor's findings show with their fixes, when asked again",
  async ({ guard, page, open }) => {
    await open("/");
    await shows(card(page, "Doctor"), "Checked at");
    assert.doesNotMatch(await card(page, "Doctor").innerText(), /chmod/);

    chmodSync(join(guard.folder, "secret"), 0o644);
    await button(page, "Check again").click();
    await shows(card(page, "Doctor"), `Fix: chmod o-rwx ${join(guard.folder, "secret")}`);
    await shows(heading(page), "the doctor found 1 problem");
    await page.evaluate(() => scrollTo(0, 0));
    await button(page, "See the doctor's findings").click();
    assert((await page.evaluate(() => scrollY)) > 0);
  },
);

consoleTest(
  "a spent budget and a failed reload are concerns",
  async ({ guard, page, open }) => {
    await guard.finished("reviews", "r1");
    await assert.rejects(guard.reload({ more: "[no_such_table]" }));
    await open("/");
    await shows(heading(page), "2 things need your attention");
    await shows(page.getByRole("list", { name: "Concerns" }), "1 runs/day", "The last reload failed");
    await shows(card(page, "Tokens and cost"), "1 of 1", "Spent until");
  },
  { more: '[runs]\nbudget = ["1 runs/day"]' },
);

consoleTest(
  "with TLS, the certificate shows, and so does a sender that speaks none",
  async ({ guard, page, open }) => {
    await assert.rejects(guard.send("reviews", "in-the-clear"));
    await open("/");
    await shows(card(page, "System"), /self-signed · valid until \w+ \d+, \d{4}/);
    await open("/history");
    await openStory(page, "TLS handshake", "not tls");
    await shows(card(page, "Diagnosis"), "http:// for https://");
  },
  { listen: 'tls = "self-signed"' },
);
