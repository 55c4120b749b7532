import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { fileURLToPath } from "node:url";
import { BINARY, firstLine, stop } from "./processes.js";

const inProject = (path) => fileURLToPath(new URL(`../../../${path}`, import.meta.url));

/** The real Hermes with the plugin. An event's `text` is the prompt, and so scripts the model. */
export async function startHermes() {
  const secret = randomUUID();
  const route = { secret, prompt: "Task: {text}", deliver: "log" };
  const routes = JSON.stringify({ deploys: route, reviews: route, triage: route });
  const options = ["--routes", routes, "--api-key", randomUUID(), "--rate-limit", "10000"];
  const child = spawn(
    inProject(".venv/bin/python"),
    [inProject("scripts/real_hermes.py"), "--until-eof", "--plugin-from", BINARY, ...options],
    { stdio: ["pipe", "pipe", "inherit"] },
  );
  const { webhook, api, model, home } = JSON.parse(await firstLine(child));

  /** How often the agent has started on a prompt with this text in it. */
  async function runsOf(text) {
    const prompts = await (await fetch(`${model}/runs`)).json();
    return prompts.filter((prompt) => prompt.includes(text)).length;
  }

  return { webhook, api, home, secret, runsOf, stop: () => stop(child) };
}
