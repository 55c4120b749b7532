import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { button, hasCount, heading, rows, shows } from "./support/page.js";
import { consoleTest } from "./support/rig.js";

consoleTest("the token leaves the address, and lasts over a reload", async ({ guard, page }) => {
  await page.goto(guard.link.href);
  await shows(page.getByRole("main"), "Traffic");
  assert.equal(page.url(), `${guard.link.origin}/#/`);
  await page.reload();
  await shows(page.getByRole("main"), "Traffic");
});

consoleTest("nothing shows without the token, and pasting it keeps the screen", async ({ guard, page }) => {
  await guard.send("reviews", "private-1");
  await page.goto(`${guard.link.origin}/#/history`);
  await shows(heading(page), "The console needs its token");

  await page.getByLabel("Link or token").fill("not the tokén ✓");
  await button(page, "Unlock").click();
  await shows(heading(page), "This token is not the console's");
  assert.doesNotMatch(await page.content(), /private-1|reviews/);

  await page.getByLabel("Link or token").fill(guard.link.href);
  await button(page, "Unlock").click();
  await hasCount(rows(page, "private-1", "queued"), 1);
});

consoleTest("another origin can neither command the console nor frame it", async ({ guard, page }) => {
  const site = createServer((_, response) => {
    response.setHeader("Content-Type", "text/html");
    response.end(`<iframe src="${guard.link}"></iframe>`);
  });
  await once(site.listen(0, "127.0.0.1").unref(), "listening");
  const other = await page.context().newPage();
  await other.goto(`http://127.0.0.1:${site.address().port}/`);

  const token = guard.link.hash.replace("#token=", "");
  const attempts = await other.evaluate(
    async ([url, token]) => {
      const body = JSON.stringify({ Store: { Pause: { route: null, paused: true } } });
      const post = (options) =>
        fetch(url, { method: "POST", body, ...options }).then(
          (response) => response.type,
          () => "blocked",
        );
      return [await post({ headers: { Authorization: `Bearer ${token}` } }), await post({ mode: "no-cors" })];
    },
    [`${guard.link.origin}/api`, token],
  );

  assert.equal(attempts[0], "blocked");
  assert.match(attempts[1], /^(opaque|blocked)$/);
  const { queues } = JSON.parse(await guard.command("status", "--json"));
  assert.deepEqual(
    queues.map(({ paused }) => paused),
    [false, false],
  );
  assert.equal(other.frames()[1].url(), "chrome-error://chromewebdata/");
});
