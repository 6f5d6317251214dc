"""Writes one run as it goes, and keeps it marked as alive."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from sqlalchemy import Connection, Update, insert, select, update

from agent.background import detach
from agent.db import Rows
from agent.db.inserts import insert_rows
from agent.db.schema.evals import cases, results, runs
from agent.db.sql import Now
from agent.errors import InvalidInput, RunError, StorageError
from agent.evals.cases import Case
from agent.evals.records import CaseResult, RunStatus, Setup, Summary
from agent.evals.runs import IS_INTERRUPTED, Runs, read_results
from agent.journal.draft import new_token

_POLL_SECONDS = 0.2


class Recorder:
    def __init__(self, stored: Runs, run_id: int, holder: int) -> None:
        self.run_id = run_id
        self._database = stored.database
        self._lease_seconds = stored.settings.lease_seconds
        self._holder = holder
        self._is_replaced = False

    @classmethod
    async def begin(
        cls, stored: Runs, case_set: str, setup: Setup, planned: Sequence[Case]
    ) -> "Recorder":
        holder = new_token()
        rows = [
            {"position": n, "fingerprint": case.fingerprint, "definition": case.model_dump_json()}
            for n, case in enumerate(planned)
        ]
        new_run = insert(runs).values(
            case_set=case_set,
            status=RunStatus.RUNNING.value,
            setup=setup.model_dump_json(),
            total=len(planned),
            holder=holder,
            alive_until=Now() + stored.settings.lease_seconds,
        )

        def write(connection: Connection) -> int:
            run_id: int = connection.execute(new_run.returning(runs.c.id)).scalar_one()
            insert_rows(connection, Rows(cases, [row | {"run": run_id} for row in rows]))
            return run_id

        return cls(stored, await stored.database.write(write, slow=True), holder)

    @classmethod
    async def take_over(cls, stored: Runs, run_id: int) -> "Recorder":
        """Claim an interrupted run, first waiting out a process that has only just died."""
        recorder = cls(stored, run_id, new_token())
        lease_seconds = stored.settings.lease_seconds
        claim = update(runs).where(runs.c.id == run_id, IS_INTERRUPTED)
        claim = claim.values(holder=recorder._holder, alive_until=Now() + lease_seconds)
        deadline = time.monotonic() + lease_seconds + _POLL_SECONDS
        while not await recorder._changes_a_row(claim):
            if time.monotonic() > deadline:
                raise InvalidInput(f"Run {run_id} was not interrupted: another process has it.")
            await asyncio.sleep(_POLL_SECONDS)
        return recorder

    @asynccontextmanager
    async def alive(self) -> AsyncIterator[None]:
        heartbeat = detach(self._beat())  # on another loop, which a blocking tool cannot stall
        try:
            yield
        finally:
            heartbeat.cancel()
            with suppress(StorageError):  # then the lease runs out by itself
                # With no holder, a beat that is still on its way changes nothing.
                await self._update_run(alive_until=0, holder=0)

    async def _beat(self) -> None:
        while not self._is_replaced:
            with suppress(StorageError):  # the next beat tries again
                renewed = await self._update_run(alive_until=Now() + self._lease_seconds)
                self._is_replaced = not renewed
            await asyncio.sleep(self._lease_seconds / 4)

    async def positions_left(self) -> list[int]:
        left = select(cases.c.position).where(cases.c.run == self.run_id)
        query = left.except_(select(results.c.position).where(results.c.run == self.run_id))
        return await self._database.read(lambda connection: sorted(connection.scalars(query)))

    async def claim(self, position: int) -> bool:
        """True only the first time that any process asks for this case."""
        of_case = (cases.c.run == self.run_id) & (cases.c.position == position)
        return await self._changes_a_row(
            update(cases).where(of_case, ~cases.c.claimed).values(claimed=True)
        )

    async def record(self, position: int, result: CaseResult) -> None:
        row = {"run": self.run_id, "position": position, "result": result.model_dump_json()}
        if self._is_replaced:
            raise RunError(f"Run {self.run_id} was taken over or deleted by another process.")
        await self._database.insert(Rows(results, [row], skip_existing=True))

    async def finish(self) -> None:
        summary = await self._database.read(
            lambda connection: Summary.of(read_results(connection, self.run_id)), slow=True
        )
        total = summary.passed + summary.failed + summary.undecided
        status = RunStatus.FAILED if summary.errors == total else RunStatus.COMPLETED
        await self._update_run(
            status=status.value, summary=summary.model_dump_json(), finished_at=Now()
        )

    async def _update_run(self, **values: Any) -> bool:
        held = (runs.c.id == self.run_id) & (runs.c.holder == self._holder)
        return await self._changes_a_row(update(runs).where(held).values(values))

    async def _changes_a_row(self, statement: Update) -> bool:
        return await self._database.write(lambda c: c.execute(statement).rowcount) > 0


async def planned_cases(stored: Runs, run_id: int) -> list[Case]:
    query = select(cases.c.definition).where(cases.c.run == run_id).order_by(cases.c.position)
    return await stored.database.read(
        lambda c: [Case.model_validate_json(text) for text in c.scalars(query)], slow=True
    )
