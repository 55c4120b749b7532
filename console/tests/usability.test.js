import assert from "node:assert/strict";
import {
  assertAccessible,
  assertFits,
  button,
  card,
  dialog,
  hasCount,
  hasFocus,
  heading,
  link,
  openStory,
  PHONE,
  rows,
  shows,
} from "./support/page.js";
import { eventually } from "./support/processes.js";
import { consoleTest } from "./support/rig.js";

const WIDE = { width: 1280, height: 800 };

consoleTest(
  "every screen and dialog fits and passes axe, wide and narrow, light and dark",
  async ({ guard, page, open }) => {
    async function examine(what) {
      for (const [colorScheme, size] of [
        ["dark", PHONE],
        ["light", PHONE],
        ["dark", WIDE],
        ["light", WIDE],
      ]) {
        await page.setViewportSize(size);
        await page.emulateMedia({ colorScheme });
        await page.locator(`html[data-theme=${colorScheme}]`).waitFor();
        await assertFits(page, `${what}, ${size.width} wide`);
        await assertAccessible(page, `${what}, ${size.width} wide, ${colorScheme}`);
      }
    }

    await page.goto(guard.link.origin);
    await shows(heading(page), "needs its token");
    await examine("the lock");
    await page.goto(guard.link.href);
    await link(page, "History").click();
    await shows(page.getByRole("main"), "No requests yet");
    await examine("the empty history");

    await guard.finished("reviews", "done", { script: "[[tools:1]]" });
    await guard.parked("reviews", "stuck");
    await guard.running("triage", "slow");
    await guard.send("deploys", "unwanted", { type: "push" });
    await guard.send("reviews", "forged", { secret: "a guess" });
    await guard.command("pause", "deploys");

    await open("/");
    await shows(page.getByRole("main"), "Retry parked", "slow", "Checked at", "Refused 1");
    await examine("the overview");

    await open("/history");
    for (const id of ["parked", "forged"]) await rows(page, id).first().getByRole("checkbox").check();
    await examine("the history");
    await button(page, "Forget").click();
    await shows(dialog(page), "Forget 1 event?", "left out");
    await examine("a confirmation");
    await button(page, "Cancel").click();

    for (const id of ["done", "stuck", "forged"]) {
      await open("/history");
      await openStory(page, id);
      await examine(`the story of ${id}`);
    }

    await open("/routes");
    await card(page, "reviews").waitFor();
    await examine("the routes");
    await button(page, "Test routes").click();
    await dialog(page).getByLabel("deploys").check();
    await examine("the test event");
    await button(page, "Send").click();
    await shows(dialog(page), "queued");
    await examine("the test event's answer");
    await button(page, "Close").click();

    await guard.command("deliveries", "stop", "triage", "slow");
    await guard.reaches("slow", "stopped");
    await guard.stop();
    await shows(page.getByRole("alert"), "not running");
    await examine("the outage's banner");
    await open("/");
    await shows(heading(page), "not running");
    await examine("the outage");
  },
  { deploys: 'events = ["release"]', more: '[runs]\nbudget = ["1 usd/day", "100 runs/day"]' },
);

consoleTest("an event is found and retried with the keyboard alone", async ({ guard, page, open }) => {
  async function tabTo(target) {
    await target.waitFor();
    for (let presses = 0; presses < 40; presses++) {
      await page.keyboard.press("Tab");
      if (await target.evaluate((it) => it.matches(":focus-visible"))) return;
    }
    assert.fail(`Tab does not reach ${target}`);
  }
  async function press(target) {
    await tabTo(target);
    await page.keyboard.press("Enter");
  }

  await guard.parked("reviews", "stuck");
  await open("/");
  await press(link(page, "History"));
  await hasFocus(heading(page));
  await rows(page).first().waitFor();
  await page.keyboard.type("/parked");
  await hasCount(rows(page), 1);

  await tabTo(rows(page).getByRole("checkbox"));
  await page.keyboard.press("Space");
  await shows(card(page, "Selection"), "1 selected");
  await press(rows(page).getByRole("link"));
  await card(page, "Timeline").waitFor();

  await press(button(page, "Retry"));
  await shows(dialog(page), "Retry 1 event?");
  await page.keyboard.press("Escape");
  await hasFocus(button(page.getByRole("main"), "Retry"));
  await page.keyboard.press("Enter");
  await press(button(dialog(page), "Retry"));
  await guard.reaches("stuck", "succeeded");
});

consoleTest("the theme follows the system until another is chosen", async ({ page, open }) => {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  await open("/");
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  await eventually(async () => assert.notEqual(await background(), light));

  await button(page, "Switch to the light theme").click();
  await page.reload();
  await button(page, "Switch to the dark theme").waitFor();
  assert.equal(await background(), light);
});
