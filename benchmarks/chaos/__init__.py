"""A seeded soak: `python -m benchmarks.chaos --help`.

`worker` serves turns, `clients` send them, `faults` harms the processes and servers, and `checker`
reads what the clients, the tool and the provider wrote down. It knows nothing of either stack.
"""
