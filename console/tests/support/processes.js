import assert from "node:assert/strict";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

export const DEADLINE_MS = 30_000;
export const BINARY = process.env.HERMES_GUARD;
assert(BINARY, "HERMES_GUARD must name the binary; scripts/test-browser builds it and sets that");

export async function firstLine(child) {
  for await (const line of createInterface(child.stdout)) return line;
  assert.fail(`${child.spawnargs.join(" ")} ended without a word`);
}

export async function stop(child) {
  if (child.exitCode !== null || child.signalCode !== null) return;
  child.kill();
  await once(child, "exit");
}

/** Calls `check` until it stops throwing, and returns what it returns. */
export async function eventually(check) {
  const deadline = Date.now() + DEADLINE_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(100);
    }
  }
}
