"""The engine's escalation handler: it opens a review for a request, and applies its verdict.

A verdict is bound to the caller's keys, the route, the API, `x-demur-run`, `x-demur-domain` and the
body, less the fields that repeats ignore, so it may be collected plain or streamed. If several
copies are held, the latest gets the answer and the others the `review_status` `collected`.
Collecting is a decision of its own, with the standing `reviewed`.

An approved reply keeps its ids, signed thinking and encrypted reasoning, and ties its conversation
as any reply does. With `n` above 1, only the first choice is shown and delivered. Approving a
review that has no answer is spent even if the call then fails.

When the queue is full or the store is down, this process keeps the answers of its last 200 such
requests for 5 minutes, and tries to queue them if the request comes again.
"""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from router.capacity import compute
from router.engine.attempts import AttemptSource, HeldReply
from router.engine.drive import drive
from router.engine.hooks import Outcome, ReviewState
from router.engine.recorder import entry
from router.engine.refusals import store_down
from router.engine.runs import RunPosition
from router.engine.state import RequestState, request_key
from router.errors import ReplyError, StoreError
from router.policy.answer import Answer, Attempt, Fault
from router.policy.decide import decide, reply_rule
from router.policy.retries import Rejection, same_answer
from router.policy.rules import escalated_calls
from router.policy.signals import is_complete
from router.policy.verdict import Action, Reason, RequestClass, Verdict
from router.reviews.continuation import continued, origin_of
from router.reviews.queue import ReviewQueue
from router.reviews.review import (
    Origin,
    PendingReview,
    ResolvedReview,
    Review,
    Summary,
    WithheldAnswer,
    answer_in,
)
from router.wire.codec import Json, Reply, RequestedSignals
from router.wire.content import attempt_content, request_content
from router.wire.conversation import stored_tie
from router.wire.responses import RESPONSES

_REJECTED = Verdict(Action.BLOCK, Reason.REVIEW_REJECTED, RequestClass.REVIEWED)


