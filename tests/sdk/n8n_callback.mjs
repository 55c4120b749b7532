// Follows the callback workflow's nodes as n8n would, for the request {"headers", "body"} on stdin.
// Prints {"status", "reached", "item"}: the answer, the last node that ran, and the item there.
// Usage: HMAC_SECRET=TEXT node n8n_callback.mjs WORKFLOW
import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { readFileSync } from "node:fs";
import { json } from "node:stream/consumers";

const { nodes, connections } = JSON.parse(readFileSync(process.argv[2], "utf8"));
const request = await json(process.stdin);
const AsyncFunction = (async () => {}).constructor;
let item;
let status = null;

const bytes = (name) => Buffer.from(item.binary[name].data, "base64");
const evaluate = (expression) => new Function("$json", `return ${expression.match(/^={{(.*)}}$/)[1]}`)(item.json);

function branch({ conditions: { conditions } }) {
  const holds = ({ leftValue, operator, rightValue }) =>
    evaluate(leftValue) === { true: true, equals: rightValue }[operator.operation];
  return conditions.every(holds) ? 0 : 1;
}

// Each returns the output that the item leaves by, if that is not the first.
const kinds = {
  webhook({ httpMethod, responseMode, options }) {
    assert.deepEqual([httpMethod, responseMode, options.rawBody], ["POST", "responseNode", true]);
    const data = { data: Buffer.from(request.body).toString("base64") };
    item = { json: { headers: request.headers }, binary: { data } };
  },
  async code({ jsCode }) {
    const helpers = { getBinaryDataBuffer: async (_, name) => bytes(name) };
    [item] = await new AsyncFunction("$input", jsCode).call({ helpers }, { first: () => item });
  },
  crypto({ action, type, binaryData, binaryPropertyName, dataPropertyName, encoding }) {
    assert.deepEqual([action, binaryData], ["hmac", true]);
    // n8n passes the item on by the first output, not the error output, if a node fails as a whole.
    if (!process.env.HMAC_SECRET) return;
    const digest = createHmac(type, process.env.HMAC_SECRET).update(bytes(binaryPropertyName)).digest(encoding);
    item = { json: { ...item.json, [dataPropertyName]: digest } };
  },
  respondToWebhook({ options }) {
    status ??= options.responseCode;
  },
  if: branch,
  filter: branch,
  noOp() {},
};

async function run({ type, parameters, onError }) {
  try {
    return await kinds[type.replace("n8n-nodes-base.", "")](parameters);
  } catch (error) {
    if (onError !== "continueErrorOutput") throw error;
    item = { json: { error: error.message } };
    return 1;
  }
}

let reached;
for (let node = nodes[0]; node; ) {
  reached = node.name;
  const output = (await run(node)) ?? 0;
  node = nodes.find(({ name }) => name === connections[reached]?.main[output]?.[0].node);
}
console.log(JSON.stringify({ status, reached, item: item.json }));
