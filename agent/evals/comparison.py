"""What changed between two runs, on the cases that both have."""

from collections.abc import Callable, Sequence

from pydantic import BaseModel

from agent.errors import InvalidInput
from agent.evals.metrics import mean, p_value
from agent.evals.records import CaseResult, Run, intent_metrics_of

SIGNIFICANCE = 0.05
TOLERANCE = 0.05
_CRITERIA = 4
_SCORE_RANGE = 4  # from 1 to 5

Pair = tuple[CaseResult, CaseResult]


class Measure(BaseModel):
    """One figure of both runs, over the shared cases that have it in both."""

    cases: int
    before: float | None
    after: float | None
    broke: list[str]
    fixed: list[str]
    p_value: float
    exceeds_noise: bool
    regressed: bool


class Comparison(BaseModel):
    run: int
    baseline: int
    regressed: bool
    inconclusive: str | None
    """Why these runs cannot show that nothing got worse."""
    changes: dict[str, str]
    """What differs besides the results: cases, model, prompt, tools, judge and so on."""
    shared: int
    added: list[str]
    removed: list[str]
    edited: list[str]
    intent: Measure
    macro_f1_before: float | None
    macro_f1_after: float | None
    tools: Measure
    quality: Measure
    """The judge's mean score. A case flips when it crosses the newer run's thresholds."""
    answered: Measure
    """The share of cases that ended without an error."""

    @property
    def measures(self) -> dict[str, Measure]:
        return {name: value for name, value in self if isinstance(value, Measure)}


def compare(run: Run, baseline: Run, tolerance: float = TOLERANCE) -> Comparison:
    """A figure has regressed if it fell beyond noise, or by more than `tolerance` of its range.

    Noise alone will not do: four cases can never exceed it, even if all of them break.
    """
    if not 0 <= tolerance <= 1:
        raise InvalidInput(f"The tolerance is a share from 0 to 1, not {tolerance}.")
    earlier, current = ({case.id: case for case in r.cases} for r in (baseline, run))
    same_id = [(earlier[id], case) for id, case in current.items() if id in earlier]
    pairs = [(old, new) for old, new in same_id if old.fingerprint == new.fingerprint]
    shared = {new.id for _, new in pairs}
    unshared = {
        "added": [id for id in current if id not in earlier],
        "removed": [id for id in earlier if id not in current],
        "edited": [new.id for _, new in same_id if new.id not in shared],
    }
    changes = run.setup.changes_since(baseline.setup)
    if counts := [f"{len(ids)} {kind}" for kind, ids in unshared.items() if ids]:
        changes["cases"] = ", ".join(counts)

    def check(is_right: Callable[[CaseResult], bool | None]) -> Measure:
        return _measure(pairs, is_right, is_right, tolerance)

    thresholds = run.setup.thresholds
    measures = {
        "intent": check(lambda case: case.intent_ok),
        "tools": check(lambda case: case.tools_ok),
        "answered": check(lambda case: case.error is None),
        "quality": _measure(
            pairs,
            lambda case: sum(case.scores.values) if case.scores else None,
            lambda case: thresholds.are_met_by(case.scores) if case.scores else None,
            tolerance * _SCORE_RANGE,
            points_per_unit=_CRITERIA,
        ),
    }
    return Comparison(
        run=run.id,
        baseline=baseline.id,
        regressed=any(measure.regressed for measure in measures.values()),
        inconclusive=_why_inconclusive(pairs),
        changes=changes,
        shared=len(pairs),
        macro_f1_before=intent_metrics_of([old for old, _ in pairs]).macro_f1,
        macro_f1_after=intent_metrics_of([new for _, new in pairs]).macro_f1,
        **unshared,
        **measures,
    )


def _measure(
    pairs: Sequence[Pair],
    points: Callable[[CaseResult], int | None],
    is_good: Callable[[CaseResult], bool | None],
    tolerated_drop: float,
    points_per_unit: int = 1,
) -> Measure:
    before, after, broke, fixed = [], [], [], []
    for old, new in pairs:
        if (old_points := points(old)) is None or (new_points := points(new)) is None:
            continue
        before.append(old_points)
        after.append(new_points)
        if is_good(old) and not is_good(new):
            broke.append(new.id)
        elif is_good(new) and not is_good(old):
            fixed.append(new.id)
    chance = p_value(new - old for old, new in zip(before, after, strict=True))
    drop = (sum(before) - sum(after)) / (len(before) * points_per_unit or 1)
    return Measure(
        cases=len(before),
        before=mean(value / points_per_unit for value in before),
        after=mean(value / points_per_unit for value in after),
        broke=broke,
        fixed=fixed,
        p_value=chance,
        exceeds_noise=chance < SIGNIFICANCE,
        regressed=drop > tolerated_drop or (drop > 0 and chance < SIGNIFICANCE),
    )


def _why_inconclusive(pairs: Sequence[Pair]) -> str | None:
    if not pairs:
        return "the runs share no case"
    once_judged = [new for old, new in pairs if old.scores]
    lost = sum(case.judge_status == "judge_failed" for case in once_judged)
    if lost * 2 > len(once_judged):
        return f"the judge failed on {lost} of the {len(once_judged)} cases that it scored before"
    return None
