"""The workflows of conf/n8n in the real n8n. scripts/test-n8n runs these."""

from __future__ import annotations

import contextlib
import json
import time
import unittest
from typing import Any

from n8n import WORKFLOWS, eventually, request
from rig import ROUTES, Rig
from scripted_model import Json

rig: Rig


def setUpModule() -> None:
    global rig
    rig = Rig(unittest.enterModuleContext(contextlib.ExitStack()))
    rig.n8n.load("credentials", rig.credentials())


def tearDownModule() -> None:
    assert rig.ask_model("/egress") == [], "nothing may call another host"


def events(prefix: str, count: int) -> list[Json]:
    ids = [f"{prefix}{n}" for n in range(count)]
    return [{"id": id, "subject": f"<{id}> [[say:café {id}]]"} for id in ids]


def words(results: list[Json]) -> list[tuple[str, str]]:
    return [(result["id"], result["answer"]["status"]) for result in results]


def await_final_runs(route: str, ids: list[str]) -> None:
    def have_ended() -> bool:
        rows = rig.deliveries(route)
        return set(ids) <= {row["id"] for row in rows if row["run"] and row["run"]["final"]}

    eventually(f"the runs of {route} to end", have_ended)


class CommandLine(unittest.TestCase):
    def test_the_files_are_imported_as_they_are(self) -> None:
        files = list(WORKFLOWS.glob("*.json"))
        output = rig.n8n.cli("import:workflow", "--separate", f"--input={WORKFLOWS}")
        self.assertIn(f"Successfully imported {len(files)} workflows", output)
        listed = rig.n8n.cli("list:workflow")
        for file in files:
            self.assertIn("{id}|{name}".format(**json.loads(file.read_text())), listed)

    def test_the_example_event_runs_only_when_n8n_trusts_the_certificate(self) -> None:
        rig.n8n.load("workflow", [rig.sender("example", "direct").json])
        error = rig.n8n.execute("example")["error"]["message"]
        self.assertRegex(error, "Gave up on ticket-1042 .*SSL Issue")
        self.assertNotIn("ticket-1042", [row["id"] for row in rig.deliveries("direct")])

        result = rig.n8n.execute("example", NODE_EXTRA_CA_CERTS=rig.certificate)
        [item] = result["runData"]["Results"][0]["data"]["main"][0]
        self.assertEqual(words([item["json"]]), [("ticket-1042", "accepted")])
        await_final_runs("direct", ["ticket-1042"])
        self.assertEqual(rig.runs('The café printer says "no"'), 1)


class Published(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        senders, asker = [rig.sender(route, route) for route in ROUTES], rig.asker("ask")
        for sender in senders:
            sender.take_items_by_webhook("Example event")
        asker.take_items_by_webhook("Example question")
        workflows = [workflow.json for workflow in [*senders, asker, rig.receiver("done")]]
        rig.n8n.load("workflow", workflows)
        ids = [workflow["id"] for workflow in workflows]
        cls.enterClassContext(rig.n8n.serving(ids, NODE_EXTRA_CA_CERTS=rig.certificate))

    def send(self, workflow: str, items: list[Json], status: int = 200) -> Any:
        body = json.dumps({"items": items}).encode()
        answer = request(rig.n8n.address, f"/webhook/{workflow}", body)
        self.assertEqual(answer[0], status, rig.n8n.log.read_text()[-2000:])
        return json.loads(answer[1])

    def assert_one_run_each(self, ids: list[str]) -> None:
        self.assertEqual({id: rig.runs(f"<{id}>") for id in ids}, dict.fromkeys(ids, 1))

    def test_more_items_than_a_direct_routes_rate_takes_each_run_once(self) -> None:
        items = events("d", 35)
        ids = [item["id"] for item in items]
        self.assertEqual(words(self.send("direct", items)), [(id, "accepted") for id in ids])
        self.assertEqual(words(self.send("direct", items)), [(id, "duplicate") for id in ids])
        await_final_runs("direct", ids)
        self.assert_one_run_each(ids)
        history = json.loads(rig.cli("history", "--json", "--limit", "1000"))
        outcomes = {entry["outcome"] for entry in history}
        self.assertIn("rate_limited", outcomes)
        self.assertNotIn("hermes_rate_limited", outcomes)

    def test_a_refused_item_fails_the_execution_and_holds_up_no_other(self) -> None:
        items = events("r", 3)
        items[1]["padding"] = "x" * 2000
        self.send("direct", items, status=500)
        error = "Refused 1 of 3 events, namely r1 (413, too_large)"
        eventually("n8n to log the error", lambda: error in rig.n8n.log.read_text())
        await_final_runs("direct", ["r0", "r2"])
        self.assert_one_run_each(["r0", "r2"])
        self.assertEqual(rig.runs("<r1>"), 0)

    def test_a_queued_route_takes_200_items_whatever_its_rate(self) -> None:
        rig.cli("pause", "held")
        items = events("h", 200)
        ids = [item["id"] for item in items]
        self.assertEqual(words(self.send("held", items)), [(id, "queued") for id in ids])
        self.assertCountEqual([row["id"] for row in rig.deliveries("held")], ids)

    def test_each_of_25_queued_items_comes_back_once_by_its_branch(self) -> None:
        items = events("q", 25)
        ids = [item["id"] for item in items]
        items[0]["subject"] += " [[fail]]"
        items[1]["subject"] += " [[flaky:1]]"
        self.assertEqual(words(self.send("queued", items)), [(id, "queued") for id in ids])
        await_final_runs("queued", ids)
        eventually("the callbacks", lambda: len(rig.sink.received) >= len(ids))
        self.assertCountEqual(
            [(path, it["delivery_id"], it["run"]["answer"]) for path, it in rig.sink.received],
            [("/failure", "q0", None), *(("/answer", id, f"café {id}") for id in ids[1:])],
        )
        self.assertEqual(rig.runs("<q1>"), 2)
        self.assert_one_run_each(ids[2:])

    def test_a_callback_that_the_guard_did_not_sign_is_refused(self) -> None:
        body = json.dumps({"run": {"final": True, "state": "succeeded"}}).encode()
        forged = {
            "webhook-id": "forged",
            "webhook-timestamp": str(int(time.time())),
            "webhook-signature": f"v1,{'A' * 43}=",
        }
        for headers in [{}, forged]:
            self.assertEqual(request(rig.n8n.address, "/webhook/done", body, headers)[0], 401)

    def test_25_questions_get_their_own_answers_and_run_once_if_asked_twice(self) -> None:
        items = [{"id": event["id"], "input": event["subject"]} for event in events("a", 25)]
        ids = [item["id"] for item in items]
        for _ in range(2):
            self.assertEqual(
                self.send("ask", items), [{"id": id, "answer": f"café {id}"} for id in ids]
            )
        self.assert_one_run_each(ids)

    def test_a_question_whose_run_fails_has_the_error_as_its_answer(self) -> None:
        [result] = self.send("ask", [{"id": "failing", "input": "[[fail]]"}])
        self.assertIn("scripted failure", result["answer"])
