"""Where the pipeline gets its attempts from.

`LiveAttempts` calls the models and holds their replies. `ObservedAttempt` is the reply that a
shadow route has relayed. Calls that the caller made itself are in `reported.py`.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from typing import ClassVar

from router.capacity import compute, hold, parse
from router.engine.additions import CapabilityCache
from router.engine.affinity import Affinities
from router.engine.delivery import EarlyStream, Heartbeat
from router.engine.drive import drive, hold_answers
from router.engine.exchange import Exchange
from router.engine.external_signals import SignalFetcher
from router.engine.model_call import ErrorReply, ModelCall
from router.engine.route import Route
from router.engine.state import RequestState
from router.errors import ReplyError, RequestError
from router.policy.answer import Answer, Attempt, Fault
from router.policy.decide import first_ask, passes_text_at_once, shadow_verdict
from router.policy.verdict import OUTAGE, Action, Ask, Reason, RequestClass, Verdict
from router.store.decision import LoggedAttempt
from router.upstream.client import CallFailed, Client, Response
from router.upstream.headers import Headers
from router.value import value_object
from router.wire.codec import Reply, Request, RequestedSignals, text_field
from router.wire.conversation import is_signature, stored_tie
from router.wire.hidden_turns import takes_hidden_turns, with_hidden_turns
from router.wire.hosted import may_run_again
from router.wire.rejections import error_words, fault_of, is_model_limit
from router.wire.responses import RESPONSES


@value_object
class HeldReply:
    """A model's whole reply, which nobody has been sent."""

    reply: Reply
    added: RequestedSignals
    """What Demur had added to the request."""
    status: int = 200
    headers: Headers = ()


class RequestRejected(Exception):
    """An upstream found fault with the request itself, so asking another is no use."""


class AttemptSource(ABC):
    """The attempts for one request."""

    is_live: ClassVar[bool] = False
    """Whether Demur makes the calls that the policy asks for."""

    def __init__(self, affinities: Affinities) -> None:
        self.affinities = affinities
        self.logged: list[LoggedAttempt] = []
        self.replies: dict[str, HeldReply] = {}
        """By model: its latest."""
        self._replaced: list[tuple[str, HeldReply]] = []
        self._retries: dict[str, Request] = {}
        """By model: the request with the hidden turns of its retries so far."""
        self.is_abandoned = False
        """The client cut the reply short. That says nothing of the model, and is not logged."""

    @abstractmethod
    async def ask(self, state: RequestState, ask: Ask) -> Attempt:
        """The attempt that the policy asks for. Raises RequestRejected."""

    @abstractmethod
    async def keep_affinities(self, state: RequestState, verdict: Verdict) -> None:
        """Record what the client may refer to next, and what it may not. Raises RequestError.

        Called again for a verdict that withholds, it writes nothing more.
        """

    async def verdict(self, state: RequestState) -> Verdict:
        """What the policy makes of these attempts."""
        if stopped := state.hosted_tool_verdict():
            return stopped
        verdict, state.heard[:] = await drive(state.context, partial(self.ask, state))
        return verdict

    async def stop(self) -> None:  # noqa: B027 - only a live source has anything to stop
        """No more attempts will be asked for."""

    async def take(self, state: RequestState, model: str, held: HeldReply) -> bool:
        """Keep a model's reply, and say whether an objection to it could go back to the model."""
        if earlier := self.replies.pop(model, None):
            self._replaced.append((model, earlier))
        self.replies[model] = held
        settings, request = state.context.policy.settings, state.request
        return (
            bool(settings.retries)
            and may_run_again(settings, request.body)
            and await compute(takes_hidden_turns, state.exchange.codec, request, held.reply)
        )

    async def _request_for(self, state: RequestState, ask: Ask) -> Request:
        if not ask.objections:
            self._retries.pop(ask.model, None)
            return state.request
        request = self._retries.get(ask.model, state.request)
        reply = self.replies[ask.model].reply
        request = self._retries[ask.model] = await compute(
            with_hidden_turns, state.exchange.codec, request, reply, ask.objections
        )
        hold(len(request.raw))
        return request


@value_object
class CallResult:
    """What came of asking one model."""

    attempt: Attempt
    logged: LoggedAttempt
    held: HeldReply | None = None
    unheld: Response | None = None
    """The reply, still unread, if it was not to be held. The caller closes it."""
    error: ErrorReply | None = None


