"""The tables as they are today, one module for each area. `migrations/` creates them."""

from sqlalchemy import MetaData

metadata = MetaData()
