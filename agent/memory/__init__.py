"""What the model is shown of a thread, and what is remembered beyond it.

    requests    `tokens` and `excerpts` measure and cut, `window` chooses, `prompts` assembles
    summaries   `summaries`, written by the `scribe`
    profiles    `extraction` finds `facts`, and `profiles` stores and shows them
    recall      `indexing` feeds the index, and `ranking` turns hits into a `recollection`
    background  `upkeep` starts `jobs`, which carry on from `bookmarks`

`memory` is the way in.
"""

from agent.memory.facts import Fact
from agent.memory.memory import Memory
from agent.memory.recollection import Recollection
from agent.memory.summaries import Episode

__all__ = ["Episode", "Fact", "Memory", "Recollection"]
