"""What the model is shown of a thread, and what is remembered beyond it.

`tokens` and `excerpts` measure and cut, `window` chooses messages, and `prompts` builds a request.
`summaries`, `profiles` and `recall` each keep one kind of memory, and `upkeep` runs them off the
answer's path. `memory` is the way in.
"""

from agent.memory.memory import Memory

__all__ = ["Memory"]
