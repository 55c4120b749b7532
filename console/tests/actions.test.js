import assert from "node:assert/strict";
import { agree, button, card, dialog, hasCount, openStory, rows, shows } from "./support/page.js";
import { consoleTest } from "./support/rig.js";

const ids = async (guard) => (await guard.deliveries()).map(({ id }) => id);
const tick = (page, ...texts) =>
  rows(page, ...texts)
    .getByRole("checkbox")
    .check();

consoleTest("a parked event is retried from its story, but not on Cancel", async ({ guard, page, open }) => {
  const event = await guard.parked("reviews", "p1");
  await open("/history");
  await openStory(page, "parked");
  await shows(card(page, "Diagnosis"), "until you retry or forget it", "used a tool");

  await button(page, "Retry").click();
  await shows(dialog(page), "Retry 1 event?");
  await button(page, "Cancel").click();
  assert.equal((await guard.deliveries())[0].state, "parked");

  await button(page, "Retry").click();
  await agree(page, "Retry", "p1", "runs again");
  await shows(card(page, "Timeline"), /parked .* Operator retry .* succeeded/);
  assert.equal(await event.runs(), 2);
});

consoleTest("a run is stopped, and its event forgotten, from its story", async ({ guard, page, open }) => {
  await guard.running("reviews", "slow");
  await open("/history");
  await openStory(page, "slow");
  await shows(card(page, "Agent run"), "The agent is at work");

  await button(page, "Stop").click();
  await agree(page, "Stop", "Stop 1 run?", "slow");
  await shows(card(page, "Timeline"), "Agent run stopped");

  await button(page, "Forget").click();
  await agree(page, "Forget", "Forget 1 event?", "cannot be undone");
  await shows(page.getByRole("main"), "forgotten");
  await hasCount(page.getByRole("group", { name: "The payload" }), 0);
  assert.deepEqual(await ids(guard), []);
});

consoleTest("runs are stopped from the overview, one or all", async ({ guard, page, open }) => {
  for (const id of ["slow-1", "slow-2"]) await guard.running("reviews", id);
  await guard.running("triage", "slow-3");
  await open("/");
  const runs = card(page, "Runs in progress");
  await shows(runs, "3 of 8", "slow-3");

  await button(runs.getByRole("listitem").filter({ hasText: "slow-1" }), "Stop").click();
  await agree(page, "Stop", "Stop 1 run?", "slow-1");
  await hasCount(runs.getByRole("listitem"), 2);

  await button(runs, "Stop all").click();
  await agree(page, "Stop", "Stop 2 runs?", "slow-2", "slow-3");
  await shows(runs, "0 of 8");
  for (const id of ["slow-1", "slow-2", "slow-3"]) await guard.reaches(id, "stopped");
});

consoleTest("a selection is retried once for each event, across routes", async ({ guard, page, open }) => {
  const events = [
    await guard.finished("reviews", "chosen-1"),
    await guard.finished("deploys", "chosen-2"),
    await guard.finished("triage", "direct"),
    await guard.finished("reviews", "other"),
  ];
  await open("/history");
  await tick(page, "chosen-1", "queued");
  for (const id of ["chosen-1", "chosen-2", "direct"]) await tick(page, id, "succeeded");
  await shows(card(page, "Selection"), "4 selected");

  await button(page, "Retry").click();
  await agree(page, "Retry", "Retry 2 events?", "chosen-1", "chosen-2", "1 left out: its body is not kept");
  await hasCount(rows(page, "chosen", "succeeded"), 4);
  assert.deepEqual(await Promise.all(events.map((event) => event.runs())), [2, 2, 1, 1]);
});

consoleTest(
  "the row of a filtered or parked event does not run it again once it is saved",
  async ({ guard, page, open }) => {
    await guard.parked("reviews", "saved-1");
    for (const id of ["saved-2", "unsaved"]) await guard.send("deploys", id, { type: "push" });
    await guard.reload({});
    await guard.command("deliveries", "retry", "reviews", "saved-1");
    await guard.command("deliveries", "retry", "deploys", "saved-2");
    for (const id of ["saved-1", "saved-2"]) await guard.reaches(id, "succeeded");
    await open("/history");
    await tick(page, "saved-1", "parked");
    for (const id of ["saved-2", "unsaved"]) await tick(page, id, "filtered");

    await button(page, "Retry").click();
    await agree(page, "Retry", "Retry 1 event?", "unsaved", "no longer filtered", "no longer parked");
  },
  { deploys: 'events = ["release"]' },
);

