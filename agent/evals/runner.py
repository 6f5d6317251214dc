"""Runs a case set, several cases at a time."""

import asyncio
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel

from agent.errors import ConfigurationError, InvalidInput
from agent.evals.case_files import read_cases
from agent.evals.cases import Case, checked_cases
from agent.evals.examiner import ClassifierChoice, Examiner
from agent.evals.recorder import Recorder, planned_cases
from agent.evals.records import CaseResult, Run, Thresholds
from agent.evals.runs import Runs
from agent.evals.sandbox import Conversation, open_sandbox
from agent.graph.compiled import Agent
from agent.memory.scribe import is_language_model
from agent.text import checked_id

_CUT_SHORT = "The run was interrupted in this case. It is not run again: its tools really act."


class Progress(NamedTuple):
    run_id: int
    done: int
    total: int
    result: CaseResult | None
    """The case that was just stored; None at the start."""


ProgressHook = Callable[[Progress], object]


async def evaluate(
    agent: Agent,
    cases: str | os.PathLike[str] | Iterable[Case | Mapping[str, Any]],
    *,
    case_set: str | None = None,
    judge: BaseChatModel | bool = True,
    classifier: ClassifierChoice = "tool",
    thresholds: Thresholds | None = None,
    real_tools: Collection[str] = (),
    concurrency: int = 4,
    on_progress: ProgressHook | None = None,
) -> Run:
    """Run `cases`, a file or a list, and store the run in the agent's database.

    Runs are compared within a `case_set`, by default the file's name. `judge` is a model, False
    for none, or True for the agent's utility model. Of the tools that are not `read`, only those
    named in `real_tools` really run.
    """
    _check_concurrency(concurrency)
    if isinstance(cases, str | os.PathLike):
        case_set = case_set or Path(cases).stem
        planned = await asyncio.to_thread(read_cases, cases)
    else:
        planned = checked_cases((f"case {n}", case) for n, case in enumerate(cases, 1))
    case_set = checked_id(case_set or "default", "name of the case set")
    stored = Runs(agent.parts.settings)
    async with open_sandbox(agent, real_tools) as sandbox:
        judge_model = _judge_model(agent, judge)
        examiner = Examiner(sandbox, planned, classifier, judge_model, thresholds or Thresholds())
        recorder = await Recorder.begin(stored, case_set, examiner.setup, examiner.cases)
        await _work_through(examiner, recorder, concurrency, on_progress)
    return await stored.get(recorder.run_id)


async def resume(
    agent: Agent,
    run_id: int,
    *,
    judge: BaseChatModel | None = None,
    classifier: ClassifierChoice | None = None,
    concurrency: int = 4,
    on_progress: ProgressHook | None = None,
) -> Run:
    """Run the cases that an interrupted run has no result for, with that run's options.

    A judge or a classifier of your own must be given again.
    """
    _check_concurrency(concurrency)
    stored = Runs(agent.parts.settings)
    run = await stored.info(run_id)
    if run.finished_at:
        raise InvalidInput(f"Run {run_id} is {run.status}: nothing is left to resume.")
    setup = run.setup
    classifier = classifier or ("model" if setup.classifier == "model" else "tool")
    judge = _judge_model(agent, judge or setup.judge is not None)
    planned = await planned_cases(stored, run_id)
    async with open_sandbox(agent, setup.real_tools) as sandbox:
        examiner = Examiner(sandbox, planned, classifier, judge, setup.thresholds)
        if changes := examiner.setup.changes_since(setup):
            named = "; ".join(f"{name}: {change}" for name, change in changes.items())
            raise InvalidInput(
                f"Run {run_id} began with another setup ({named}). Restore it, or start a new run."
            )
        recorder = await Recorder.take_over(stored, run_id)
        await _work_through(examiner, recorder, concurrency, on_progress)
    return await stored.get(run_id)


def _check_concurrency(concurrency: int) -> None:
    if concurrency < 1:
        raise ConfigurationError(f"The concurrency is at least 1, not {concurrency}.")


def _judge_model(agent: Agent, judge: BaseChatModel | bool) -> BaseChatModel | None:
    if judge is not True:
        return judge or None
    model = agent.parts.recipe.utility_model or agent.parts.recipe.model
    return model if is_language_model(model) else None


async def _work_through(
    examiner: Examiner, recorder: Recorder, concurrency: int, on_progress: ProgressHook | None
) -> None:
    total = len(examiner.cases)
    positions = await recorder.positions_left()
    done = total - len(positions)
    queue = iter(positions)

    def report(result: CaseResult | None) -> None:
        if on_progress:
            on_progress(Progress(recorder.run_id, done, total, result))

    async def work() -> None:
        nonlocal done
        for position in queue:
            case = examiner.cases[position]
            if examiner.setup.real_tools and not await recorder.claim(position):
                result = await examiner.grade(case, Conversation(case.turns, error=_CUT_SHORT))
            else:
                result = await examiner.examine(case)
            await recorder.record(position, result)
            done += 1
            report(result)

    async with recorder.alive():
        report(None)
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(min(concurrency, len(positions))):
                    workers.create_task(work())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        await recorder.finish()
