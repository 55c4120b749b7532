import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, test } from "node:test";
import { chromium } from "playwright-core";
import { Guard } from "./guard.js";
import { startHermes } from "./hermes.js";
import { DEADLINE_MS } from "./processes.js";

// The doctor finds fault with a secret that others can read.
process.umask(0o077);

const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
const hermes = await startHermes();
const browser = await chromium.launch({ executablePath });
after(() => Promise.all([browser.close(), hermes.stop()]));

/**
 * A test with a guard, a console and a browser profile of its own. It also fails if the page throws,
 * breaks its content policy, or asks anything of another origin.
 */
export function consoleTest(name, body, settings = {}) {
  test(name, async (t) => {
    const guard = new Guard(hermes, settings);
    const context = await browser.newContext({
      viewport: { width: 1280, height: 800 },
      // Not UTC, so that a mix-up of the two shows.
      timezoneId: "Asia/Kolkata",
      permissions: ["clipboard-read", "clipboard-write"],
    });
    t.after(() => context.close().then(() => guard.remove()));
    context.setDefaultTimeout(DEADLINE_MS);
    await guard.start();
    await guard.startConsole();

    const page = await context.newPage();
    const faults = watchForFaults(page, guard.link.origin);
    async function open(path) {
      if (page.url() === "about:blank") {
        await page.goto(guard.link.href);
        await page.waitForURL("**/#/");
      }
      await page.goto(`${guard.link.origin}/#${path}`);
    }

    await body({ guard, hermes, page, open });
    assert.deepEqual(faults, []);
  });
}

function watchForFaults(page, origin) {
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(`a script opened a dialog: ${dialog.message()}`));
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== origin) faults.push(`a request to ${request.url()}`);
  });
  page.on("console", (message) => {
    // Chromium logs each refused command too, and those are the page's to handle.
    const isOfCommand = message.location().url === `${origin}/api`;
    if (message.type() === "error" && !isOfCommand) faults.push(message.text());
  });
  return faults;
}
