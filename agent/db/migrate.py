"""Apply the Alembic migrations on first use, safely when several processes start at once."""

import threading
from pathlib import Path

from sqlalchemy import Connection, inspect

from agent.db.transaction import transaction
from agent.errors import DatabaseTooNew

# Our own name, so that a database can also hold the user's Alembic history.
VERSION_TABLE = "turnkeep_version"
_SCRIPTS = Path(__file__).parent / "migrations"
_ADVISORY_LOCK = int.from_bytes(b"turnkeep")
_alembic_in_use = threading.Lock()  # Alembic keeps its context in module globals


def known_versions() -> list[str]:
    """Oldest first. Read from the file names, as importing Alembic would slow every start."""
    return sorted(path.name[:4] for path in (_SCRIPTS / "versions").glob("[0-9]*.py"))


def stored_version(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()


def migrate(connection: Connection, name: str) -> None:
    if _is_current(connection, name):
        return
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
    with _alembic_in_use, transaction(connection):
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})")
        if not _is_current(connection, name):
            command.upgrade(config, "head")


def _is_current(connection: Connection, name: str) -> bool:
    stored, known = stored_version(connection), known_versions()
    if stored is not None and stored not in known:
        raise DatabaseTooNew(
            f"The database {name} has schema version {stored!r}, from a newer turnkeep; this one "
            f"knows versions up to {known[-1]!r}. Upgrade turnkeep. Nothing was changed."
        )
    return stored == known[-1]
