"""The truth about each thread: an append-only list of records, and what follows from it.

`records` says what is stored, `state` folds records into a thread, `draft` adds to one, and
`store` commits and loads. `lease`, `turn`, `branches`, `ledger` and `transcript` rest on those.
"""
