"""`turnkeep eval`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from agent.cli.common import json_option, limit_option, open_agent, runs_async
from agent.cli.eval_reports import progress_display, show_case, show_comparison, show_run, show_runs
from agent.cli.output import show, show_json
from agent.errors import NotFound, RunError
from agent.evals import DESK_CASES, Comparison, Run, Runs, Thresholds, read_cases
from agent.evals.comparison import TOLERANCE
from agent.evals.records import RunStatus
from agent.settings.imports import imported

WORSE = 3  # click uses 1 for an error and 2 for a wrong command line
_SHARE = click.FloatRange(0, 1)
_DEFAULTS = Thresholds()

run_argument = click.argument("run_id", metavar="[RUN]", type=int, required=False)
against_option = click.option("--against", type=int, metavar="RUN", help="Compare with this run.")
tolerance_option = click.option(
    "--tolerance",
    type=_SHARE,
    default=TOLERANCE,
    show_default=True,
    help="The drop that is no regression, so long as it is within noise.",
)


def running_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        json_option,
        click.option("--fail-under", type=_SHARE, default=0.0, help="The share that must pass."),
        tolerance_option,
        against_option,
        click.option("--concurrency", type=click.IntRange(1), default=4, show_default=True),
        click.option("--classifier", help="tool (the default), model, or module:function."),
        click.option("--judge-model", help="The judge, if not the agent's own model."),
    ):
        command = option(command)
    return command


@click.group()
def evals() -> None:
    """Run cases through the agent, and see which got worse. RUN is the newest run unless given.

    The exit status is 3 for a regression, and 1 for an error.
    """


@evals.command("run")
@click.argument("file", type=click.Path(path_type=Path), default=DESK_CASES)
@click.option("--case-set", help="Runs are compared within it. By default, the file's name.")
@click.option("--encoding", default="utf-8-sig", help="The file's encoding, if not UTF-8.")
@click.option("--real-tool", "real_tools", multiple=True, help="Really run this tool, unapproved.")
@click.option("--no-judge", is_flag=True, help="Check only intents and tools.")
@click.option(
    "--min-mean",
    type=click.FloatRange(1, 5),
    default=_DEFAULTS.min_mean,
    show_default=True,
    help="The mean score that an answer needs.",
)
@click.option(
    "--min-each",
    type=click.IntRange(1, 5),
    default=_DEFAULTS.min_each,
    show_default=True,
    help="The lowest single score that an answer may have.",
)
@running_options
@runs_async
async def run_command(
    file: Path,
    case_set: str | None,
    encoding: str,
    real_tools: tuple[str, ...],
    no_judge: bool,
    min_mean: float,
    min_each: int,
    judge_model: str | None,
    classifier: str | None,
    concurrency: int,
    **reporting: Any,
) -> None:
    """Run the cases of FILE (JSON Lines or CSV), or the sample desk's, and compare the run."""
    if no_judge and judge_model:
        raise click.UsageError("Pass --judge-model or --no-judge, not both.")
    cases = read_cases(file, encoding)
    await _check_baseline(reporting["against"])
    from agent.evals import evaluate

    with progress_display() as on_progress:
        run = await evaluate(
            open_agent(),
            cases,
            case_set=case_set or file.stem,
            judge=_named_model(judge_model) or not no_judge,
            classifier=_named_classifier(classifier or "tool"),
            thresholds=Thresholds(min_mean=min_mean, min_each=min_each),
            real_tools=real_tools,
            concurrency=concurrency,
            on_progress=on_progress,
        )
    await _report(run, **reporting)


@evals.command("resume")
@run_argument
@running_options
@runs_async
async def resume_command(
    run_id: int | None,
    judge_model: str | None,
    classifier: str | None,
    concurrency: int,
    **reporting: Any,
) -> None:
    """Finish an interrupted run. Repeat its --judge-model, and a --classifier of your own."""
    from agent.evals import resume

    await _check_baseline(reporting["against"])
    with progress_display() as on_progress:
        run = await resume(
            open_agent(),
            (await Runs().info(run_id)).id,
            judge=_named_model(judge_model),
            classifier=_named_classifier(classifier) if classifier else None,
            concurrency=concurrency,
            on_progress=on_progress,
        )
    await _report(run, **reporting)


