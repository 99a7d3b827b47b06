import json
import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from router.errors import StoreError
from router.learning import learner as learner_module
from router.learning import sample
from router.learning.events import (
    SOURCES,
    Asked,
    Audited,
    CanaryGraded,
    Labelled,
    Promoted,
    RunLabelled,
    RunSeen,
    Scored,
    TrustSet,
    VersionSeen,
    from_json,
    to_json,
)
from router.learning.learner import Learner
from router.policy.context import FRESH, RuntimeState
from router.policy.policy import Policy
from router.policy.settings import Settings
from tests.support.synthetic import make_policy, make_records

POLICY = Policy(Settings(("m", "n")))
EVERYWHERE = ("m", None)


def audit(id, chance=0.95, *, rate=1.0, delivered="m", domain="math", revision=None):
    attempts = (Scored("m", chance, chance),)
    return Audited(str(id), "r", "enforce", revision, (domain,), rate, delivered, attempts)


def label(id, correct, source="test", queued=False):
    return Labelled(str(id), "m", correct, source, queued)


def labelled(ids, correct, **options):
    return [event for id in ids for event in (audit(id, **options), label(id, correct))]


def fold(events, learner=None):
    learner = learner or Learner(POLICY)
    for event in events:
        learner.apply(event)
    return learner


def drifted():
    learner = fold(labelled(range(12), False))
    assert EVERYWHERE in learner.live.distrusted
    return learner


def rate(learner):
    return learner.status()["confident_failure_rate"]


def test_the_rate_is_unknown_without_labels_and_a_judge_gives_none():
    status = fold([audit(1), label(1, False, "judge")]).status()
    assert status["confident_failure_rate"] is None
    assert status["predicted_failure_rate"] == pytest.approx(0.05)
    assert (status["coverage"], status["unlabelled"]) == (1, 1)


def test_only_trusted_sources_are_counted_live():
    trusting = Policy(Settings(("m", "n"), trusted_sources=frozenset({"human"})))
    events = [audit(1), label(1, False, "test"), audit(2), label(2, True, "human")]
    assert fold(events).status()["labelled"] == 2
    assert fold(events, Learner(trusting)).status()["labelled"] == 1
    reloaded = fold(events)
    reloaded.adopt(trusting)
    assert reloaded.status()["labelled"] == 1


def test_audits_are_weighted_and_withheld_ones_count_as_requests():
    events = [*labelled([1], False, rate=0.5), *labelled([2], True, rate=0.25, domain="law")]
    status = fold([*events, *labelled([3], False, rate=0.5, delivered=None)]).status()
    assert (status["confident_failure_rate"]["estimate"], status["coverage"]) == (0.25, 0.75)
    assert status["domains"]["math"]["confident_failure_rate"]["estimate"] == 0.5


def test_the_interval_matches_scipy():
    expected = tuple(binomtest(81, 263).proportion_ci(method="wilsoncc"))
    found = rate(fold([*labelled(range(81), False), *labelled(range(81, 263), True)]))
    assert (found["low"], found["high"]) == pytest.approx(expected, abs=1e-6)


def test_unlabelled_audits_widen_the_interval_and_only_the_queue_speaks_for_them():
    learner = fold([*map(audit, range(100)), label(0, False), label(1, False)])
    assert rate(learner)["estimate"] == 0.02
    assert rate(learner)["high"] == 1
    fold([label(id, id > 2, queued=True) for id in range(2, 12)], learner)
    assert rate(learner)["estimate"] == pytest.approx((3 + 88 / 10) / 100)


def test_labels_outside_the_sample_are_counted_once_and_teach_nothing():
    learner = fold([label(id, False) for id in range(50)] * 2)
    assert learner.status()["labels"]["test"] == 50
    assert rate(learner) is None
    assert learner.live is FRESH


def test_a_label_may_come_before_its_audit():
    assert rate(fold([label(1, False), audit(1)]))["estimate"] == 1


def test_a_judge_is_measured_against_the_other_sources():
    events = [*labelled(range(3), True), *labelled([3], False)]
    status = fold(events + [label(id, True, "judge") for id in range(4)]).status()
    assert status["judge"]["agreement"]["estimate"] == 0.75
    assert status["judge"]["wrong_answers_caught"]["estimate"] == 0
    assert status["confident_failure_rate"]["estimate"] == 0.25