class Escalations:
    """An `EscalationHandler` on the review queue. Its methods raise RequestError."""

    def __init__(self, reviews: ReviewQueue) -> None:
        self._reviews = reviews

    @property
    def has_reviews(self) -> bool:
        return self._reviews.any_known

    async def recall(self, key: str) -> PendingReview | ResolvedReview | None:
        with _needing_store():
            return await self._reviews.recall(key)

    async def escalate(
        self, state: RequestState, source: AttemptSource, verdict: Verdict, rejections: int = 0
    ) -> PendingReview | ResolvedReview:
        exchange, request = state.exchange, state.original
        key = await compute(
            request_key, state.route, exchange, request, reported=not source.is_live
        )
        decision = entry(state, verdict, (), RunPosition(state.run.before.id))
        answers = [_withheld(state, source, verdict, model) for model in source.replies]
        origin = None
        if state.route.review_wait and source.is_live:
            origin = await compute(origin_of, state, [answer_in(e) for e in answers if e.complete])
            if not rejections and (earlier := await self._earlier(state, verdict, origin, answers)):
                return earlier
        review = Review(
            Summary(f"rev_{key}{secrets.token_hex(4)}", decision.time, decision, origin),
            exchange.codec.path,
            await compute(request_content, exchange.codec, request),
            [tool.name for tool in state.context.task.tools],
            answers,
            tuple(each.message for each in verdict.objections),
            rejections,
        )
        # Written later, these could land on top of what an approval writes on another replica.
        await source.keep_affinities(state, verdict)
        return await self._reviews.file(review)

    async def apply_verdict(
        self, state: RequestState, source: AttemptSource, review: ReviewState
    ) -> Outcome | None:
        assert isinstance(review, ResolvedReview), "only a resolved review has a verdict"
        # A block that came after the verdict still holds.
        first = state.hosted_tool_verdict() or decide(state.context, ())
        if isinstance(first, Verdict) and first.action is Action.BLOCK:
            return Outcome(first)
        if review.status == "rejected":
            return await self._retry(state, source, review) or Outcome(_REJECTED, review)
        if (held := review.answer) is None:
            return await self._let_through(state, source, review)

        reply = await compute(_reply, state, source, held)
        if reply_rule(state.context.policy.settings, state.context.task, reply.answers) == "block":
            return Outcome(Verdict(Action.BLOCK, Reason.TOOL_RULE, RequestClass.RULE))
        # First, so that an affinity that cannot be written does not cost the approval.
        await _keep_affinities(state, source, held, reply)
        if not await self._use(review):
            return None
        action = Action.COMMIT if held.model in (None, state.route.first.model) else Action.REROUTE
        reason = Reason.REVIEW_APPROVED if held.model else Reason.REVIEW_EDITED
        return Outcome(Verdict(action, reason, RequestClass.REVIEWED, held.model), review, reply)

    async def wait(
        self, review: ReviewState, seconds: float, *, is_new: bool
    ) -> ResolvedReview | None:
        assert isinstance(review, PendingReview), "only a pending review is waited for"
        ruling = await self._reviews.wait(review.summary, seconds, is_new=is_new)
        return _with_own_answer(ruling, review.own) if ruling and review.own else ruling

    async def collect(
        self, state: RequestState, source: AttemptSource, review: ReviewState
    ) -> Outcome:
        assert isinstance(review, ResolvedReview), "only a resolved review has a verdict"
        return await self.apply_verdict(state, source, review) or Outcome(
            Verdict(Action.ESCALATE, review.decision.reason, RequestClass.REPEATED),
            PendingReview(review.summary, "collected"),
        )

    async def _earlier(
        self, state: RequestState, verdict: Verdict, origin: Origin, own: Sequence[WithheldAnswer]
    ) -> PendingReview | ResolvedReview | None:
        """A review of the same answer from earlier in the conversation, if it can settle this one.

        A rejection cannot, as what has been said since may have met it.
        """
        known = list(self._reviews.index.live.values())
        for summary in await compute(continued, state, origin, known):
            review = await self.recall(summary.key)
            if review is None or review.id != summary.id:
                continue
            if isinstance(review, ResolvedReview):
                if review.status != "rejected" and review.answer:
                    return _with_own_answer(review, own)
            # Sent again, a request with no review of its own goes to the model again. An answer
            # that was held for its score must not get that second chance.
            elif review.status == "pending" and verdict.reason is Reason.TOOL_RULE:
                return replace(review, own=own)
        return None

    async def _retry(
        self, state: RequestState, source: AttemptSource, review: ResolvedReview
    ) -> Outcome | None:
        """Send a rejection back to the model. None if no other answer comes of it."""
        held, settings = review.answer, state.context.policy.settings
        if (
            held is None
            or not settings.retries
            or held.model not in state.context.live.order(settings.models)
            or state.hosted_tool_verdict()  # Their approval has been spent.
        ):
            return None
        reply = _reply(state, source, held)
        may_retry = await source.take(state, held.model, HeldReply(reply, RequestedSignals()))
        # The other models whose answers were rejected with it are not asked again.
        others = [name for name in settings.models if name in review.labels and name != held.model]
        earlier = (
            *(Attempt(name, fault=Fault.REJECTED) for name in others),
            Attempt(held.model, reply.answers, may_retry=may_retry),
        )
        live = replace(state.context.live, rejection=Rejection(reply.answers[0], review.note))
        context = replace(state.context, live=live)
        verdict, attempts = await drive(context, partial(source.ask, state), earlier)
        # The log holds only the calls that were made for this decision.
        state.heard[:] = attempts[len(earlier) :]
        raised = [replace(each, attempt=each.attempt - len(earlier)) for each in verdict.objections]
        verdict = replace(verdict, standing=RequestClass.RETRIED, objections=tuple(raised))
        if verdict.delivers:
            return Outcome(verdict)
        if verdict.action is Action.ESCALATE and verdict.reason is not Reason.GUARD_FAILED:
            await self._use(review)
            return Outcome(verdict, await self.escalate(state, source, verdict, review.rejections))
        if not any(call.fault for call in source.logged):
            with _needing_store():
                await self._reviews.end_retries(review)
        return None

    async def _let_through(
        self, state: RequestState, source: AttemptSource, review: ResolvedReview
    ) -> Outcome | None:
        """As under `on_unknown: commit`, so the rules on the reply's tool calls still apply."""
        if source.is_live and not await self._use(review):
            return None
        context = replace(state.context, rule=None, domain_model=None, on_unknown="commit")
        verdict, _ = await drive(context, partial(source.ask, state))
        # A caller that reports its calls posts several times, and only the last spends it.
        if not source.is_live and not await self._use(review):
            return None
        if not verdict.delivers:
            return Outcome(verdict)
        approved = replace(verdict, reason=Reason.REVIEW_APPROVED, standing=RequestClass.REVIEWED)
        return Outcome(approved, review)

    async def _use(self, review: ResolvedReview) -> bool:
        with _needing_store():
            return await self._reviews.use(review)


