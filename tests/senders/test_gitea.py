"""The real Gitea as a sender. scripts/test-senders runs these."""

from __future__ import annotations

import base64
import contextlib
import unittest
from collections import Counter

from gitea import COLLEAGUE, OWNER, Gitea, Repository, Sent
from guarded import Guarded

ROUTES = {
    "queued": 'scheme = "gitea", delivery = "queued"',
    "trusted": 'scheme = "gitea", delivery = "queued", trust_from = ["127.0.0.1"]',
}

guarded: Guarded
gitea: Gitea


def setUpModule() -> None:
    global guarded, gitea
    stack = unittest.enterModuleContext(contextlib.ExitStack())
    guarded = Guarded(stack, ROUTES, prompt="<{repository.name}> {event_type};")
    gitea = Gitea(stack, guarded.certificate)


def encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


class Case(unittest.TestCase):
    route = "queued"
    content_type = "json"

    def setUp(self) -> None:
        self.repository = Repository(gitea)

    def subscribe(self, *events: str) -> None:
        url, secret = guarded.url(self.route), guarded.secrets[self.route]
        self.repository.add_hook(url, secret, self.content_type, list(events))

    def assert_runs(self, **expected: int) -> None:
        runs = guarded.final_runs(self.repository.name, at_least=sum(expected.values()))
        self.assertEqual(runs, Counter(expected))


class JsonMode(Case):
    def test_each_push_and_each_change_to_an_issue_runs_once(self) -> None:
        api = self.repository.api
        self.subscribe("push", "issues")
        for name in ["a", "b"]:
            api("POST", f"/contents/{name}", content=encoded(name), message="Add é + 100% & more")
        api("POST", "/issues", title="It fails", body="a=b&c + é")
        api("PATCH", "/issues/1", state="closed")
        self.assertEqual([sent.status for sent in self.repository.await_sent(4)], [200] * 4)
        self.assert_runs(push=2, issues=2)


class FormMode(JsonMode):
    content_type = "form"


class TrustedTwins(Case):
    """Distinct events with the same bytes, from an address in `trust_from`."""

    route = "trusted"

    def test_three_edits_of_a_wiki_page(self) -> None:
        api = self.repository.api
        api("POST", "/wiki/new", title="Home", content_base64=encoded("first"))
        self.subscribe("wiki")
        for count, text in enumerate(["second", "third", "fourth"], start=1):
            api("PATCH", "/wiki/page/Home", title="Home", content_base64=encoded(text))
            self.repository.await_sent(count)
        self.assert_each_runs_once(wiki=3)

    def test_a_tag_that_is_made_and_deleted_again(self) -> None:
        self.subscribe("create", "delete")
        for count in range(0, 6, 2):
            self.repository.api("POST", "/tags", tag_name="v1", target="main")
            self.repository.await_sent(count + 1)
            self.repository.api("DELETE", "/tags/v1")
            self.repository.await_sent(count + 2)
        self.assert_each_runs_once(create=3, delete=3)

    def test_a_pull_request_with_a_second_assignee(self) -> None:
        api = self.repository.api
        api("PUT", f"/collaborators/{COLLEAGUE}", permission="write")
        api("POST", "/contents/a", content=encoded("a"), new_branch="change")
        self.subscribe("pull_request_assign")
        api("POST", "/pulls", title="A", base="main", head="change", assignees=[OWNER, COLLEAGUE])
        self.assert_each_runs_once(pull_request=2)

    def assert_each_runs_once(self, **expected: int) -> None:
        sent = self.repository.await_sent(sum(expected.values()))
        self.assertLess(len({each.payload for each in sent}), len(sent), "Gitea sent no twins")
        self.take_twins(sent)
        self.assert_runs(**expected)

    def take_twins(self, sent: list[Sent]) -> None:
        self.assertEqual([each.status for each in sent], [200] * len(sent))


class TrustedTwinsInFormMode(TrustedTwins):
    content_type = "form"


class HeldTwins(TrustedTwins):
    """The same without `trust_from`: they are refused and held, until an operator runs them."""

    route = "queued"

    def take_twins(self, sent: list[Sent]) -> None:
        firsts = len({each.payload for each in sent})
        statuses = Counter(each.status for each in sent)
        self.assertEqual(statuses, {200: firsts, 409: len(sent) - firsts})
        self.assertEqual(guarded.final_runs(self.repository.name, firsts).total(), firsts)

        refused = [each.id for each in sent if each.status == 409]
        held = guarded.cli("deliveries", "list", self.route, "--state", "held")
        self.assertCountEqual([row["id"] for row in held], refused)
        for id in refused:
            guarded.cli("deliveries", "retry", self.route, id)


class HeldTwinsInFormMode(HeldTwins):
    content_type = "form"
