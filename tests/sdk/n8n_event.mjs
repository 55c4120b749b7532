// Follows the sending workflow's nodes as n8n would, as far as its first request.
// Prints that as {"path", "headers", "body"}. scripts/test-n8n runs the whole of it in the real n8n.
// Usage: HMAC_SECRET=TEXT node n8n_event.mjs WORKFLOW
import { createHmac } from "node:crypto";
import { readFileSync } from "node:fs";

const { nodes, connections } = JSON.parse(readFileSync(process.argv[2], "utf8"));
let item = {};

const run = (code) => new Function("$json", code)(item);
const fill = (text) => text.replace(/^=/, "").replace(/{{(.*?)}}/g, (_, code) => run(`return ${code}`));

// Each returns the item that it passes on.
const kinds = {
  manualTrigger: () => item,
  splitInBatches: () => item,
  code: ({ jsCode }) => [run(jsCode)].flat()[0].json,
  set: ({ assignments: { assignments }, includeOtherFields }) => ({
    ...(includeOtherFields ? item : {}),
    ...Object.fromEntries(assignments.map(({ name, value }) => [name, fill(value)])),
  }),
  crypto: ({ type, value, encoding, dataPropertyName }) => ({
    ...item,
    [dataPropertyName]: createHmac(type, process.env.HMAC_SECRET).update(fill(value)).digest(encoding),
  }),
  httpRequest: ({ url, headerParameters: { parameters }, rawContentType, body }) => ({
    path: new URL(url).pathname,
    headers: [["Content-Type", rawContentType], ...parameters.map(({ name, value }) => [name, fill(value)])],
    body: fill(body),
  }),
};

for (let node = nodes[0]; ; ) {
  const kind = node.type.replace("n8n-nodes-base.", "");
  item = kinds[kind](node.parameters);
  if (kind === "httpRequest") break;
  // A loop's first output is for when it is done.
  const [next] = connections[node.name].main[kind === "splitInBatches" ? 1 : 0];
  node = nodes.find(({ name }) => name === next.node);
}
console.log(JSON.stringify(item));
