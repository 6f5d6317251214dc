"""Evaluation runs. Nothing here comes from a user's thread. Times are Unix seconds."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    Table,
    Text,
    false,
)

from agent.db.schema import metadata
from agent.db.sql import AnyText, Now, RowKey

runs = Table(
    "turnkeep_eval_runs",
    metadata,
    Column("id", RowKey, primary_key=True),
    Column("case_set", AnyText, nullable=False),
    Column("status", Text, nullable=False),
    Column("setup", Text, nullable=False),  # JSON, like `summary`, `definition` and `result`
    Column("summary", Text),
    Column("total", Integer, nullable=False),
    Column("created_at", Double, nullable=False, server_default=Now()),
    Column("finished_at", Double),
    # A RUNNING run whose process has stopped renewing this was interrupted.
    Column("alive_until", Double, nullable=False),
    Column("holder", BigInteger, nullable=False),
    Index("turnkeep_eval_runs_by_case_set", "case_set", "id"),
    sqlite_autoincrement=True,
)

# Stored with the run, so that resuming it does not depend on a file that may have changed.
cases = Table(
    "turnkeep_eval_cases",
    metadata,
    Column("run", BigInteger, ForeignKey(runs.c.id, ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("fingerprint", Text, nullable=False),
    Column("definition", Text, nullable=False),
    # Set before a case whose tools really act, so that no process runs it a second time.
    Column("claimed", Boolean, nullable=False, server_default=false()),
    Index("turnkeep_eval_cases_by_fingerprint", "run", "fingerprint"),
)

results = Table(
    "turnkeep_eval_results",
    metadata,
    # Invariant "one result a case": a process that was taken for dead cannot add a second.
    Column("run", BigInteger, primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("result", Text, nullable=False),
    ForeignKeyConstraint(["run", "position"], [cases.c.run, cases.c.position], ondelete="CASCADE"),
)

baselines = Table(
    "turnkeep_eval_baselines",
    metadata,
    # Invariant "one baseline a case set".
    Column("case_set", AnyText, primary_key=True),
    Column("run", BigInteger, ForeignKey(runs.c.id), nullable=False),
)
