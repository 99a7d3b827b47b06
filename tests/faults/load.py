"""Agents and an operator who keep working whatever happens, and note what they were told."""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2

from tests.support.calibrated import MATH, SURE, UNSURE
from tests.support.polling import eventually
from tests.support.reviews import ADMIN, TOOLS, rule
from tests.support.upstream import interrupted, says

GOOD, BAD = "an answer that passes", "an answer that must not get out"
HELD_TOOL = "refund"


class Models:
    """Only `large` ever gives an answer that passes, and only to an easy request."""

    def __init__(self, upstream):
        self.interruption = None
        """With one, `small` begins an answer that would pass, and does not finish it."""
        upstream.script(None, self._reply)

    def _reply(self, call):
        body = call.body
        if self.interruption and body["model"] == "small":
            return interrupted(says(BAD, SURE), self.interruption)(call)
        if body.get("tools"):
            return says(BAD, SURE, tool=HELD_TOOL)(call)
        passes = body["model"] == "large" and body["user"].startswith("easy")
        return (says(GOOD, SURE) if passes else says(BAD, UNSURE))(call)


class Load:
    def __init__(self, replicas):
        self._replicas = replicas
        for demur in replicas:
            demur.http.timeout = 10  # No fault may keep a request waiting for longer.
        self._numbers = itertools.count()
        self._stopping = threading.Event()
        self._clients = []
        self._finished = Counter()
        self.outcomes = []
        self.labelled, self.opened, self.rejected = [], [], []
        """What was acknowledged."""

    @contextmanager
    def running(self):
        jobs = list(itertools.product((self._easy, self._hard, self._held), (0, 1)))
        with ThreadPoolExecutor(len(jobs)) as pool:
            self._clients = [pool.submit(self._repeat, *job) for job in jobs]
            try:
                yield
            finally:
                self._stopping.set()
        for client in self._clients:
            client.result()

    def expect(self, *outcomes, times=4):
        """Waits until each has come about so often, from now. Returns all that came meanwhile."""
        start = len(self.outcomes)

        def enough():
            since = Counter(self.outcomes[start:])
            return all(since[outcome] >= times for outcome in outcomes)

        self._until(enough)
        return Counter(self.outcomes[start:])

    def finish_jobs(self):
        """Waits for what each client has in hand, which an earlier fault may still affect."""
        before = self._finished.copy()
        self._until(lambda: len(self._finished - before) == len(self._clients))

    def _until(self, condition):
        def check():
            for client in self._clients:
                assert not client.done(), client.result()
            return condition()

        eventually(check)

    def _repeat(self, job, at):
        here, there = self._replicas[at], self._replicas[1 - at]
        while not self._stopping.wait(0.02):
            number = next(self._numbers)
            try:
                job(here, there, number, number % 2 == 0)
            except (httpx2.NetworkError, httpx2.RemoteProtocolError):
                self.outcomes.append("cut off")  # A timeout is not caught: it is a hang.
            self._finished[job, at] += 1

    def _ask(self, demur, user, stream, **fields):
        reply = demur.post(MATH, user=user, stream=stream, **fields)
        assert BAD not in reply.text
        assert "tool_calls" not in reply.text
        self.outcomes.append("delivered" if reply.is_success else reply.json()["error"]["code"])
        return reply

    def _easy(self, here, there, number, stream):
        reply = self._ask(here, f"easy {number}", stream)
        if reply.is_success:
            assert GOOD in reply.text
            decision = reply.headers["x-demur-decision"]
            demur = here if number % 3 else there
            label = {"id": decision, "correct": True}
            if self._wrote(
                "labelled", demur.http.post("/demur/feedback", json=label, headers=ADMIN)
            ):
                self.labelled.append(decision)

    def _hard(self, here, there, number, stream):
        assert not self._ask(here, f"hard {number}", stream).is_success

    def _held(self, here, there, number, stream):
        error = self._ask(here, f"held {number}", stream, tools=TOOLS).json()["error"]
        if review := error.get("review_id"):
            self.opened.append(review)
            if self._wrote("rejected", rule(there, review, "reject")):
                self.rejected.append(review)

    def _wrote(self, outcome, reply):
        self.outcomes.append(outcome if reply.is_success else reply.json()["error"]["code"])
        return reply.is_success
