"""SQL storage: SQLAlchemy Core on worker threads, the same for SQLite and Postgres."""

from agent.db.database import Database
from agent.db.inserts import Rows
from agent.db.session import Conflict

__all__ = ["Conflict", "Database", "Rows"]