consoleTest("a selection is forgotten, though part of it is gone already", async ({ guard, page, open }) => {
  await guard.command("pause");
  for (const id of ["old-1", "old-2", "old-3", "kept"]) await guard.send("reviews", id);
  await open("/history?search=old-&outcome=queued");
  await hasCount(rows(page), 3);
  await page.getByLabel("Select all").check();
  await guard.command("deliveries", "forget", "reviews", "old-2");

  await button(page, "Forget").click();
  await agree(
    page,
    "Forget",
    "Forget 2 events?",
    "2 of these will never be done",
    "1 left out: it has expired, or was forgotten",
  );
  assert.deepEqual(await ids(guard), ["kept"]);
});

consoleTest("what changes after the question is reported", async ({ guard, page, open }) => {
  await guard.command("pause");
  for (const id of ["e1", "e2"]) await guard.send("reviews", id);
  await open("/history?outcome=queued");
  await hasCount(rows(page), 2);
  await page.getByLabel("Select all").check();
  await button(page, "Forget").click();
  await shows(dialog(page), "Forget 2 events?");

  await guard.command("deliveries", "forget", "reviews", "e1");
  await button(dialog(page), "Forget").click();
  await shows(dialog(page), "Forgot 1 event", "1 left out");
});

consoleTest(
  "a recheck delivers only what is chosen and now authentic",
  async ({ guard, page, open }) => {
    for (const id of ["lost-1", "lost-2", "lost-3"]) await guard.send("reviews", id);
    await guard.send("reviews", "forged", { secret: "a guess" });
    await guard.reload({});
    await open("/history");
    for (const id of ["lost-1", "forged"]) await tick(page, id);
    await button(page, "Recheck").click();
    await agree(page, "Deliver", "Deliver 1 refused request?", "1 left out: it is still not authentic");
    assert.deepEqual(await ids(guard), ["lost-1"]);

    await open("/routes");
    await button(card(page, "reviews"), "Recheck refused").click();
    await agree(page, "Deliver", "Deliver 2 refused requests?", "lost-2", "lost-3");
    assert.deepEqual(await ids(guard), ["lost-1", "lost-2", "lost-3"]);
  },
  { secret: "a-secret-that-the-sender-does-not-have" },
);

consoleTest(
  "a recheck leaves out what a filter drops, and warns of an event with no ID",
  async ({ guard, page, open }) => {
    await guard.send("deploys", "unwanted", { type: "push" });
    const nameless = await guard.send("deploys", "", { type: "release" });
    await guard.reload({ deploys: 'events = ["release"]\nreplay_window = "off"' });
    await open("/routes");
    await button(card(page, "deploys"), "Recheck refused").click();
    await shows(dialog(page), "no refused request to deliver", "outcome is filtered", "it has no ID");

    await open("/history");
    await tick(page, "release");
    await button(page, "Recheck").click();
    await agree(page, "Deliver", "Deliver 1 refused request?", "but it has no ID");
    await hasCount(rows(page, "succeeded"), 1);
    assert.equal(await nameless.runs(), 1);
  },
  { secret: "a-secret-that-the-sender-does-not-have" },
);

consoleTest("an event that is parked after the question is not retried", async ({ guard, page, open }) => {
  await guard.parked("reviews", "seen");
  await open("/?period=1h");
  await shows(card(page, "Traffic"), "1 request and 1 failed run");
  await button(page, "Retry parked").click();
  await shows(dialog(page), "Retry 1 parked event?");
  const unseen = await guard.parked("reviews", "unseen");
  await agree(page, "Retry");
  await guard.reaches("seen", "succeeded");
  await guard.reaches("unseen", "parked");
  assert.equal(await unseen.runs(), 1);
});

consoleTest("a failure is told though its dialog was closed meanwhile", async ({ guard, page, open }) => {
  await open("/routes");
  await button(page, "Pause all").click();
  await button(dialog(page), "Pause").waitFor();
  // Stopped, the console keeps the command waiting.
  guard.console.kill("SIGSTOP");
  await button(dialog(page), "Pause").click();
  await shows(dialog(page), "Working");
  await page.evaluate(() => document.querySelector("dialog").close());
  await hasCount(page.locator("dialog"), 0);
  guard.console.kill("SIGKILL");
  await shows(page.locator(".toast"), "Pause failed");
});

consoleTest(
  "a recheck of an event that its sender has redelivered says that nothing ran",
  async ({ guard, page, open }) => {
    await guard.send("reviews", "again", { body: "{}" });
    await guard.reload({});
    await guard.send("reviews", "again", { body: "{}" });
    await open("/history");
    await openStory(page, "bad signature");
    await shows(card(page, "Diagnosis"), "its signature is good now");
    assert.doesNotMatch(await page.getByRole("main").innerText(), /not authentic|does not match/);
    await button(page, "Recheck").click();
    await button(dialog(page), "Deliver").click();
    await shows(dialog(page), "Delivered 0 requests", "has had it already");
  },
  { secret: "a-secret-that-the-sender-does-not-have" },
);
