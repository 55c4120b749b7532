import assert from "node:assert/strict";
import { button, hasCount, link, openStory, rows, shows } from "./support/page.js";
import { eventually } from "./support/processes.js";
import { consoleTest } from "./support/rig.js";

const select = (page, name) => page.getByRole("combobox", { name });

consoleTest("events show as they come, unless the history is held", async ({ guard, page, open }) => {
  await open("/history");
  await shows(page.getByRole("main"), "No requests yet");
  await guard.send("reviews", "first");
  await hasCount(rows(page, "first", "succeeded"), 1);
  await shows(page.getByRole("table"), /succeeded .* accepted .* queued/);

  await button(page, "Hold").click();
  await guard.finished("reviews", "second");
  // The status is polled as often as a live history is.
  for (const _ of [1, 2]) await page.waitForResponse("**/api");
  assert.equal(await rows(page, "second").count(), 0);

  await button(page, "Go live").click();
  await hasCount(rows(page, "second", "succeeded"), 1);
});

consoleTest("a wrong path is shown in its row", async ({ guard, page, open }) => {
  await guard.send("tunnel/reviews", "astray");
  await open("/history");
  await hasCount(rows(page, "unknown route", "/webhooks/tunnel/reviews"), 1);
});

consoleTest(
  "filters narrow the history, and last over a reload and a visit to a story",
  async ({ guard, page, open }) => {
    await guard.send("deploys", "alpha", { type: "push" });
    await guard.send("deploys", "beta", { type: "push" });
    await guard.send("deploys", "alpha-forged", { secret: "a guess" });
    await guard.finished("reviews", "alpha-review");
    await open("/history");
    await hasCount(rows(page), 6);

    await select(page, "Route").selectOption("deploys");
    await hasCount(rows(page), 3);
    await select(page, "Outcome").selectOption("filtered");
    await hasCount(rows(page), 2);
    await page.getByRole("searchbox").fill("ALPHA");
    await hasCount(rows(page), 1);

    await page.reload();
    await openStory(page, "alpha");
    await link(page.getByRole("main"), "History").click();
    await hasCount(rows(page), 1);
    assert.equal(await select(page, "Route").inputValue(), "deploys");
    assert.equal(await select(page, "Outcome").inputValue(), "filtered");
    assert.equal(await page.getByRole("searchbox").inputValue(), "ALPHA");

    await link(page, "Clear").click();
    await hasCount(rows(page), 6);
    assert.equal(await page.getByRole("searchbox").inputValue(), "");
  },
  { deploys: 'events = ["release"]' },
);

consoleTest("times are typed in the browser's zone, and linked in UTC", async ({ guard, page, open }) => {
  await guard.finished("reviews", "r1");
  await open("/history");
  await page.getByLabel("Until").fill("2020-01-01T05:30");
  await shows(page.getByRole("main"), "Nothing matches");
  assert.match(decodeURIComponent(page.url()), /until=2020-01-01T00:00:00/);

  await page.getByLabel("Until").fill("");
  await page.getByLabel("Since").fill("2020-01-01T05:30");
  await page.reload();
  await hasCount(rows(page), 3);
  assert.equal(await page.getByLabel("Since").inputValue(), "2020-01-01T05:30");

  await page.getByLabel("Since").fill("2120-01-01T05:30");
  await shows(page.getByRole("main"), "Nothing matches");
});

consoleTest("older pages follow on with nothing missed or repeated", async ({ guard, page, open }) => {
  const ids = Array.from({ length: 60 }, (_, index) => `event-${index}`);
  await guard.command("pause");
  for (const id of ids) await guard.send("reviews", id);
  const shown = () => rows(page).locator(".id").allInnerTexts();
  const newestFirst = ids.toReversed();

  await open("/history?outcome=queued");
  await eventually(async () => assert.deepEqual(await shown(), newestFirst.slice(0, 50)));
  await link(page, "Older").click();
  await page.reload();
  await eventually(async () => assert.deepEqual(await shown(), newestFirst.slice(50)));
  await hasCount(link(page, "Older"), 0);
  await link(page, "Newest").click();
  await hasCount(rows(page), 50);
});
