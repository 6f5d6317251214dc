"""The few pieces of SQL that the two databases spell differently."""

import json
import re
from typing import Any

from sqlalchemy import (
    BigInteger,
    Connection,
    Dialect,
    Double,
    Index,
    Integer,
    Table,
    Text,
    TypeDecorator,
    text,
)
from sqlalchemy.dialects import sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

# SQLite numbers rows by itself only in a column that is spelled INTEGER.
RowKey = BigInteger().with_variant(Integer, "sqlite")

_ESCAPED = "\x1b"
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


class AnyText(TypeDecorator[str]):
    """Text that comes back exactly, even with a NUL or a lone surrogate, which drivers refuse.

    Such a value is stored as ESC followed by its JSON form; all others are stored as they are.
    """

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        if value is None:
            return None
        unstorable = "\x00" in value if value.isascii() else _UNSTORABLE.search(value)
        return _ESCAPED + json.dumps(value) if unstorable or value.startswith(_ESCAPED) else value

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return json.loads(value[1:]) if value and value.startswith(_ESCAPED) else value


class Now(FunctionElement[float]):
    """Unix time by the database's clock, which all processes share."""

    type = Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _postgres_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


def sparse_index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    """An index of only the rows that meet `where`."""
    condition = text(where)
    return Index(name, *columns, unique=unique, sqlite_where=condition, postgresql_where=condition)


def upsert(connection: Connection, table: Table) -> sqlite.Insert:
    """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
    if connection.dialect.name == "sqlite":
        return sqlite.insert(table)
    from sqlalchemy.dialects import postgresql  # slow to import

    return postgresql.insert(table)  # type: ignore[return-value]  # the same methods
