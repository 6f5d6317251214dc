"""Tools: what they declare, how their calls are checked and approved, and how they run."""
