"""Print whether ElevenLabs's SDK accepts a request.

Usage: accepts.py SENDER SECRET BODY HEADERS_JSON
"""

import json
import sys

from elevenlabs import BadRequestError, ElevenLabs


def accepts(_sender: str, secret: str, body: str, headers: str) -> bool:
    signature = dict(json.loads(headers))["ElevenLabs-Signature"]
    try:
        ElevenLabs(api_key="unused").webhooks.construct_event(body, signature, secret)
    except BadRequestError:
        return False
    return True


if __name__ == "__main__":
    print(json.dumps(accepts(*sys.argv[1:])))