class ModelCaller:
    """Calls a model, and then for the further signals on its answer. Audits use it too."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._capabilities = CapabilityCache()

    async def ask(
        self,
        route: Route,
        exchange: Exchange,
        request: Request,
        ask: Ask,
        *,
        for_client: bool,
        is_last: bool = False,
        early: EarlyStream | None = None,
        sent: Request | None = None,
    ) -> CallResult:
        """A call that fails is an attempt with a fault. Only `for_client` may its key be sent.

        `sent` is the request with a retry's hidden turns. The signals never see those.
        """
        deployment = route.deployments[ask.model]
        intended = for_client and route.is_home(deployment)
        # A gateway's own call never carried the objections.
        is_given = for_client and deployment is route.first and not ask.objections
        call = ModelCall(
            self._client,
            self._capabilities,
            deployment,
            exchange.message,
            intended=intended,
            is_last=is_last,
            early=early,
            given=exchange.take_given() if is_given else None,
        )
        fault = reply = unheld = None
        try:
            reply = await call.make(exchange.codec, sent or request, ask)
            if reply is None:
                unheld = call.response
        except CallFailed as failure:
            fault = failure.fault
        finally:
            response = call.response
            if unheld is None:
                call.close()
        if reply is None or response is None:
            status = response.status if response else None
            logged = LoggedAttempt(ask.model, call.seconds, fault, status, is_unread=bool(unheld))
            return CallResult(Attempt(ask.model, (), fault), logged, None, unheld, call.error)

        answers = reply.answers
        logged = LoggedAttempt(
            ask.model, call.seconds, None, response.status, reply.id, reply.model, usage=reply.usage
        )
        if call.refused_signals:
            logged = replace(logged, refused_signals=call.refused_signals)
        if answers and ask.external_signals and (sources := route.signal_sources):
            fetcher = await compute(
                SignalFetcher, self._client, sources, exchange, request, route.first
            )
            answers, extra_calls = await fetcher.get(ask.external_signals, deployment, answers)
            logged = replace(logged, extra_calls=extra_calls)
        held = HeldReply(reply, call.added, response.status, response.headers)
        return CallResult(Attempt(ask.model, answers), logged, held)


class LiveAttempts(AttemptSource):
    """Calls the route's models. A client that streams gets heartbeats while a reply is held."""

    is_live = True

    def __init__(
        self, affinities: Affinities, caller: ModelCaller, early: EarlyStream | None = None
    ) -> None:
        super().__init__(affinities)
        self._caller = caller
        self._heartbeat: Heartbeat | None = None
        self._has_notice = False
        self.unheld: Response | None = None
        """A reply that is still to be read, because nothing in it can change the verdict."""
        self.error: ErrorReply | None = None
        """The last error reply that an upstream sent."""
        self.early = early
        """Set where a reply's text is sent on while the rest of it is held."""

    async def ask(self, state: RequestState, ask: Ask) -> Attempt:
        route, exchange, request = state.route, state.exchange, state.request
        if self.early and not self.early.may_be_replaced:
            return Attempt(ask.model, fault=Fault.REJECTED)
        early = None
        if exchange.stream:
            ask = replace(ask, hold=True)  # A reply cannot be relayed into a stream that is open.
        if ask.hold and request.stream and not (self.early and self.early.has_begun):
            early = self.early = self._early_stream(state)
        if ask.hold and request.stream and route.heartbeat and self._heartbeat is None:
            self._heartbeat = Heartbeat(exchange, request, route.heartbeat)
        self.close()
        is_last = ask.model in state.context.live.order(route.policy.settings.models)[-1:]
        sent = await self._request_for(state, ask)
        result = await self._caller.ask(
            route, exchange, request, ask, for_client=True, is_last=is_last, early=early, sent=sent
        )
        if ask.objections and result.held and any(map(is_signature, result.held.reply.ties)):
            # Its signature may be bound to turns that the client will never send.
            fault = Fault.BROKEN_REPLY
            result = CallResult(
                Attempt(ask.model, fault=fault), replace(result.logged, fault=fault)
            )
        if early and early.has_begun and result.held:
            early.reply = result.held.reply
        self.logged.append(result.logged)
        self.unheld = result.unheld
        # A refusal of the operator's key may quote it, and would be taken for one of the client's.
        if result.error and not _is_for_operator(route, ask.model, result.attempt.fault):
            self.error = result.error
        if result.held:
            may_retry = await self.take(state, ask.model, result.held)
            if may_retry and (self.early is None or self.early.may_be_replaced):
                return replace(result.attempt, may_retry=True)
        elif result.attempt.fault is Fault.REJECTED and not self.replies:
            translated = not route.deployments[ask.model].speaks(exchange.codec.path)
            error = result.error
            if not (error and is_model_limit(error.status, error.body, translated=translated)):
                raise RequestRejected
        return result.attempt

    async def keep_affinities(self, state: RequestState, verdict: Verdict) -> None:
        delivered = self.replies.get(verdict.model or "")
        for model, held in (*self._replaced, *self.replies.items()):
            reply = held.reply
            if (
                not (delivered and reply.id == delivered.reply.id)
                and reply.id
                and stored_tie(reply.id) in reply.ties
            ):
                withheld = state.affinity(model)._replace(withheld=True)
                self.affinities.note([stored_tie(reply.id)], withheld)
        if verdict.model in self.replies:
            await self._keep_answer(state, verdict.model, self.replies[verdict.model])
        elif verdict.action and not verdict.delivers and state.exchange.codec is RESPONSES:
            # Held copies of a request share their stream's id, and another has the answer.
            is_shared = state.exchange.stream and verdict.standing is RequestClass.REPEATED
            if not (is_shared or self._has_notice):
                self._has_notice = True
                await self._keep_notice(state)

    async def stop(self) -> None:
        if heartbeat := self._heartbeat:
            self._heartbeat = None
            await heartbeat.stop()

    def close(self) -> None:
        """Cancel a reply that has not been read to its end."""
        if self.unheld is not None:
            self.unheld.close()
            self.unheld = None

    def _early_stream(self, state: RequestState) -> EarlyStream | None:
        is_single = state.request.body.get("n") in (None, 1)
        if is_single and passes_text_at_once(state.context) and not state.exchange.holds_stream:
            return EarlyStream(state.exchange, state.request, holds_calls=True)
        return None

    async def _keep_answer(self, state: RequestState, model: str, held: HeldReply) -> None:
        if not held.reply.ties:
            return
        exchange = state.exchange
        affinity = state.affinity(model)._replace(
            logprobs=held.added.logprobs, confidence_line=held.added.has_instruction
        )
        if exchange.stream and exchange.codec is RESPONSES:
            # The heartbeats have given the client Demur's id for this response.
            alias = affinity._replace(stands_for=held.reply.id)
            self.affinities.note([stored_tie(exchange.reply_id)], alias)
        is_default = model == state.route.first.model
        await self.affinities.keep(held.reply.ties, affinity, is_default=is_default)

    async def _keep_notice(self, state: RequestState) -> None:
        """No upstream has a notice, so a turn that builds on one builds on the turn before."""
        exchange = state.exchange
        if await state.route.refuses_by_notice(exchange, state.request):
            previous = text_field(state.request.body, "previous_response_id") or ""
            affinity = state.affinity(state.context.live.model if previous else None)
            notice = affinity._replace(stands_for=previous, is_notice=True)
            await self.affinities.keep([stored_tie(exchange.reply_id)], notice, is_default=True)


