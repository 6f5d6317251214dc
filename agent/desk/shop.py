"""The outside world of the sample desk: a shop with orders, tickets and payments.

It keeps a file of its own, apart from the agent's database, as a real payment service would.
"""

import sqlite3
from contextlib import closing
from typing import Any

GUEST = "guest"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS orders (
    id TEXT PRIMARY KEY, customer TEXT, item TEXT, cents INTEGER, status TEXT);
CREATE TABLE IF NOT EXISTS tickets (
    id INTEGER PRIMARY KEY, request_key TEXT UNIQUE, customer TEXT, subject TEXT);
-- `reference` is not unique: like many payment services, this one pays as often as it is asked.
CREATE TABLE IF NOT EXISTS refunds (
    id INTEGER PRIMARY KEY, reference TEXT, order_id TEXT, cents INTEGER);
INSERT OR IGNORE INTO orders VALUES
    ('1001', 'guest', 'Kettle', 4900, 'delivered'),
    ('1002', 'guest', 'Desk lamp', 2500, 'shipped'),
    ('2001', 'alice', 'Headphones', 12900, 'delivered'),
    ('3001', 'bob', '保温杯', 1800, 'delivered');
"""
_REFUNDED = "(SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = orders.id)"


class Shop:
    def __init__(self, path: str) -> None:
        self._path = path

    def order(self, order_id: str, customer: str) -> dict[str, Any] | None:
        query = f"SELECT *, {_REFUNDED} AS refunded_cents FROM orders WHERE id = ? AND customer = ?"
        return next(iter(self._run(query, order_id, customer)), None)

    def open_ticket(self, request_key: str, customer: str, subject: str) -> int:
        [ticket] = self._run(
            "INSERT INTO tickets (request_key, customer, subject) VALUES (?, ?, ?) "
            "ON CONFLICT (request_key) DO UPDATE SET subject = subject RETURNING id",
            *(request_key, customer, subject),
        )
        return int(ticket["id"])

    def pay_back(self, reference: str, order_id: str, cents: int) -> dict[str, Any] | None:
        """None if that would be more than is left of the order."""
        paid = self._run(
            "INSERT INTO refunds (reference, order_id, cents) SELECT ?, id, ? FROM orders "
            f"WHERE id = ? AND cents - {_REFUNDED} >= ? RETURNING *",
            *(reference, cents, order_id, cents),
        )
        return next(iter(paid), None)

    def refunds(self, reference: str | None = None) -> list[dict[str, Any]]:
        query = "SELECT * FROM refunds WHERE reference = coalesce(?, reference)"
        return self._run(query, reference)

    def _run(self, statement: str, *parameters: object) -> list[dict[str, Any]]:
        with closing(sqlite3.connect(self._path, isolation_level=None)) as connection:
            connection.row_factory = sqlite3.Row
            connection.executescript(_SCHEMA)
            return [dict(row) for row in connection.execute(statement, parameters)]
