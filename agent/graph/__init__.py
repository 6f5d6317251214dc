"""The compiled graph: the gate around each run, the nodes within it, and their assembly."""
