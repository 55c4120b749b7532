"""An OpenAI-compatible model that counts agent runs, and does as each prompt says.

  GET /runs       JSON array: the user prompt of every agent run, in order of arrival.
                  Hermes appends a note to the first prompt of a home: match by substring.
  GET /egress     JSON array: outside addresses Hermes asked for (all refused).
  POST /outage    The body is an HTTP status for every agent call to fail with, or 0 for none.

Markers in a prompt script the reply:
  [[tools:N]]     first call the todo tool N times.
  [[sh:COMMAND]]  first call the terminal tool.
  [[delegate]]    first hand a task to a subagent, which calls the todo tool.
  [[call:NAME ARGUMENTS]]  first call that tool, with a JSON object.
  [[system]]      answer with the system prompt, as a JSON string.
  [[slow:N]]      wait N seconds before answering.
  [[drip:N]]      when streaming, send one token a second for N seconds.
  [[http:N]]      fail with this status instead of answering. [[fail]] is [[http:400]].
  [[flaky:N]]     fail with 500 in the first N runs of this prompt.
  [[say:TEXT]]    answer with TEXT, which may be empty.
  [[aside:TEXT]]  write TEXT along with each tool call.
  [[length]]      stop at the output limit.
"""

from __future__ import annotations

import contextlib
import json
import re
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

LOOPBACK = "127.0.0.1"
MODEL = "scripted"
REPLY = "scripted reply"
# So each reply is 1,000 tokens, and costs a cent.
USAGE = {"prompt_tokens": 900, "completion_tokens": 100, "total_tokens": 1000}
PRICES = {"prompt": "0.00001", "completion": "0.00001"}

Json = dict[str, Any]


def marker(name: str, prompt: str) -> str | None:
    found = re.search(rf"\[\[{name}(?::(.*?))?\]\]", prompt)
    return (found[1] or "") if found else None


def number(name: str, prompt: str) -> int:
    return int(marker(name, prompt) or 0)


def user_prompts(request: Json) -> list[str]:
    contents = [m.get("content") or "" for m in request["messages"] if m["role"] == "user"]
    return [c if isinstance(c, str) else "".join(p.get("text", "") for p in c) for c in contents]


def tool_call(prompt: str, calls_so_far: int) -> Json | None:
    arguments: Json
    if calls_so_far < number("tools", prompt):
        todo = {"id": str(calls_so_far), "content": "Look into it", "status": "pending"}
        name, arguments = "todo", {"todos": [todo]}
    elif calls_so_far == 0 and (command := marker("sh", prompt)):
        name, arguments = "terminal", {"command": command}
    elif calls_so_far == 0 and marker("delegate", prompt) is not None:
        name, arguments = "delegate_task", {"goal": "A subagent's task [[tools:1]]"}
    elif calls_so_far == 0 and (call := marker("call", prompt)):
        name, _, text = call.partition(" ")
        arguments = json.loads(text)
    else:
        return None
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"index": 0, "id": f"call-{calls_so_far}", "type": "function", "function": function}


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port: int, has_prices: bool) -> None:
        super().__init__((LOOPBACK, port), ModelHandler)
        self.url = f"http://{LOOPBACK}:{self.server_port}"
        self.listing: Json = {"id": MODEL, "object": "model"}
        if has_prices:
            self.listing["pricing"] = PRICES
        self.runs: list[str] = []
        self.egress: list[str] = []
        self.outage = 0

    def failure(self, prompt: str) -> int:
        """The status to fail with, or 0."""
        if marker("fail", prompt) is not None:
            return 400
        start = prompt.partition("[[flaky")[0]
        if sum(run.startswith(start) for run in self.runs) <= number("flaky", prompt):
            return 500
        return number("http", prompt)


class ModelHandler(BaseHTTPRequestHandler):
    """The model, and an HTTP proxy that refuses every request."""

    server: ModelServer

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def handle(self) -> None:
        # Hermes hangs up on the model when it interrupts a run.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_CONNECT(self) -> None:
        self.refuse()

    def do_GET(self) -> None:
        pages = {
            "/runs": self.server.runs,
            "/egress": self.server.egress,
            "/v1/models": {"object": "list", "data": [self.server.listing]},
        }
        if self.path in pages:
            self.send_json(200, pages[self.path])
        else:
            self.refuse()

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/outage":
            self.server.outage = int(body)
            self.send_json(200, {})
        elif self.path != "/v1/chat/completions":
            self.refuse()
        # Only an agent offers tools; titles, summaries and the like never do.
        elif (request := json.loads(body)).get("tools"):
            self.answer_agent(request)
        else:
            self.reply(request, {"content": REPLY}, "stop")

    def answer_agent(self, request: Json) -> None:
        prompts = user_prompts(request)
        calls_so_far = sum(message["role"] == "tool" for message in request["messages"])
        if calls_so_far == 0:
            self.server.runs.append(prompts[-1])
        # Hermes follows a reply that is empty or cut off with a prompt of its own.
        is_continued = marker("length", prompts[0]) is not None or marker("say", prompts[0]) == ""
        prompt = prompts[0 if is_continued else -1]
        call = tool_call(prompt, calls_so_far)
        time.sleep(0 if call else number("slow", prompt))
        if status := self.server.outage or (0 if call else self.server.failure(prompt)):
            self.send_json(status, {"error": {"message": "scripted failure"}})
        elif call:
            self.reply(
                request, {"content": marker("aside", prompt), "tool_calls": [call]}, "tool_calls"
            )
        else:
            said = marker("say", prompt)
            if marker("system", prompt) is not None:
                said = json.dumps(request["messages"][0]["content"])
            finish = "stop" if marker("length", prompt) is None else "length"
            message = {"content": REPLY if said is None else said}
            self.reply(request, message, finish, number("drip", prompt))

    def reply(self, request: Json, message: Json, finish: str, drip_seconds: int = 0) -> None:
        message = {"role": "assistant", **message}
        if not request.get("stream"):
            self.send_json(200, completion("chat.completion", finish, message=message))
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for tick in range(drip_seconds):
            self.send_chunk({"content": f"{tick} "}, None)
            time.sleep(1)
        self.send_chunk(message, None)
        self.send_chunk({}, finish)
        self.wfile.write(b"data: [DONE]\n\n")

    def refuse(self) -> None:
        # A target that is not a path is a proxy request.
        if not self.path.startswith("/"):
            self.server.egress.append(self.path)
        self.send_json(404, {"error": {"message": "not found"}})

    def send_json(self, status: int, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def send_chunk(self, delta: Json, finish_reason: str | None) -> None:
        chunk = completion("chat.completion.chunk", finish_reason, delta=delta)
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())


def completion(kind: str, finish_reason: str | None, **choice: Json) -> Json:
    return {
        "id": "chatcmpl-scripted",
        "object": kind,
        "created": int(time.time()),
        "model": MODEL,
        "choices": [{"index": 0, "finish_reason": finish_reason, **choice}],
        "usage": USAGE,
    }
