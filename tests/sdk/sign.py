"""Print the headers that a sender's official SDK gives a body, as a JSON object.

Usage: sign.py SENDER SECRET BODY [URL]
"""

import json
import sys
from datetime import UTC, datetime
from urllib.parse import parse_qsl


def sign(sender: str, secret: str, body: str, url: str = "") -> dict[str, str]:
    now = datetime.now(UTC)
    timestamp = str(int(now.timestamp()))
    # Each SDK is slow to import, so only the one in use is.
    match sender:
        case "stripe":
            from stripe import WebhookSignature

            return {"Stripe-Signature": WebhookSignature.generate_signature_header(body, secret)}
        case "slack":
            from slack_sdk.signature import SignatureVerifier

            signature = SignatureVerifier(secret).generate_signature(timestamp=timestamp, body=body)
            return {"X-Slack-Request-Timestamp": timestamp, "X-Slack-Signature": signature or ""}
        case "standard-webhooks":
            from standardwebhooks.webhooks import Webhook

            return {
                "webhook-id": "msg_sdk",
                "webhook-timestamp": timestamp,
                "webhook-signature": Webhook(secret).sign("msg_sdk", now, body),
            }
        case "twilio":
            from twilio.request_validator import RequestValidator

            # For JSON, Twilio signs only the URL, which then holds the body's hash.
            form = {} if "bodySHA256=" in url else dict(parse_qsl(body, keep_blank_values=True))
            return {"X-Twilio-Signature": RequestValidator(secret).compute_signature(url, form)}
        case "twilio-shared-key":
            from twilio.request_validator import RequestValidator

            form = dict(parse_qsl(body, keep_blank_values=True))
            signature = RequestValidator(secret).compute_signature(url, form, "HMAC_SHA256")
            return {
                "X-Twilio-Signature": signature,
                "X-Twilio-Webhooks-Signature-Settings": "key=shared,algorithm=HMAC_SHA256",
            }
        case _:
            sys.exit(f"no SDK for {sender}")


if __name__ == "__main__":
    print(json.dumps(sign(*sys.argv[1:])))
