"""What a process notes about its recent threads, to spare work. Any of it may be forgotten."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field

from agent.journal.state import ThreadState
from agent.memory.tokens import message_tokens


@dataclass
class Notes:
    budget: int
    """`context_tokens`; less from a provider's refusal until the next summary."""
    instruction_tokens: int = 0
    """What the last request spent on tools and its system message."""
    failed_summaries: int = 0
    _sizes: dict[int, int] = field(default_factory=dict)

    def sizes(self, state: ThreadState) -> list[int]:
        """The tokens of each message in the window, counted once."""
        known = self._sizes
        self._sizes = sizes = {
            seq: known.get(seq) or message_tokens(message) for seq, message in state.window
        }
        return list(sizes.values())


class Notebook:
    def __init__(self, most_threads: int, budget: int) -> None:
        self._most_threads = max(1, most_threads)
        self._budget = budget
        self._notes: OrderedDict[tuple[int, int], Notes] = OrderedDict()
        self._lock = threading.Lock()

    def on(self, state: ThreadState) -> Notes:
        key = state.key, state.lineage
        with self._lock:
            notes = self._notes[key] = self._notes.get(key) or Notes(self._budget)
            self._notes.move_to_end(key)
            if len(self._notes) > self._most_threads:
                self._notes.popitem(last=False)
        return notes