def test_a_batch_of_complaints_is_no_run_of_failures():
    events = [*map(audit, range(1000)), *(label(id, False) for id in range(0, 1000, 20))]
    assert fold(events).live is FRESH


def test_praise_that_leaves_the_queue_the_failures_is_no_drift():
    # One answer in twenty is wrong, as predicted. Most of the right ones are praised first.
    given = (label(id, id % 20 > 0, queued=id % 20 < 3) for id in range(1000))
    learner = fold(event for each in given for event in (audit(each.id), each))
    assert not learner.live.distrusted


def test_complaints_that_leave_the_queue_the_successes_earn_no_lift():
    given = (label(id, id % 2 == 0, queued=id % 2 == 0) for id in range(400))
    learner = fold(event for each in given for event in (audit(each.id, 0.5), each))
    assert not learner.live.lifts


def test_a_burst_of_failures_is_found_when_its_labels_come_late():
    learner = fold([*map(audit, range(500)), *(label(id, False) for id in range(100, 116))])
    assert EVERYWHERE in learner.live.distrusted


def test_drift_is_found_when_the_queue_labels_one_audit_in_twenty():
    events = [*map(audit, range(1000))]
    events += [label(id, id % 40 == 0, queued=True) for id in range(0, 1000, 20)]
    assert EVERYWHERE in fold(events).live.distrusted


def test_failures_that_are_oversampled_count_for_less():
    def events(chance):
        for id in range(0, 400, 2):
            yield from labelled([id], True, rate=0.02)
            yield from labelled([id + 1], False, rate=chance)

    assert fold(events(1.0)).live is FRESH
    assert fold(events(0.02)).live.distrusted


def test_correcting_the_labels_takes_the_alarm_back():
    learner = fold([label(id, True) for id in range(12)], drifted())
    assert learner.live is FRESH
    assert learner.status()["notices"][0]["what"] == "retracted"
    assert rate(learner)["estimate"] == 0


def test_background_labels_restore_trust_and_silence_does_not():
    learner = drifted()
    for ids, left in ((range(100, 300), {EVERYWHERE}), (range(300, 600), set())):
        before = learner.live.distrusted
        for id in ids:
            withheld = replace(audit(id, delivered=None), attempts=())
            fold([withheld, Asked(str(id), Scored("m", 0.9, 0.9))], learner)
        assert learner.live.distrusted == before
        assert fold((label(id, id % 15 > 0) for id in ids), learner).live.distrusted == left


def test_drift_known_in_one_domain_does_not_spread_to_the_rest():
    learner = Learner(POLICY)
    for id in range(4000):
        domain = "law" if id % 20 == 0 else "math"
        correct = id % 40 > 0 if domain == "law" else id % 25 != 1
        fold(labelled([id], correct, domain=domain), learner)
    fold(labelled(range(4000, 4100), False, domain="law"), learner)
    assert learner.live.distrusted == {("m", "law")}


def test_an_operator_restores_and_withdraws():
    learner = fold([TrustSet("m", None, True), TrustSet("n", "law", False)], drifted())
    assert learner.status()["distrusted"] == [{"model": "n", "domain": "law", "by": "operator"}]
    assert learner.runtime_state(RuntimeState(model="m")) == RuntimeState(
        model="m", distrusted=frozenset({("n", "law")})
    )


def test_an_alarm_belongs_to_the_profile_that_it_was_raised_against():
    learner, promoted = fold([Promoted("new")], drifted()), Policy(POLICY.settings)
    promoted.revision = "new"
    learner.adopt(promoted)
    assert learner.live is FRESH
    assert rate(learner) is None
    learner.adopt(POLICY)
    assert EVERYWHERE in learner.live.distrusted


def test_a_canary_that_is_repeated_is_no_new_evidence():
    def canaries(questions, correct):
        return [CanaryGraded(str(q), None, ("math",), Scored("m", 0.9), correct) for q in questions]

    learner = fold(canaries([0] * 100, False))
    assert learner.live is FRESH
    assert fold(canaries(range(20), False), learner).live.distrusted
    assert fold(canaries([0] * 300, True), learner).live.distrusted
    assert fold(canaries(range(300), True), learner).live is FRESH


