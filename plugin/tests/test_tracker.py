"""The plugin's bounds and faults, which a real Hermes cannot be made to show."""

from __future__ import annotations

import json
import logging
import tempfile
import unittest
from pathlib import Path
from typing import Any
from unittest import mock

from hermes_guard import compatibility, protocol, records, run, tracker
from hermes_guard.registration import visible_text


class TrackerTest(unittest.TestCase):
    def setUp(self) -> None:
        logging.disable(logging.ERROR)
        self.path = Path(self.enterContext(tempfile.TemporaryDirectory())) / "runs.db"
        self.restart()

    def restart(self) -> None:
        """As after a crash."""
        self.tracker, self.records = tracker.Tracker(visible_text), records.Records(self.path)
        self.addCleanup(self.records.db.close)
        self.tracker.attach(self.records)

    def fire(self, hook: str, chat: str = "a", **arguments: Any) -> tracker.Directive:
        arguments = {"turn_id": "turn", "session_id": "session", "model": "m", **arguments}
        return self.tracker.handle(self.tracker.handlers()[hook], chat, arguments)

    def start(self, chat: str = "a") -> run.Run:
        self.tracker.begin(chat, f"token-{chat}")
        self.fire("pre_llm_call", chat)
        self.fire("pre_api_request", chat)
        return self.tracker.open[chat]

    def finish(self, answer: str = "an answer") -> None:
        self.reply(answer)
        self.close_turn(answer)

    def reply(self, content: str, tool_calls: int = 0) -> None:
        message = mock.Mock(content=content)
        self.fire(
            "post_api_request", assistant_message=message, assistant_tool_call_count=tool_calls
        )

    def close_turn(self, answer: str) -> None:
        self.fire("post_llm_call", assistant_response=answer)
        self.fire("on_session_end", completed=True, interrupted=False)

    def report(self, chat: str = "a") -> dict[str, Any]:
        found = self.tracker.by_token(f"token-{chat}")
        assert found and found.verdict
        return protocol.report(found, found.verdict)

    def test_a_crash_after_the_answer_is_judged_by_what_a_retry_would_repeat(self) -> None:
        cases: list[tuple[bool, run.Target, tuple[str, str]]] = [
            (False, "none", ("interrupted", "none")),
            (True, "none", ("succeeded", "failed")),
            (False, "unknown", ("succeeded", "unknown")),
        ]
        for has_tool, target, expected in cases:
            self.start().target = target
            if has_tool:
                self.fire("pre_tool_call", tool_name="terminal")
            self.finish()
            self.restart()
            self.assertEqual((self.report()["state"], self.report()["target"]), expected)

    def test_only_the_models_own_words_are_an_answer(self) -> None:
        cases = [
            ([("Fine.", 1), ("", 0)], "Fine.", "succeeded"),
            ([("<think>Hm</think>Fine.", 0)], "Reworded by a plugin", "succeeded"),
            ([("Let me look.", 1), ("", 0)], "The model gave no reply", "failed"),
            ([("Let me look.", 1)], "Halted by a guardrail", "failed"),
            ([("<tool_call>{}</tool_call>", 0)], "The model gave no reply", "failed"),
            ([("<think>Hm", 0)], "The model gave no reply", "failed"),
        ]
        for replies, result, expected in cases:
            started = self.start()
            for content, tool_calls in replies:
                self.reply(content, tool_calls)
            self.close_turn(result)
            self.tracker.end(started, None)
            self.assertEqual(self.report()["state"], expected, result)

    def test_after_a_hook_fails_nothing_is_held_back_or_called_safe_to_repeat(self) -> None:
        for is_killed, expected in [(False, "untracked"), (True, "interrupted")]:
            started = self.start()
            with self.assertRaises(KeyError):
                self.fire("post_api_request", renamed_argument=1)
            self.assertTrue(started.may_post())
            self.restart() if is_killed else self.tracker.end(started, None)
            self.assertEqual((self.report()["state"], self.report()["tools"]), (expected, None))

    def test_a_thread_that_outlives_a_failed_run_can_start_no_tool(self) -> None:
        self.tracker.end(self.start(), "shutdown")
        self.assertEqual(self.fire("pre_tool_call", tool_name="terminal"), tracker.BLOCK)
        self.assertEqual(self.report()["tools"], {})
        self.assertIsNone(self.fire("pre_tool_call", "untracked", tool_name="terminal"))

    def test_a_tool_that_cannot_be_written_down_leaves_the_run_unsafe_to_repeat(self) -> None:
        self.start()
        self.records.db.execute("PRAGMA query_only = ON")
        self.assertIsNone(self.fire("pre_tool_call", tool_name="terminal"))
        with mock.patch.object(self.records, "note_gap", side_effect=OSError):
            self.assertEqual(self.fire("pre_tool_call", tool_name="terminal"), tracker.BLOCK)
        self.restart()
        self.assertIsNone(self.report()["tools"])

    def test_an_event_that_cannot_be_written_down_is_not_tracked(self) -> None:
        self.records.db.execute("PRAGMA query_only = ON")
        self.tracker.begin("a", "token-a")
        self.assertIsNone(self.tracker.by_chat("a"))

    def test_a_runtime_that_fires_no_hooks_is_untracked(self) -> None:
        self.tracker.begin("a", "token-a")
        self.fire("pre_llm_call")
        self.tracker.end(self.tracker.open["a"], None)
        self.assertEqual((self.report()["state"], self.report()["tools"]), ("untracked", None))

    def test_what_the_model_chooses_is_bounded_and_is_valid_text(self) -> None:
        started = self.start()
        for n in range(run.MAX_TOOL_NAMES + 5):
            self.fire("pre_tool_call", tool_name=f"{n}{'x' * 1000}")
        self.finish("\ud800" + "é" * run.MAX_ANSWER)
        self.tracker.end(started, None)
        report = json.loads(json.dumps(self.report(), ensure_ascii=False).encode())
        self.assertEqual((len(report["answer"]), report["answer_truncated"]), (100_000, True))
        self.assertEqual((len(report["tools"]), report["tools"]["(others)"]), (65, 5))

    def test_the_maps_and_the_table_are_bounded_and_keep_open_runs(self) -> None:
        self.enterContext(mock.patch.multiple(tracker, MAX_OPEN=2, MAX_ENDED=2, MAX_SUBAGENTS=2))
        self.enterContext(mock.patch.object(records, "MAX_ROWS", 3))
        self.start("open")
        for chat in "abcdef":
            ended = self.start(chat)
            self.fire("subagent_start", chat, child_session_id=chat)
            self.tracker.begin("one too many", "token")
            self.tracker.end(ended, None)
        kept = sorted(found.chat for found in self.records.select("1"))
        self.assertEqual(kept, ["d", "e", "f", "open"])
        self.assertEqual([*self.tracker.ended, *self.tracker.subagents], ["e", "f", "e", "f"])
        self.records.prune((ended.last_active_at or 0) + records.MAX_AGE_S + 1)
        self.assertEqual([found.chat for found in self.records.select("1")], ["open"])


