// Prints whether a sender's own SDK accepts a request: accepts.mjs SENDER KEY BODY HEADERS_JSON
import { EventEmitter } from "node:events";
import https from "node:https";

const [sender, key, body, headersJson] = process.argv.slice(2);
const headers = new Headers(JSON.parse(headersJson));

// Each SDK is slow to import, so only the one in use is.
const judges = {
  async notion() {
    const { verifyWebhookSignature } = await import("@notionhq/client");
    const signature = headers.get("X-Notion-Signature");
    return verifyWebhookSignature({ body, signature, verificationToken: key });
  },

  async sendgrid() {
    const { EventWebhook, EventWebhookHeader } = await import("@sendgrid/eventwebhook");
    const sdk = new EventWebhook();
    const [signature, timestamp] = [EventWebhookHeader.SIGNATURE(), EventWebhookHeader.TIMESTAMP()];
    return sdk.verifySignature(sdk.convertPublicKeyToECDSA(key), body, headers.get(signature), headers.get(timestamp));
  },

  async "google-pubsub"() {
    const client = new (await import("google-auth-library")).OAuth2Client();
    const { certificates, audience } = JSON.parse(key);
    const token = headers.get("Authorization").replace("Bearer ", "");
    const verified = client.verifySignedJwtWithCertsAsync(token, certificates, audience, client.issuers);
    return verified.then(
      () => true,
      () => false,
    );
  },

  async "aws-sns"() {
    // The certificate is handed over in place of being fetched.
    https.get = (_url, take) => {
      const response = Object.assign(new EventEmitter(), { statusCode: 200 });
      take(response);
      response.emit("data", key);
      response.emit("end");
      return response;
    };
    const { default: Validator } = await import("sns-validator");
    return new Promise((resolve) => new Validator().validate(body, (error) => resolve(!error)));
  },
};

console.log(await judges[sender]());
