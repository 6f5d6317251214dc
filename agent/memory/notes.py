"""What a process notes about recent threads and users, to spare work. It may all be forgotten."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from agent.journal.state import ThreadState
from agent.memory.tokens import message_tokens

K = TypeVar("K")
V = TypeVar("V")


class ProfileView(NamedTuple):
    text: str
    stamp: object
    expires: float
    until_summary: int | None
    """The thread's summary when this was read, if the next one will bring more facts in."""


@dataclass
class Notes:
    budget: int
    """`context_tokens`; less from a provider's refusal until the window is short again."""
    instruction_tokens: int = 0
    """What the last request spent on tools and its system message."""
    failed_summaries: int = 0
    indexed_seq: int = 0
    profile: ProfileView | None = None
    _sizes: dict[int, int] = field(default_factory=dict)

    def sizes(self, state: ThreadState) -> list[int]:
        """The tokens of each message in the window, counted once."""
        known = self._sizes
        self._sizes = sizes = {
            seq: known.get(seq) or message_tokens(message) for seq, message in state.window
        }
        return list(sizes.values())


@dataclass
class UserNotes:
    stamp: object = field(default_factory=object)
    is_caught_up: bool = False
    """Whether this process has looked through all of the user's threads."""

    def profile_changed(self) -> None:
        self.stamp = object()


class Notebook:
    def __init__(self, most_threads: int, budget: int) -> None:
        self._most = max(1, most_threads)
        self._budget = budget
        self._threads: OrderedDict[tuple[int, int], Notes] = OrderedDict()
        self._users: OrderedDict[str, UserNotes] = OrderedDict()
        self._lock = threading.Lock()

    def on(self, state: ThreadState) -> Notes:
        return self._recent(self._threads, (state.key, state.lineage), lambda: Notes(self._budget))

    def about(self, user_id: str) -> UserNotes:
        return self._recent(self._users, user_id, UserNotes)

    def _recent(self, pages: OrderedDict[K, V], key: K, blank: Callable[[], V]) -> V:
        with self._lock:
            page = pages[key] = pages.get(key) or blank()
            pages.move_to_end(key)
            if len(pages) > self._most:
                pages.popitem(last=False)
        return page
