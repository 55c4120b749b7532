import assert from "node:assert/strict";
import { assertFits, button, card, dialog, hasCount, openStory, PHONE, rows, shows } from "./support/page.js";
import { consoleTest } from "./support/rig.js";

// All that they name is on the console's own origin, so even a page that ran them would reach nothing else.
const IMAGE = "<img/src=/planted/onerror=alert(1)>";
const MARKUP = `${IMAGE}<script>alert(2)</script><a href="/planted">click</a> [link](/planted)`;
const UNSEEN = "gnp.\u202Eexe\u200B\u{E0041}";
const SPELT_OUT = "gnp.⟨U+202E⟩exe⟨U+200B⟩⟨U+E0041⟩";

/** Nothing that a stranger wrote has become an element, is left unseen, or widens the page. */
async function assertInert(page) {
  await hasCount(page.locator('body script, main img, dialog img, a:not([href^="#/"])'), 0);
  assert.doesNotMatch(await page.locator("body").textContent(), /[\u202E\u200B\u{E0041}]/u);
  const wide = page.viewportSize();
  for (const size of [PHONE, wide]) {
    await page.setViewportSize(size);
    await assertFits(page, page.url());
  }
}

consoleTest("an authentic event's ID, payload and answer stay text", async ({ guard, page, open }) => {
  const id = `${IMAGE}${"i".repeat(80)}`;
  const answer = `${MARKUP} ${UNSEEN} ${"W".repeat(3000)}`;
  const body = JSON.stringify({ text: `[[say:${answer}]]`, [MARKUP]: "W".repeat(20_000) });
  assert.equal((await guard.send("reviews", id, { body, type: IMAGE })).status, 200);
  await open("/history");
  await shows(rows(page, "succeeded"), IMAGE);
  await assertInert(page);

  await openStory(page, "succeeded");
  await shows(card(page, "Agent run"), MARKUP, SPELT_OUT);
  await shows(card(page, "Payload"), "<script>alert(2)</script>", SPELT_OUT);
  await assertInert(page);

  await button(page, "Forget").click();
  await shows(dialog(page), IMAGE);
  await assertInert(page);
});

consoleTest(
  "a stranger's path is masked, and its headers and body stay text",
  async ({ guard, page, open }) => {
    const body = `${MARKUP}\u001B[2J${UNSEEN}`;
    const headers = { "User-Agent": `${MARKUP}${"h".repeat(500)}` };
    await guard.send("reviews", IMAGE, { secret: "a guess", body, headers });
    // The guard masks each part of a path that is not a plain word.
    await fetch(`${guard.origin}/hooks/${encodeURIComponent(MARKUP)}`, { method: "POST" });

    await open("/history");
    await shows(rows(page, "unknown route"), "/hooks/•••");
    await assertInert(page);
    await openStory(page, "unknown route");
    await assertInert(page);

    await page.goBack();
    await openStory(page, "bad signature");
    await shows(card(page, "Payload"), MARKUP, `⟨U+001B⟩[2J${SPELT_OUT}`, "not authentic");
    await shows(card(page, "Headers"), MARKUP);
    await assertInert(page);
  },
);

consoleTest("a crafted link to the console stays text", async ({ page, open }) => {
  const text = `${MARKUP}${UNSEEN}${"W".repeat(500)}`;
  const query = new URLSearchParams({ search: text, route: text, outcome: text, since: text });
  await open(`/history?${query}`);
  await shows(page.getByRole("combobox", { name: "Route" }), MARKUP);
  await assertInert(page);

  await open(`/history?before=${encodeURIComponent(text)}`);
  await shows(page.getByRole("alert"), "<img");
  await assertInert(page);
});

consoleTest(
  "a payload of many pieces, or of unseen characters, still shows",
  async ({ guard, page, open }) => {
    const bodies = { pieces: { list: Array(100_000).fill(0) }, unseen: { text: "\u202E".repeat(200_000) } };
    await guard.command("pause");
    for (const [id, body] of Object.entries(bodies)) {
      assert.equal((await guard.send("reviews", id, { body: JSON.stringify(body) })).status, 200);
      await open("/history");
      await openStory(page, id);
      await shows(card(page, "Payload"), "KiB");
      await assertInert(page);
    }
  },
);

consoleTest(
  "a sender's backticks do not pass for the guard's own commands",
  async ({ guard, page, open }) => {
    await guard.send("deploys", "ticked", { type: "a`rm x`b" });
    await open("/history");
    await shows(rows(page, "filtered"), 'its type is "a`rm x`b"');
    await openStory(page, "filtered");
    for (const name of ["Diagnosis", "Timeline"]) await shows(card(page, name), 'its type is "a`rm x`b"');
  },
  { deploys: 'events = ["release"]' },
);
