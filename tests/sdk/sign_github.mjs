// Prints the headers that GitHub's own library gives BODY, as a JSON object.
// Usage: node sign_github.mjs SECRET BODY
import { sign } from "@octokit/webhooks-methods";

const [secret, body] = process.argv.slice(2);
console.log(JSON.stringify({ "X-Hub-Signature-256": await sign(secret, body) }));