def _objections_to(state: RequestState, verdict: Verdict, model: str, answer: Answer) -> Json:
    """Which of the calls in a model's last answer are held, and by what rule or guard."""
    last = {each.model: position for position, each in enumerate(state.heard) if each.answers}
    ruled = escalated_calls(state.context.policy.settings, state.context.task, answer)
    found = [{"guard": "rule", "call": call, "message": message} for call, message in ruled] + [
        {"guard": each.guard, "call": each.call, "message": each.message}
        for each in verdict.objections
        if each.attempt == last.get(model)
    ]
    return {"objections": found} if found else {}


def _withheld(
    state: RequestState, source: AttemptSource, verdict: Verdict, model: str
) -> WithheldAnswer:
    held = source.replies[model]
    return WithheldAnswer(
        attempt_content(model, held.reply.answers, _probability(verdict, model))
        | _objections_to(state, verdict, model, held.reply.answers[0]),
        is_complete(held.reply.answers[0]),
        held.reply.content.decode(errors="surrogateescape") if source.is_live else "",
        state.request.stream,
        list(held.reply.ties),
        held.added.logprobs,
        held.added.confidence_line,
    )


def _with_own_answer(review: ResolvedReview, own: Sequence[WithheldAnswer]) -> ResolvedReview:
    """The reviewed reply's ids and signatures belong to another request's history."""
    if (held := review.answer) is None or review.status == "edited":
        return review
    same = (e for e in own if e.complete and same_answer(answer_in(e), answer_in(held)))
    return replace(review, answer=next(same, replace(held, reply="", ties=[])))


def _reply(state: RequestState, source: AttemptSource, held: WithheldAnswer) -> Reply:
    if source.is_live:
        return _write_reply(state, held)
    return Reply((answer_in(held),), b"", ties=tuple(held.ties))


def _write_reply(state: RequestState, held: WithheldAnswer) -> Reply:
    """The answer as a reply to this request, which may ask for a stream where the first did not."""
    codec, request, answer = state.exchange.codec, state.request, answer_in(held)
    if held.reply:
        # What goes out must be what the reviewer saw. If it is not, it is written anew.
        with suppress(ReplyError):
            content = held.reply.encode(errors="surrogateescape")
            content = codec.convert_reply(request, content, streamed=held.streamed)
            reply = codec.read_reply(content, stream=request.stream, added=RequestedSignals())
            seen = attempt_content(held.model, [answer], None)
            if attempt_content(held.model, reply.answers, None) == seen:
                return reply
    content = codec.write_answer(request, answer, state.exchange.reply_id)
    reply = codec.read_reply(content, stream=request.stream, added=RequestedSignals())
    return replace(reply, id=None, ties=())


async def _keep_affinities(
    state: RequestState, source: AttemptSource, held: WithheldAnswer, reply: Reply
) -> None:
    affinity = state.affinity(held.model)._replace(
        logprobs=held.logprobs, confidence_line=held.confidence_line
    )
    if state.exchange.codec is RESPONSES and source.is_live:
        # No upstream has Demur's own id, which a heartbeat or an edit gives the client.
        own = affinity._replace(stands_for=reply.id, withheld=reply.id is None)
        await source.affinities.keep([stored_tie(state.exchange.reply_id)], own, is_default=True)
    await source.affinities.keep(reply.ties, affinity, is_default=False)


@contextmanager
def _needing_store() -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise store_down() from None


def _probability(verdict: Verdict, model: str) -> float | None:
    return verdict.scores[model].probability if model in verdict.scores else None
