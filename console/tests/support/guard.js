import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { createHmac, randomUUID } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { BINARY, eventually, firstLine, stop } from "./processes.js";

export const SECRET = "the-secret-that-the-sender-signs-with";

/** Scripts a first run that fails after using a tool, and so is parked. A retry succeeds. */
const FAILS_ONCE = "[[tools:1]] [[flaky:1]]";

/** A guard and its console. `reviews` and `deploys` are queued, and `triage` is direct. */
export class Guard {
  folder = mkdtempSync(join(tmpdir(), "guard-console-"));
  config = join(this.folder, "guard.toml");

  constructor(hermes, settings) {
    this.hermes = hermes;
    this.configure(settings);
  }

  /** `listen` and `deploys` are lines for those tables, and `more` is more tables. */
  configure(settings) {
    const { secret = SECRET, webhook = this.hermes.webhook } = settings;
    const { listen = 'tls = "off"', deploys = "", hasDeploys = true, more = "" } = settings;
    const write = (name, text) => writeFileSync(join(this.folder, name), text);
    write("secret", secret);
    write("hermes-secret", this.hermes.secret);
    write(
      "guard.toml",
      `admin.address = "127.0.0.1:0"

      [listen]
      address = "127.0.0.1:0"
      ${listen}

      [hermes]
      webhook_url = "${webhook}"
      api_url = "${this.hermes.api}"
      home = "${this.hermes.home}"
      startup_wait = "1s"

      [defaults]
      scheme = "github"
      secret = { file = "secret" }
      hermes_secret = { file = "hermes-secret" }
      rate = "1000/min"

      [routes.reviews]
      delivery = "queued"

      ${hasDeploys ? `[routes.deploys]\ndelivery = "queued"\n${deploys}` : ""}

      [routes.triage]

      ${more}`,
    );
  }

  async start() {
    this.process = spawn(BINARY, ["--config", this.config, "run"], { stdio: ["ignore", "ignore", "pipe"] });
    let log = "";
    this.process.stderr.on("data", (text) => {
      log += text;
    });
    await eventually(() => assert.match(log, /\bready\b/));
    this.origin = `http://${log.match(/(?<!admin )listening address=(\S+)/)[1]}`;
  }

  async startConsole(address = "127.0.0.1:0") {
    const options = ["--address", address, "--config", this.config];
    this.console = spawn(BINARY, ["console", ...options], { stdio: ["ignore", "pipe", "ignore"] });
    this.link = new URL(await firstLine(this.console));
  }

  stop = () => stop(this.process);
  stopConsole = () => stop(this.console);

  async remove() {
    await Promise.all([this.process, this.console].filter(Boolean).map(stop));
    rmSync(this.folder, { recursive: true });
  }

  async command(...words) {
    return (await promisify(execFile)(BINARY, ["--config", this.config, ...words])).stdout;
  }

  async reload(settings) {
    this.configure(settings);
    await this.command("reload");
  }

  /** Sends an event as GitHub would. Its `text` is unique, by which Hermes's runs of it are counted. */
  async send(route, id, { script = "", type = "pull_request", secret = SECRET, body, headers } = {}) {
    const text = `<${randomUUID()}>`;
    body ??= JSON.stringify({ text: `${text} ${script}` });
    const response = await fetch(`${this.origin}/webhooks/${route}`, {
      method: "POST",
      headers: {
        "Content-Type": "application/json",
        "X-GitHub-Delivery": id,
        "X-GitHub-Event": type,
        "X-Hub-Signature-256": `sha256=${createHmac("sha256", secret).update(body).digest("hex")}`,
        ...headers,
      },
      body,
    });
    await response.arrayBuffer();
    return { status: response.status, runs: () => this.hermes.runsOf(text) };
  }

  async deliveries() {
    return JSON.parse(await this.command("deliveries", "list", "--json"));
  }

  /** Waits until the delivery, or its run, is in this state. */
  reaches(id, state) {
    return eventually(async () => {
      const delivery = (await this.deliveries()).find((delivery) => delivery.id === id);
      assert([delivery?.state, delivery?.run?.state].includes(state), `${id} is ${JSON.stringify(delivery)}`);
    });
  }

  async finished(route, id, options) {
    const event = await this.send(route, id, options);
    await this.reaches(id, "succeeded");
    return event;
  }

  async parked(route, id) {
    const event = await this.send(route, id, { script: FAILS_ONCE });
    await this.reaches(id, "parked");
    return event;
  }

  async running(route, id) {
    const event = await this.send(route, id, { script: "[[slow:120]]" });
    await eventually(async () => assert.equal(await event.runs(), 1));
    return event;
  }
}
