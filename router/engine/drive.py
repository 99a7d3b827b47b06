"""The one loop round the decision function, so that what is measured is what ships."""

from collections.abc import Awaitable, Callable

from router.capacity import compute, hold_answer
from router.policy.answer import Attempt
from router.policy.context import DecisionContext
from router.policy.decide import decide
from router.policy.verdict import Ask, Verdict


async def drive(
    context: DecisionContext,
    call: Callable[[Ask], Awaitable[Attempt]],
    attempts: tuple[Attempt, ...] = (),
) -> tuple[Verdict, tuple[Attempt, ...]]:
    """Make each call that the policy asks for, until it reaches a verdict."""
    while isinstance(step := await compute(decide, context, attempts), Ask):
        attempts += (await call(step),)
        hold_answers(attempts[-1])
    return step, attempts


def hold_answers(attempt: Attempt) -> None:
    """Count an attempt's answers. Raises LimitExceeded."""
    for answer in attempt.answers:
        length = len(answer.text or "") + sum(len(call.arguments) for call in answer.tool_calls)
        hold_answer(length, len(answer.tool_calls))