def _is_for_operator(route: Route, model: str, fault: Fault | None) -> bool:
    deployment = route.deployments[model]
    is_callers = deployment.takes_callers_key and route.is_home(deployment)
    return fault is not None and fault.is_misconfiguration and not is_callers


class AnnotatedAttempt(LiveAttempts):
    """The first model's reply, which is delivered whatever the verdict. No other is asked."""

    async def verdict(self, state: RequestState) -> Verdict:
        attempt = await self.ask(state, first_ask(state.context))
        state.heard.append(attempt)
        if attempt.fault:
            return OUTAGE
        try:
            verdict = state.hosted_tool_verdict()
        except RequestError:  # Enforcing would not have sent the request.
            verdict = Verdict(Action.BLOCK, Reason.TOOL_RULE, RequestClass.RULE)
        verdict = verdict or await compute(shadow_verdict, state.context, attempt)
        return replace(verdict, standing=RequestClass.UNGATED, certified=False, model=attempt.model)

    def _early_stream(self, state: RequestState) -> EarlyStream:
        return EarlyStream(state.exchange, state.request, holds_calls=False)


class ObservedAttempt(AttemptSource):
    """The first model's reply, which the client already has. No other model can be asked."""

    def __init__(
        self,
        affinities: Affinities,
        call: LoggedAttempt,
        content: bytes,
        *,
        response: Response | None,
        hung_up: bool,
    ) -> None:
        super().__init__(affinities)
        self.logged.append(call)
        self._content = content
        self._response = response
        self._hung_up = hung_up

    async def ask(self, state: RequestState, ask: Ask) -> Attempt:
        (call,) = self.logged
        if call.fault is Fault.REJECTED and call.status:
            callers_key = state.route.first.takes_callers_key
            fault = fault_of(call.status, error_words(self._content), callers_key=callers_key)
            call = replace(call, fault=fault)
        if call.fault is Fault.REJECTED:
            raise RequestRejected
        answers: tuple[Answer, ...] = ()
        may_retry = False
        if call.fault is None:
            nothing = RequestedSignals()
            try:
                reply = await parse(
                    state.exchange.codec.read_reply,
                    self._content,
                    stream=state.request.stream,
                    added=nothing,
                )
            except ReplyError:
                call = replace(call, fault=Fault.BROKEN_REPLY)
            else:
                usage = self._response.reported_usage(reply.usage) if self._response else None
                call = replace(call, response_id=reply.id, reported_model=reply.model, usage=usage)
                answers = reply.answers
                may_retry = await self.take(state, call.model, HeldReply(reply, nothing))
        self.logged[0] = call
        self.is_abandoned = self._hung_up and call.fault is Fault.BROKEN_REPLY
        return Attempt(call.model, answers, call.fault, may_retry=may_retry)

    async def verdict(self, state: RequestState) -> Verdict:
        attempt = await self.ask(state, Ask(state.route.first.model))
        state.heard.append(attempt)
        hold_answers(attempt)
        return state.hosted_tool_verdict() or await compute(shadow_verdict, state.context, attempt)

    async def keep_affinities(self, state: RequestState, verdict: Verdict) -> None:
        for model, held in self.replies.items():
            self.affinities.note(held.reply.ties, state.affinity(model))
