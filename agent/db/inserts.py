"""Many rows in one INSERT, without compiling a statement for each shape."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Dialect, Table, TypeDecorator

# Keeps a statement under both databases' limit on parameters.
_ROWS_PER_STATEMENT = 500


class Rows(NamedTuple):
    """Rows for one table. A column that one row gives and another omits is NULL in the other."""

    table: Table
    values: Sequence[Mapping[str, Any]]
    skip_existing: bool = False


def merged(parts: Iterable[Rows]) -> list[Rows]:
    """The same rows in as few statements as possible, tables in order of first mention."""
    groups: dict[tuple[Table, bool], list[Mapping[str, Any]]] = {}
    for table, values, skip_existing in parts:
        groups.setdefault((table, skip_existing), []).extend(values)
    return [
        Rows(table, values[start : start + _ROWS_PER_STATEMENT], skip_existing)
        for (table, skip_existing), values in groups.items()
        for start in range(0, len(values), _ROWS_PER_STATEMENT)
    ]


def insert_rows(connection: Connection, *parts: Rows) -> None:
    dialect = connection.dialect
    for table, values, skip_existing in merged(parts):
        head, row_marks, columns = _shape(dialect, table, frozenset().union(*values))
        parameters = [
            encode(row.get(name), dialect) if encode else row.get(name)
            for row in values
            for name, encode in columns
        ]
        tail = " ON CONFLICT DO NOTHING" if skip_existing else ""
        statement = head + ",".join([row_marks] * len(values)) + tail
        connection.exec_driver_sql(statement, tuple(parameters))


_Encoder = Callable[[Any, Dialect], Any]


@lru_cache(maxsize=256)
def _shape(
    dialect: Dialect, table: Table, names: frozenset[str]
) -> tuple[str, str, list[tuple[str, _Encoder | None]]]:
    columns = [table.c[name] for name in sorted(names)]
    quote = dialect.identifier_preparer.quote
    mark = "?" if dialect.paramstyle == "qmark" else "%s"
    return (
        f"INSERT INTO {quote(table.name)} ({','.join(quote(c.name) for c in columns)}) VALUES ",
        f"({','.join([mark] * len(columns))})",
        [
            (c.name, c.type.process_bind_param if isinstance(c.type, TypeDecorator) else None)
            for c in columns
        ],
    )
