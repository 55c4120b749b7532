import assert from "node:assert/strict";
import { SECRET } from "./support/guard.js";
import { agree, button, card, dialog, hasCount, openStory, rows, shows } from "./support/page.js";
import { eventually } from "./support/processes.js";
import { consoleTest } from "./support/rig.js";

consoleTest("a story has the timeline, the payload and the agent's answer", async ({ guard, page, open }) => {
  const body = '{"text":"[[tools:1]] [[say:Looks good.]]","number":12345678901234567890,"price":1.10}';
  await guard.finished("reviews", "pr-1", { body });
  await open("/history");
  await openStory(page, "pr-1", "queued");
  await page.reload();

  await shows(card(page, "Timeline"), /Request queued .* Attempt accepted .* Agent run succeeded/);
  await shows(card(page, "Agent run"), "Looks good.", "todo ×1", "Tokens 2,000", "Cost $0.02");
  await shows(card(page, "Details"), "pr-1", "pull_request", "127.0.0.1");
  const payload = page.getByRole("group", { name: "The payload" });
  assert.match(await payload.innerText(), /\n {2}"number": 12345678901234567890,\n {2}"price": 1\.10\n}$/);

  await button(page, "Raw").click();
  await eventually(async () => assert.equal(await payload.innerText(), body));
  await button(page, "Copy the payload").click();
  await shows(page.locator(".toast"), "Copied");
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), body);
});

consoleTest(
  "a wrong secret is diagnosed, and once it is mended a recheck saves the event",
  async ({ guard, page, open }) => {
    const headers = { Authorization: "Bearer a-credential-of-the-sender" };
    const event = await guard.send("reviews", "lost", { secret: `${SECRET} `, headers });
    assert.equal(event.status, 401);
    await open("/history");
    await openStory(page, "bad signature");
    await shows(card(page, "Diagnosis"), "does not match", "space");
    await shows(card(page, "Headers"), /authorization/i);
    assert.doesNotMatch(await page.content(), /a-credential-of-the-sender/);

    await button(page, "Recheck").click();
    await shows(dialog(page), "no refused request to deliver", "still not authentic");
    await button(page, "Close").click();

    await guard.reload({ secret: `${SECRET} ` });
    await button(page, "Recheck").click();
    await shows(dialog(page), "Deliver 1 refused request?");
    assert.equal(await event.runs(), 0);
    await agree(page, "Deliver", "lost");
    await open("/history");
    await hasCount(rows(page, "lost", "succeeded"), 1);
    assert.equal(await event.runs(), 1);
  },
);

consoleTest(
  "a filtered event says by what, and can be retried once the rule is mended",
  async ({ guard, page, open }) => {
    const event = await guard.send("deploys", "d1", { type: "push" });
    await open("/history");
    await openStory(page, "filtered");
    await shows(card(page, "Diagnosis"), "filters dropped", "push");

    await guard.reload({ deploys: 'events = ["release", "push"]' });
    await button(page, "Retry").click();
    await agree(page, "Retry", "Retry 1 event?", "d1");
    await shows(card(page, "Agent run"), "scripted reply");
    assert.equal(await event.runs(), 1);
  },
  { deploys: 'events = ["release"]' },
);

consoleTest("an unknown path is shown as it was asked for", async ({ guard, page, open }) => {
  await fetch(`${guard.origin}/tunnel/webhooks/reviews`, { method: "POST" });
  await open("/history");
  await openStory(page, "unknown route");
  await shows(card(page, "Diagnosis"), "No route has this path");
  await shows(card(page, "Details"), "/tunnel/webhooks/reviews");
});