async def _check_baseline(run_id: int | None) -> None:
    """Before the run, which may take long and cost money."""
    if run_id is not None:
        (await Runs().info(run_id)).require_completed()


def _named_model(name: str | None) -> Any:
    from agent import Settings, configured_model

    return configured_model(Settings(model=name)) if name else None


def _named_classifier(name: str) -> Any:
    return imported(name, "--classifier") if ":" in name else name


async def _report(
    run: Run, against: int | None, tolerance: float, fail_under: float, as_json: bool
) -> None:
    is_completed = run.status is RunStatus.COMPLETED
    comparison = (
        await Runs().compare(run.id, against, tolerance=tolerance) if is_completed else None
    )
    if as_json:
        show_json(run.as_data() | {"comparison": comparison and comparison.model_dump()})
    elif is_completed:
        show_run(run)
        show()
        show_comparison(comparison)
    if not is_completed:
        raise RunError(f"Run {run.id} is {run.status}. First error: {run.cases[0].error}")
    if run.summary.passed / run.total < fail_under:
        show(f"{run.summary.passed} of {run.total} passed: under {fail_under:g}.", err=True)
        sys.exit(WORSE)
    _exit_unless_fine(comparison)


def _exit_unless_fine(comparison: Comparison | None) -> None:
    if comparison and (comparison.regressed or comparison.inconclusive):
        sys.exit(WORSE if comparison.regressed else 1)


@evals.command("list")
@click.option("--case-set")
@limit_option(20)
@json_option
@runs_async
async def list_command(as_json: bool, **filters: Any) -> None:
    """List runs, the newest first."""
    show_runs(await Runs().list(**filters), as_json, "No runs.")


@evals.command("show")
@run_argument
@click.option("--case", "case_id", help="Show all that is stored of this case.")
@click.option("--all", "every_case", is_flag=True, help="List every case, not only the failed.")
@json_option
@runs_async
async def show_command(
    run_id: int | None, case_id: str | None, every_case: bool, as_json: bool
) -> None:
    """Show a run's figures, and its cases that failed."""
    run = await Runs().get(run_id)
    if case_id is not None:
        case = next((case for case in run.cases if case.id == case_id), None)
        if case is None:
            raise NotFound(f"Run {run.id} has no result for a case {case_id!r}.")
        show_case(case, as_json)
    elif as_json:
        show_json(run.as_data())
    else:
        show_run(run, every_case=every_case)


@evals.command()
@run_argument
@against_option
@tolerance_option
@json_option
@runs_async
async def compare(run_id: int | None, against: int | None, tolerance: float, as_json: bool) -> None:
    """Compare a run with the pinned baseline, or else its case set's last completed run."""
    comparison = await Runs().compare(run_id, against, tolerance=tolerance)
    if comparison is None:
        raise NotFound("No earlier completed run of that case set shares a case. Pass --against.")
    if as_json:
        show_json(comparison.model_dump())
    else:
        show_comparison(comparison)
    _exit_unless_fine(comparison)


@evals.command()
@run_argument
@click.option("--unpin", metavar="CASE_SET", help="Go back to the last completed run.")
@json_option
@runs_async
async def baseline(run_id: int | None, unpin: str | None, as_json: bool) -> None:
    """Pin RUN as the baseline of its case set. With no RUN, list the baselines."""
    runs = Runs()
    if unpin is not None:
        await runs.unpin(unpin)
    if run_id is not None:
        await runs.pin(run_id)
    show_runs(await runs.list(pinned=True, limit=None), as_json, "No pinned baselines.")


@evals.command()
@click.argument("run_id", metavar="RUN", type=int)
@runs_async
async def delete(run_id: int) -> None:
    """Delete a run and its results."""
    await Runs().delete(run_id)
    show(f"Deleted run {run_id}.")
