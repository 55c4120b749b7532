import assert from "node:assert/strict";
import { agree, button, card, dialog, hasCount, link, shows } from "./support/page.js";
import { eventually } from "./support/processes.js";
import { consoleTest } from "./support/rig.js";

async function pausedRoutes(guard) {
  const { queues } = JSON.parse(await guard.command("status", "--json"));
  return queues.filter(({ paused }) => paused).map(({ route }) => route);
}

consoleTest("a route has the URL for its sender, and what to enter there", async ({ guard, page, open }) => {
  await open("/routes");
  await shows(
    card(page, "reviews"),
    `${guard.origin}/webhooks/reviews`,
    "github · queued",
    "application/json",
  );
  await shows(page.getByRole("main"), "listen.public_url");

  await guard.reload({ listen: 'tls = "off"\npublic_url = "https://hooks.example.com"' });
  await page.reload();
  await button(page, "Copy the URL of triage").click();
  await shows(page.locator(".toast"), "Copied");
  const copied = await page.evaluate(() => navigator.clipboard.readText());
  assert.equal(copied, "https://hooks.example.com/webhooks/triage");
  await hasCount(page.getByText("listen.public_url"), 0);

  await page.getByRole("searchbox").fill("dep");
  await hasCount(page.getByRole("region"), 1);
  await shows(page.getByRole("region"), "deploys");
});

consoleTest("queues are paused and resumed, one or all", async ({ guard, page, open }) => {
  await open("/routes");
  await button(card(page, "reviews"), "Pause").click();
  await agree(page, "Pause", "Pause 1 queue?", "still taken and stored");
  assert.deepEqual(await pausedRoutes(guard), ["reviews"]);
  const event = await guard.send("reviews", "held");
  await shows(card(page, "reviews"), "paused 1 waiting");
  assert.equal(await event.runs(), 0);

  await button(card(page, "reviews"), "Resume").click();
  await agree(page, "Resume", "Resume 1 queue?", "1 waiting");
  await guard.reaches("held", "succeeded");

  await hasCount(button(page, "Resume all"), 0);
  await button(page, "Pause all").click();
  await agree(page, "Pause", "Pause 2 queues?");
  assert.deepEqual(await pausedRoutes(guard), ["deploys", "reviews"]);
  await hasCount(button(page, "Pause all"), 0);
  await button(page, "Resume all").click();
  await agree(page, "Resume", "Resume 2 queues?");
  assert.deepEqual(await pausedRoutes(guard), []);
});

consoleTest("the parked events of all routes are retried together", async ({ guard, page, open }) => {
  await guard.parked("reviews", "p1");
  await guard.parked("deploys", "p2");
  await open("/routes");
  await button(card(page, "deploys"), "Retry parked").click();
  await shows(dialog(page), "Retry 1 parked event?", "p2");
  await button(page, "Cancel").click();

  await button(page, "Retry all parked").click();
  await agree(page, "Retry", "Retry 2 parked events?", "p1", "p2");
  for (const id of ["p1", "p2"]) await guard.reaches(id, "succeeded");
});

consoleTest(
  "a test event runs the agent, and can be followed to its answer",
  async ({ page, open }) => {
    await open("/routes");
    await button(card(page, "deploys"), "Send a test event").click();
    await shows(dialog(page), "really runs the agent");
    await page.getByLabel("Payload").fill('{"text": "[[say:The test came through.]]"}');
    await button(page, "Send").click();
    await shows(dialog(page), "deploys queued");

    await link(page, "Follow it").click();
    await shows(card(page, "Agent run"), "The test came through.");
    await shows(card(page, "Details"), "release");
  },
  { deploys: 'events = ["release"]' },
);

consoleTest("a test event goes to each chosen route", async ({ guard, hermes, page, open }) => {
  await open("/routes");
  await button(page, "Test routes").click();
  for (const route of ["reviews", "triage"]) await dialog(page).getByLabel(route).check();
  await page.getByLabel("Payload").fill('{"text": "A test of two routes"}');
  await button(page, "Send to 2 routes").click();
  await shows(dialog(page), "reviews queued", "triage accepted");

  await eventually(async () => assert.equal(await hermes.runsOf("A test of two routes"), 2));
  assert.deepEqual((await guard.deliveries()).map(({ route }) => route).sort(), ["reviews", "triage"]);
});

consoleTest("a removed route shows for as long as it has events", async ({ guard, page, open }) => {
  await guard.command("pause");
  await guard.send("deploys", "left-behind");
  await guard.reload({ hasDeploys: false });
  await open("/routes");
  await shows(card(page, "deploys"), "left the configuration", "1 waiting");

  await guard.command("deliveries", "forget", "deploys", "left-behind");
  await hasCount(card(page, "deploys"), 0);
});

consoleTest("the same test event can be sent twice", async ({ page, open }) => {
  await open("/routes");
  for (const _ of [1, 2]) {
    await button(card(page, "reviews"), "Send a test event").click();
    await button(page, "Send").click();
    await shows(dialog(page), "reviews queued");
    await button(page, "Close").click();
  }
});