class ProtocolTest(unittest.TestCase):
    def test_a_malformed_question_is_refused(self) -> None:
        fields = ['"runs": "a"', '"stop": [1]', '"wait": NaN', '"wait": "1"', '"protocol": 2']
        for body in [b"", b"[]", b"\xff", *(f'{{"protocol": 1, {f}}}'.encode() for f in fields)]:
            with self.subTest(body), self.assertRaises(ValueError):
                protocol.Question.parse(body)
        self.assertEqual(protocol.Question.parse(b'{"protocol": 1, "wait": 1e9}').wait_s, 5)


class CompatibilityTest(unittest.TestCase):
    def test_a_hermes_that_is_built_otherwise_is_not_recognised(self) -> None:
        from gateway.platforms.webhook import WebhookAdapter

        async def by_a_queue(self: Any, request: Any) -> None:
            self.admit_producer(self.build_source(request))

        compatibility.check_adapter(WebhookAdapter)
        changes = {"_handle_webhook": by_a_queue, "send": by_a_queue, "build_source": None}
        for name, method in changes.items():
            with self.subTest(name), self.assertRaises(compatibility.UnknownHermes):
                compatibility.check_adapter(type("Changed", (WebhookAdapter,), {name: method}))
        with self.assertRaises(compatibility.UnknownHermes):
            compatibility.check_hooks(["pre_tool_call"], ["post_tool_call"])

    def test_an_agent_that_runs_elsewhere_is_not_tracked(self) -> None:
        compatibility.check_runtime({"model": "m", "gateway": {"proxy_url": None}}, {})
        elsewhere: list[tuple[dict[str, Any], dict[str, str]]] = [
            ({"model": {"openai_runtime": " Codex_App_Server"}}, {}),
            ({"gateway": {"proxy_url": "http://127.0.0.1:1"}}, {}),
            ({}, {"GATEWAY_PROXY_URL": "http://127.0.0.1:1"}),
        ]
        for config, environment in elsewhere:
            with self.subTest(config), self.assertRaises(compatibility.UnknownHermes):
                compatibility.check_runtime(config, environment)