def test_a_new_version_is_noticed_once_though_deployments_take_turns():
    status = fold(VersionSeen("m", version) for version in "aabab").status()
    assert status["versions"] == {"m": {"version": "b", "previous": "a", "changes": 3}}
    assert [(each["previous"], each["version"]) for each in status["notices"]] == [("a", "b")]


def test_a_lift_stays_below_the_truth_and_follows_corrections():
    rng = random.Random(0)
    events = [e for id in range(600) for e in labelled([id], rng.random() < 0.92, chance=0.5)]
    learner = fold(events)
    assert 1.5 <= learner.live.lift("m", ("math",)) < 2.44
    assert learner.live.lift("m", ("math", "law")) == 0
    assert not fold((label(id, id % 2 == 0) for id in range(600)), learner).live.lifts


def test_only_a_model_profiled_as_weak_is_lifted():
    policy = make_policy(make_records(("m", "n"), 300), ("m", "n"), max_failure_rate=0.2)
    learner = Learner(policy)
    for domain in ("math", "trivia"):
        ids = [f"{domain}{number}" for number in range(100)]
        fold(labelled(ids, True, chance=0.5, domain=domain, revision=policy.revision), learner)
    assert list(learner.live.lifts) == [("m", "trivia")]


def test_praise_alone_earns_no_lift():
    events = [audit(id, 0.5) for id in range(600)] + [label(id, True) for id in range(0, 600, 2)]
    assert fold(events).live is FRESH


def test_the_state_stops_growing(monkeypatch):
    monkeypatch.setattr(sample, "WINDOW", 50)
    monkeypatch.setattr(learner_module, "WINDOW", 50)
    monkeypatch.setattr("router.learning.arbiter._MAX_EXAMPLES", 50)
    monkeypatch.setattr("router.learning.arbiter._DROPPED_EXAMPLES", 1)
    learner, sizes = Learner(POLICY), []
    for ids in (range(1000, 1400), range(1400, 3000)):
        fold([*labelled(ids, True, chance=0.999), *(label(-id, True) for id in ids)], learner)
        sizes.append(len(json.dumps(learner.snapshot())))
    assert sizes[1] < sizes[0] * 1.05


ids, models = st.sampled_from("abcdefgh"), st.sampled_from("mn")
chances = st.sampled_from([None, 0.0, 0.001, 0.5, 0.999, 1.0])
scoreds = st.builds(Scored, models, chances, chances, chances, st.none() | ids)
domains, revisions = st.sampled_from([(), ("x",), ("x", "y")]), st.sampled_from([None, None, "v"])
any_event = st.one_of(
    st.builds(
        Audited,
        *(ids, ids, st.sampled_from(["enforce", "shadow"]), revisions, domains),
        *(st.sampled_from([0.1, 1.0]), st.none() | models, st.tuples(scoreds, scoreds)),
    ),
    st.builds(Asked, ids, scoreds),
    st.builds(Labelled, ids, models, st.booleans(), st.sampled_from(SOURCES), st.booleans()),
    st.builds(TrustSet, models, st.sampled_from([None, "x"]), st.booleans()),
    st.builds(Promoted, ids),
    st.builds(VersionSeen, models, ids),
    st.builds(CanaryGraded, ids, revisions, domains, scoreds, st.booleans()),
)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(any_event, min_size=20, max_size=50), st.integers(0, 50))
def test_a_replica_that_starts_from_a_snapshot_agrees(events, cut):
    events = [*labelled(range(6), False), *events]
    first = fold(events[:cut])
    form = first.snapshot()
    fold(events[cut:], first)

    second = Learner.from_snapshot(POLICY, json.loads(json.dumps(form, allow_nan=False)))
    fold((from_json(json.loads(json.dumps(to_json(each)))) for each in events[cut:]), second)

    assert second.snapshot() == first.snapshot()
    assert (second.live, second.status()) == (first.live, first.status())


def test_the_stored_form_of_an_event_stays_readable():
    form = {"format": 1, "kind": "labelled", "id": "1", "model": "m", "correct": True}
    assert from_json(form | {"source": "test", "added_later": 0}) == label(1, True)


