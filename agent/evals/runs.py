"""Stored runs: list, read, compare, pin and delete. None of it needs the agent."""

from sqlalchemy import ColumnElement, Connection, case, delete, exists, func, select

from agent.db import Conflict, Database
from agent.db.schema.evals import baselines, cases, results, runs
from agent.db.sql import Now, upsert
from agent.errors import InvalidInput, NotFound
from agent.evals.comparison import TOLERANCE, Comparison, compare
from agent.evals.records import CaseResult, Run, RunInfo, RunStatus, Setup, Summary
from agent.settings import Settings

_Infos = list[RunInfo]  # inside the class, `list` names the method
_LARGEST_ID = 2**63 - 1

IS_INTERRUPTED = (runs.c.status == RunStatus.RUNNING.value) & (runs.c.alive_until < Now())
_COUNT_DONE = select(func.count()).where(results.c.run == runs.c.id).scalar_subquery()
_INFO = select(
    *runs.c["id", "case_set", "created_at", "finished_at", "total", "setup", "summary"],
    case((IS_INTERRUPTED, RunStatus.INTERRUPTED.value), else_=runs.c.status).label("status"),
    case((runs.c.finished_at.is_(None), _COUNT_DONE), else_=runs.c.total).label("done"),
    exists().where(baselines.c.run == runs.c.id).label("is_baseline"),
).order_by(runs.c.id.desc())


class Runs:
    """The runs in the database that `settings` names."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self.database = Database(self.settings)

    async def list(
        self, *, case_set: str | None = None, pinned: bool = False, limit: int | None = 50
    ) -> _Infos:
        """The newest first."""
        conditions = [] if case_set is None else [runs.c.case_set == case_set]
        if pinned:
            conditions.append(runs.c.id.in_(select(baselines.c.run)))
        return await self.database.read(lambda c: _infos(c, *conditions, limit=limit))

    async def info(self, run_id: int | None = None) -> RunInfo:
        """A run without its cases; by default the newest."""
        return await self.database.read(lambda connection: _info(connection, run_id))

    async def get(self, run_id: int | None = None) -> Run:
        """A run with the cases that are done; by default the newest."""

        def read(connection: Connection) -> Run:
            info = _info(connection, run_id)
            done = read_results(connection, info.id)
            summary = info.summary or Summary.of(done)
            return Run(**dict(info) | {"summary": summary, "cases": done, "done": len(done)})

        return await self.database.read(read, slow=True)

    async def compare(
        self,
        run_id: int | None = None,
        against: int | None = None,
        *,
        tolerance: float = TOLERANCE,
    ) -> Comparison | None:
        """Compare with `against`, or the pinned baseline, or the case set's last completed run.

        None if there is no such run.
        """
        run = await self.get(run_id)
        run.require_completed()
        if against is None:
            against = await self.database.read(lambda c: _baseline_for(c, run), slow=True)
        if against is None:
            return None
        baseline = await self.get(against)
        baseline.require_completed()
        return compare(run, baseline, tolerance)

    async def pin(self, run_id: int) -> RunInfo:
        """Compare the other runs of this run's case set with it, from now on."""
        run = await self.info(run_id)
        run.require_completed()
        await self.database.write(
            lambda connection: connection.execute(
                upsert(connection, baselines)
                .values(case_set=run.case_set, run=run.id)
                .on_conflict_do_update(index_elements=["case_set"], set_={"run": run.id})
            )
        )
        return await self.info(run_id)

    async def unpin(self, case_set: str) -> None:
        statement = delete(baselines).where(baselines.c.case_set == case_set)
        if not await self.database.write(lambda c: c.execute(statement).rowcount):
            raise NotFound(f"The case set {case_set!r} has no pinned baseline.")

    async def delete(self, run_id: int) -> None:
        if (await self.info(run_id)).status is RunStatus.RUNNING:
            raise InvalidInput(f"Run {run_id} is still running.")
        statement = delete(runs).where(runs.c.id == run_id)
        try:
            await self.database.write(lambda c: c.execute(statement), slow=True)
        except Conflict:
            raise InvalidInput(f"Run {run_id} is a pinned baseline. Unpin it first.") from None


def read_results(connection: Connection, run_id: int) -> list[CaseResult]:
    query = select(results.c.result).where(results.c.run == run_id).order_by(results.c.position)
    return [CaseResult.model_validate_json(text) for text in connection.scalars(query)]


def _infos(connection: Connection, *conditions: ColumnElement[bool], limit: int | None) -> _Infos:
    return [
        RunInfo(
            **row._asdict()
            | {
                "setup": Setup.model_validate_json(row.setup),
                "summary": row.summary and Summary.model_validate_json(row.summary),
            }
        )
        for row in connection.execute(_INFO.where(*conditions).limit(limit))
    ]


def _info(connection: Connection, run_id: int | None) -> RunInfo:
    if run_id is None:
        found = _infos(connection, limit=1)
    else:
        found = _infos(connection, runs.c.id == max(0, min(run_id, _LARGEST_ID)), limit=1)
    if not found:
        raise NotFound("There are no runs." if run_id is None else f"There is no run {run_id}.")
    return found[0]


def _baseline_for(connection: Connection, run: RunInfo) -> int | None:
    pinned = select(baselines.c.run).where(
        baselines.c.case_set == run.case_set, baselines.c.run != run.id
    )
    # Two unrelated files may both be called cases.csv, so the earlier run must share a case.
    ours = cases.alias()
    shares_a_case = exists().where(
        cases.c.run == runs.c.id, ours.c.run == run.id, ours.c.fingerprint == cases.c.fingerprint
    )
    last = select(runs.c.id).where(
        runs.c.case_set == run.case_set,
        runs.c.id < run.id,
        runs.c.status == RunStatus.COMPLETED.value,
        shares_a_case,
    )
    found: int | None = connection.scalar(pinned)
    return found or connection.scalar(last.order_by(runs.c.id.desc()).limit(1))
