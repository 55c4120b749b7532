import assert from "node:assert/strict";
import { hasCount, heading, link, openStory, rows, shows } from "./support/page.js";
import { consoleTest } from "./support/rig.js";

consoleTest(
  "the page says when the guard stops, and goes on when it is back",
  async ({ guard, page, open }) => {
    await guard.finished("reviews", "before");
    await open("/history");
    await hasCount(rows(page, "before", "succeeded"), 1);

    await guard.stop();
    await shows(page.getByRole("alert"), "The guard is not running");
    await hasCount(rows(page, "before", "succeeded"), 1);
    await link(page, "Overview").click();
    await shows(heading(page), "The guard is not running");

    await guard.start();
    await shows(page.getByRole("main"), "Traffic");
    await link(page, "History").click();
    await guard.send("reviews", "after");
    await hasCount(rows(page, "after", "succeeded"), 1);
    await hasCount(page.getByRole("alert"), 0);
  },
);

consoleTest(
  "a console that has ended is told apart, and its next link unlocks only its own tab",
  async ({ guard, page, open }) => {
    await open("/routes");
    await shows(page.getByRole("main"), "reviews");

    await guard.stopConsole();
    await shows(page.getByRole("alert"), "The console is not answering");

    await guard.startConsole(guard.link.host);
    await shows(heading(page), "This token is not the console's");
    const otherTab = await page.context().newPage();
    await otherTab.goto(guard.link.href);
    await shows(otherTab.getByRole("main"), "Traffic");
    // The first tab could be the page of another process that had the port meanwhile.
    const token = guard.link.hash.replace("#token=", "");
    assert(!(await page.evaluate(() => JSON.stringify([localStorage, sessionStorage]))).includes(token));
    await page.goto(guard.link.href);
    await shows(page.getByRole("main"), "Traffic");
  },
);

consoleTest("an entry that is gone says so", async ({ guard, page, open }) => {
  await guard.send("reviews", "forged", { secret: "a guess" });
  await open("/history");
  await openStory(page, "bad signature");

  await guard.stop();
  await guard.start();
  await shows(heading(page), "This entry cannot be shown");
  await link(page.getByRole("main"), "History").click();
  await shows(page.getByRole("main"), "No requests yet");
});

consoleTest(
  "with the history off, the screens say how to turn it on",
  async ({ page, open }) => {
    await open("/");
    await shows(page.getByRole("main"), "The history is turned off", "Queues");
    await link(page, "History").click();
    await shows(page.getByRole("main"), "The history is turned off", "enabled = false");
  },
  { more: "[history]\nenabled = false" },
);

consoleTest("an address that names no screen leads back to the overview", async ({ page, open }) => {
  await open("/nowhere");
  await link(page, "Go to the overview").click();
  await shows(page.getByRole("main"), "Traffic");
});
