"""Run by Alembic, inside the transaction and the lock that `agent.db.migrate` holds."""

from alembic import context

from agent.db.migrate import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
