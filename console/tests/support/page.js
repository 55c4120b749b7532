import assert from "node:assert/strict";
import axe from "axe-core";
import { eventually } from "./processes.js";

export const button = (scope, name) => scope.getByRole("button", { name, exact: true });
export const link = (scope, name) => scope.getByRole("link", { name, exact: true });
export const card = (page, name) => page.getByRole("region", { name, exact: true });
export const heading = (page) => page.getByRole("heading", { level: 1 });
export const dialog = (page) => page.getByRole("dialog");

/** The history's rows that have all of these texts. */
export function rows(page, ...texts) {
  const all = page.getByRole("table", { name: "History" }).locator("tbody tr");
  return texts.reduce((found, hasText) => found.filter({ hasText }), all);
}

export async function openStory(page, ...texts) {
  await rows(page, ...texts)
    .first()
    .getByRole("link")
    .click();
  await card(page, "Timeline").waitFor();
}

/** Waits until the element's text, with its white space collapsed, has each of these. */
export function shows(locator, ...expected) {
  return eventually(async () => {
    const text = (await locator.innerText()).replace(/\s+/g, " ");
    for (const part of expected) {
      if (part instanceof RegExp) assert.match(text, part);
      else assert(text.includes(part), `${JSON.stringify(part)} is not in ${JSON.stringify(text)}`);
    }
  });
}

export function hasCount(locator, count) {
  return eventually(async () => assert.equal(await locator.count(), count));
}

export function hasFocus(locator) {
  return eventually(async () => assert(await locator.evaluate((it) => it === document.activeElement)));
}

/** Checks what the dialog says will happen, and agrees to it. */
export async function agree(page, verb, ...expected) {
  await shows(dialog(page), ...expected);
  await button(dialog(page), verb).click();
  await dialog(page).waitFor({ state: "detached" });
}

export const PHONE = { width: 340, height: 700 };

export async function assertFits(page, what) {
  // Cards clip what is in them, so the page's own width does not tell of everything that sticks out.
  const tooWide = () =>
    [...document.querySelectorAll("html, .card, .sheet, .notice, dialog")]
      .filter((element) => element.scrollWidth > element.clientWidth)
      .map((element) => element.outerHTML.slice(0, 200));
  await eventually(async () => assert.deepEqual(await page.evaluate(tooWide), [], what));
}

export async function assertAccessible(page, what) {
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  const { violations } = await page.evaluate(() => window.axe.run({ resultTypes: ["violations"] }));
  const serious = violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html}: ${node.failureSummary}`));
  assert.deepEqual(serious, [], what);
}
