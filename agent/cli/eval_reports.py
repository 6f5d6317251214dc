"""How `turnkeep eval` prints runs and comparisons."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from agent.cli.output import as_json_text, local_time, show, show_json, show_table
from agent.evals.comparison import Comparison, Measure
from agent.evals.records import CHAT, CaseResult, Run, RunInfo, RunStatus, Tokens
from agent.text import shortened

if TYPE_CHECKING:
    from agent.evals.runner import Progress

_MOST_LISTED = 20
_SECONDS_BETWEEN_LOG_LINES = 5
_VERDICTS = {True: "passed", False: "FAILED", None: "undecided"}


@contextmanager
def progress_display() -> Iterator[Callable[["Progress"], None]]:
    """On standard error: one line that is rewritten, or in a log a line every few seconds."""
    is_terminal = sys.stderr.isatty()
    shown_at: float | None = None

    def update(progress: "Progress") -> None:
        nonlocal shown_at
        is_due = shown_at is None or time.monotonic() - shown_at > _SECONDS_BETWEEN_LOG_LINES
        if is_terminal or is_due or progress.done == progress.total:
            line = f"Run {progress.run_id}: {progress.done}/{progress.total} cases"
            click.echo("\r" + line if is_terminal else line, nl=not is_terminal, err=True)
            shown_at = time.monotonic()

    try:
        yield update
    finally:
        if is_terminal and shown_at is not None:
            click.echo(err=True)


def _figure(value: float | None, digits: int = 3) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def show_runs(runs: Sequence[RunInfo], as_json: bool, empty: str) -> None:
    if as_json:
        show_json([run.as_data() for run in runs])
        return
    rows = [
        (
            *(run.id, run.case_set, f"{run.status}{' (baseline)' if run.is_baseline else ''}"),
            *(local_time(run.created_at), run.setup.model, f"{run.done}/{run.total}"),
            run.summary and run.summary.passed,
            run.summary and _figure(run.summary.accuracy),
            run.summary and _figure(run.summary.macro_f1),
        )
        for run in runs
    ]
    headings = ["RUN", "CASE SET", "STATUS", "STARTED", "MODEL", "DONE", "PASSED"]
    show_table([*headings, "ACCURACY", "MACRO-F1"], rows, empty)


def show_run(run: Run, *, every_case: bool = False) -> None:
    show(f"Run {run.id} of {run.case_set}: {run.status}, {run.done}/{run.total} cases", bold=True)
    if run.status is RunStatus.INTERRUPTED:
        show(f"The figures are partial. To finish it: turnkeep eval resume {run.id}")
    for name, text in _summary_lines(run).items():
        show(f"{name:<8} {text}")
    if per_class := run.summary.per_class:
        show()
        rows = [
            (label, _figure(c.precision), _figure(c.recall), _figure(c.f1), c.support)
            for label, c in per_class.items()
        ]
        show_table(["INTENT", "PRECISION", "RECALL", "F1", "CASES"], rows, "")
    if confusions := run.summary.confusions:
        show(
            "Confused: " + _some([f"{c.expected} → {c.predicted} ({c.count})" for c in confusions])
        )
    if run.setup.classifier == "tool":
        reachable = {*run.setup.tools, CHAT}
        if odd := [label for label, c in per_class.items() if c.support and label not in reachable]:
            show(f"No tool is named {_some(odd)}. For such labels, pass --classifier model.")
    listed = run.cases if every_case else [case for case in run.cases if _faults(case)]
    if listed:
        show()
        shown = listed if every_case else listed[:_MOST_LISTED]
        cells = [(c.id, _VERDICTS[c.passed], shortened(_faults(c), 140) or None) for c in shown]
        show_table(["CASE", "RESULT", "WHY"], cells, "")
        if len(shown) < len(listed):
            show(f"And {len(listed) - len(shown)} more: turnkeep eval show {run.id} --all")


def _summary_lines(run: Run) -> dict[str, str]:
    summary, setup = run.summary, run.setup
    lines = {
        "Model": setup.model,
        "Cases": f"{summary.passed} passed, {summary.failed} failed ({summary.errors} with an "
        f"error), {summary.undecided} undecided",
        "Intent": f"accuracy {_figure(summary.accuracy)}, macro-F1 {_figure(summary.macro_f1)}",
        "Tools": f"as expected {_figure(summary.tools_accuracy)}; "
        + (f"really run: {_some(setup.real_tools)}" if setup.real_tools else "effects simulated"),
        "Judge": f"{setup.judge or 'none'}: {summary.judged} judged, "
        f"{summary.judge_failed} judge_failed, {summary.no_judge} no_judge",
    }
    if summary.judged:
        means = ", ".join(f"{name} {_figure(s, 2)}" for name, s in summary.mean_scores.items())
        needed = f"mean {setup.thresholds.min_mean:g}, each {setup.thresholds.min_each}"
        lines["Quality"] = f"{means} (of 5; to pass: {needed})"
    lines["Cost"] = f"{_figure(summary.mean_seconds, 2)} s a case; tokens {_used(summary.tokens)}"
    if summary.judge_tokens:
        lines["Cost"] += f"; the judge's {_used(summary.judge_tokens)}"
    return lines


def _used(tokens: Tokens | None) -> str:
    return f"{tokens.input:,} in, {tokens.output:,} out" if tokens else "not reported"


def _faults(case: CaseResult) -> str:
    if case.error:
        return case.error
    faults = []
    if case.intent_ok is False:
        faults.append(f"intent {case.intent}, expected {case.expected_intent}")
    if case.tools_ok is False:
        called = ", ".join(c.tool if c.started else f"{c.tool} (refused)" for c in case.calls)
        faults.append(f"called [{called}], expected [{', '.join(case.expected_tools or ())}]")
    if case.scores and case.quality_ok is False:
        faults.append(f"scores {'/'.join(map(str, case.scores.values))}: {case.judge_reason}")
    if case.judge_error:
        faults.append(f"judge_failed: {case.judge_error}")
    return "; ".join(faults)


def show_case(case: CaseResult, as_json: bool) -> None:
    if as_json:
        show_json(case.model_dump(mode="json"))
        return
    for name, value in case.model_dump(mode="json", exclude_none=True).items():
        show(f"{name}: {value if isinstance(value, str) else as_json_text(value)}")


def show_comparison(comparison: Comparison | None) -> None:
    if comparison is None:
        show("Not compared: no earlier completed run of this case set shares a case.")
        return
    runs = f"Run {comparison.run} against run {comparison.baseline}"
    show(f"{runs}, on the {comparison.shared} cases that they share", bold=True)
    for name, change in comparison.changes.items():
        show(f"Changed {name}: {change}")
    measures = {name: m for name, m in comparison.measures.items() if m.cases}
    rows = [
        (name, m.cases, _figure(m.before), _figure(m.after), _reading(m))
        for name, m in measures.items()
    ]
    if "intent" in measures:
        f1 = map(_figure, (comparison.macro_f1_before, comparison.macro_f1_after))
        rows.insert(1, ("  macro-F1", comparison.intent.cases, next(f1), next(f1), ""))
    show_table(["MEASURE", "CASES", "BEFORE", "AFTER", "DIFFERENCE"], rows, "Nothing to measure.")
    for name, measure in measures.items():
        for kind, ids in (("Broke", measure.broke), ("Fixed", measure.fixed)):
            if ids:
                show(f"{kind} ({name}): {', '.join(ids)}")
    if comparison.regressed:
        worse = ", ".join(name for name, measure in measures.items() if measure.regressed)
        show(f"REGRESSION in {worse}.", fg="red", bold=True)
    elif comparison.inconclusive:
        show(f"INCONCLUSIVE: {comparison.inconclusive}.", fg="yellow", bold=True)
    else:
        show("No regression.", fg="green")


def _reading(measure: Measure) -> str:
    if measure.before == measure.after:
        return "none"
    direction = "better" if (measure.after or 0) > (measure.before or 0) else "worse"
    noise = "exceeds noise" if measure.exceeds_noise else "within noise"
    reading = f"{direction}, {noise} (p={measure.p_value:.3f})"
    is_past_tolerance = measure.regressed and not measure.exceeds_noise
    return f"{reading}, but past the tolerance" if is_past_tolerance else reading
