"""Call the guard through the official OpenAI SDK, and print what came of each call as JSON.

Usage: call_openai.py GUARD_URL PROMPT, with the client's key in OPENAI_API_KEY.
"""

import json
import sys
from collections.abc import Callable

import openai
from openai.types.chat import ChatCompletionUserMessageParam

MODEL = "hermes-agent"


def refusal(call: Callable[[], object]) -> list[str | None]:
    try:
        call()
    except openai.APIStatusError as error:
        return [type(error).__name__, error.code]
    return []


def main(url: str, prompt: str) -> None:
    client = openai.OpenAI(base_url=f"{url}/v1")
    messages = [ChatCompletionUserMessageParam(role="user", content=prompt)]
    chat = client.chat.completions.create(model=MODEL, messages=messages)
    chunks = list(client.chat.completions.create(model=MODEL, messages=messages, stream=True))
    response = client.responses.create(model=MODEL, input=prompt)
    events = list(client.responses.create(model=MODEL, input=prompt, stream=True))
    streamed = next(event.response.id for event in events if event.type == "response.created")
    seen = {
        "models": [model.id for model in client.models.list()],
        "chat": chat.choices[0].message.content,
        "chat_stream": "".join(chunk.choices[0].delta.content or "" for chunk in chunks),
        "response": response.output_text,
        "response_stream": "".join(
            event.delta for event in events if event.type == "response.output_text.delta"
        ),
        "retrieved": client.responses.retrieve(streamed).output_text,
        "wrong_key": refusal(client.with_options(api_key="wrong").models.list),
        "unknown_id": refusal(lambda: client.responses.retrieve("resp_unknown")),
    }
    print(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