@pytest.mark.parametrize("form", [None, {}, {"format": 2}, {"format": 1, "kind": "asked"}])
def test_what_cannot_be_read_is_a_clear_error(form):
    with pytest.raises(StoreError, match="event in the store cannot be read"):
        from_json(form)
    with pytest.raises(StoreError, match="snapshot in the store cannot be read"):
        Learner.from_snapshot(POLICY, form)


def test_the_error_rate_is_over_delivered_answers_alone():
    events = [*labelled(range(3), False), *labelled(range(3, 10), True)]
    status = fold([*events, *(audit(id, delivered=None) for id in range(10, 40))]).status()
    wanted = binomtest(3, 10).proportion_ci(method="wilsoncc")
    assert status["confident_failure_rate"]["estimate"] == pytest.approx(3 / 40)
    assert status["error_rate"] == pytest.approx(
        {"estimate": 0.3, "low": wanted.low, "high": wanted.high}, abs=1e-6
    )


def test_complaints_alone_cannot_put_the_run_failure_rate_outside_its_interval():
    rng, held = random.Random(0), 0
    for _ in range(100):
        events = []
        for id in map(str, range(100)):
            failed = rng.random() < 0.25
            events.append(RunSeen(id, "enforce", None, gated=True, withheld=rng.random() < 0.2))
            if rng.random() < (0.9 if failed else 0.1):
                events.append(RunLabelled(id, not failed))
        rate = fold(events).status()["runs"]["failure_rate"]
        held += rate["low"] <= 0.25 * 0.8 <= rate["high"]
    assert held >= 95


@pytest.mark.parametrize("outcomes_first", [False, True])
def test_only_trusted_sources_give_a_run_its_outcome(outcomes_first):
    def rate(learner):
        runs = learner.status()["runs"]
        return runs["failure_rate"]["estimate"], runs["labelled"], runs["unlabelled"]

    trusting = Policy(Settings(("m", "n"), trusted_sources=frozenset({"human"})))
    seen = [RunSeen(id, "enforce", None, gated=True, withheld=False) for id in "abcd"]
    given = [RunLabelled("a", False, "human"), RunLabelled("b", False, "test")]
    events = [from_json(to_json(e)) for e in (given + seen if outcomes_first else seen + given)]
    assert rate(fold(events)) == (0.5, 2, 2)
    assert rate(fold(events, Learner(trusting))) == (0.25, 1, 3)

    half = json.loads(json.dumps(fold(events[:2]).snapshot()))
    assert rate(fold(events[2:], Learner.from_snapshot(trusting, half))) == (0.25, 1, 3)
    whole = json.loads(json.dumps(fold(events).snapshot()))
    assert rate(Learner.from_snapshot(trusting, whole)) == (0.25, 1, 3)

    del whole["runs"]["sources"]
    assert rate(Learner.from_snapshot(POLICY, whole)) == (0.5, 2, 2)

    flattered = [*events, RunLabelled("a", True, "outcome")]
    assert rate(fold(flattered, Learner(trusting))) == (0.25, 1, 3)


def test_a_runs_events_count_once_in_any_order_and_survive_a_snapshot():
    step = RunSeen("a", "enforce", None, gated=True, withheld=False)
    events = [
        *(step, step, RunLabelled("a", False)),
        *(
            replace(step, id="b"),
            RunSeen("b", "enforce", None, False, True),
            RunLabelled("b", False),
        ),
        *(RunSeen("ungated", "enforce", None, False, True), RunLabelled("unseen", False)),
        *(replace(step, id="older", revision="another"), replace(step, id="c")),
    ]
    for seed in range(20):
        random.Random(seed).shuffle(events)
        half = fold(from_json(to_json(event)) for event in events[:5])
        restored = Learner.from_snapshot(POLICY, json.loads(json.dumps(half.snapshot())))
        runs = fold(events[5:], restored).status()["runs"]
        assert runs.pop("failure_rate")["estimate"] == 1 / 3
        assert runs == {"gated": 3, "labelled": 1, "unlabelled": 1, "coverage": 2 / 3}
