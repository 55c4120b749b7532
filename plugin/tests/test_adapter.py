"""The adapter, on Hermes's own, at moments that a whole gateway reaches only by chance."""

from __future__ import annotations

import asyncio
import tempfile
import time
import unittest
from pathlib import Path
from typing import Any
from unittest import mock

from gateway.config import PlatformConfig
from gateway.platforms.webhook import WebhookAdapter
from hermes_guard import adapter, records, supervisor, tracker

CHAT = "webhook:r:1"


class AdapterTest(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self) -> None:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.tracker, store = tracker.Tracker(str), records.Records(folder / "runs.db")
        self.addCleanup(store.db.close)
        self.tracker.attach(store)
        self.tracker.begin(CHAT, "token")
        self.run_ = self.tracker.open[CHAT]
        self.run_.is_dispatched = True
        self.adapter = adapter.TrackingAdapter(PlatformConfig(enabled=True), self.tracker)
        self.adapter.supervisor.sessions[CHAT] = supervisor.Session(
            mock.Mock(), {"deliver": "github_comment"}
        )
        self.posted: list[str] = []
        self.enterContext(mock.patch.object(WebhookAdapter, "_deliver_github_comment", self.post))

    async def post(self, content: str, _: Any) -> Any:
        self.posted.append(content)
        return mock.Mock(success=True)

    async def test_a_notice_between_the_turns_end_and_its_answer_is_held_back(self) -> None:
        await self.adapter.on_processing_start(mock.Mock(source=mock.Mock(chat_id=CHAT)))
        self.run_.turn_end, self.run_.has_spoken = "completed", True
        await asyncio.create_task(self.adapter.send(CHAT, "Gateway shutting down"))
        self.assertEqual(self.run_.target, "none")
        # Hermes has no target for this chat, as when a run has lasted over an hour.
        await self.adapter.send(CHAT, "The answer")
        self.assertEqual((self.posted, self.run_.target), (["The answer"], "sent"))

    async def test_a_footer_does_not_take_the_place_of_an_answer_that_was_only_streamed(
        self,
    ) -> None:
        await self.adapter.on_processing_start(mock.Mock(source=mock.Mock(chat_id=CHAT)))
        await asyncio.create_task(self.adapter.send(CHAT, "The answer"))
        self.run_.turn_end, self.run_.has_spoken = "completed", True
        self.run_.set_answer("The answer")
        await self.adapter.send(CHAT, "A footer")
        self.assertEqual(self.posted, ["The answer", "A footer"])

    async def test_a_stopped_run_that_waits_for_a_thread_is_told_once_it_has_one(self) -> None:
        self.run_.stop_asked_at = time.time() - 2 * supervisor.STOP_TIMEOUT_S
        self.adapter.supervisor.enforce_deadlines()
        self.assertIsNone(self.run_.verdict)
        self.run_.turn = "turn"
        with mock.patch.object(WebhookAdapter, "handle_message") as handle_message:
            self.adapter.supervisor.enforce_deadlines()
            await asyncio.gather(*self.adapter._background_tasks)
        self.assertEqual(handle_message.call_args.args[0].text, "/stop")
