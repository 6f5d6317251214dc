"""Which of a window's messages a request holds, and which a summary replaces.

Both work on groups, so that no cut falls between a reply's calls and their results.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, ToolMessage

from agent.journal.messages import Stored
from agent.memory.excerpts import cut_message, least_tokens, shares

# Messages leave a request in steps of this part of the room, so that the next few requests start
# the same way and hit the provider's prompt cache.
_STEP = 1 / 4


@dataclass(eq=False)
class Group:
    """A message with the results of its calls, or a run of system messages."""

    members: list[Stored] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    tokens: int = 0
    """What it may take up in a request. Less than its size once it is limited."""

    @property
    def first(self) -> BaseMessage:
        return self.members[0].message

    @property
    def least(self) -> list[int]:
        pairs = zip(self.members, self.sizes, strict=True)
        return [min(size, least_tokens(stored.message)) for stored, size in pairs]

    def limit(self, tokens: int) -> None:
        if tokens < self.tokens:
            self.tokens = max(tokens, sum(self.least))

    def shown(self) -> list[Stored]:
        if self.tokens == sum(self.sizes):
            return self.members
        least = self.least
        wants = [size - floor for size, floor in zip(self.sizes, least, strict=True)]
        given = map(sum, zip(least, shares(wants, self.tokens - sum(least)), strict=True))
        return [
            stored if size <= share else Stored(stored.seq, cut_message(stored.message, share))
            for stored, size, share in zip(self.members, self.sizes, given, strict=True)
        ]


def grouped(window: Sequence[Stored], sizes: Sequence[int]) -> list[Group]:
    groups: list[Group] = []
    for stored, size in zip(window, sizes, strict=True):
        message = stored.message
        continues = isinstance(message, ToolMessage) or (
            isinstance(message, SystemMessage)
            and groups
            and isinstance(groups[-1].first, SystemMessage)
        )
        if not continues:
            groups.append(Group())
        groups[-1].members.append(stored)
        groups[-1].sizes.append(size)
        groups[-1].tokens += size
    return groups


def fitted(groups: Sequence[Group], room: int) -> list[Group]:
    """The groups of a request, each limited so that together they take at most `room`.

    Each concession is made only if those before it were not enough.
    """
    asked_at = _current_turn(groups)
    earlier, question = list(groups[:asked_at]), groups[asked_at]
    rounds, latest = list(groups[asked_at + 1 : -1]), list(groups[asked_at + 1 :][-1:])

    def excess() -> int:
        return _total([*earlier, question, *rounds, *latest]) - room

    def limit(some: Iterable[Group], tokens: int) -> None:
        if excess() > 0:
            for group in some:
                group.limit(tokens)

    limit([*earlier, *rounds], room // 2)
    limit(latest, max(room // 2, _total(latest) - excess()))
    limit([*earlier, *rounds], room // 8)
    if excess() > 0:
        earlier = _from_a_question(_without_oldest(earlier, excess(), room))
    # A model that no longer sees a call may make it again, so this turn's calls go last.
    for halvings in range(4, room.bit_length() + 1):
        limit(rounds, room >> halvings)
    rounds = _without_oldest(rounds, excess(), room)
    limit(latest, max(room // 4, _total(latest) - excess()))
    limit([question], question.tokens - excess())
    limit(latest, _total(latest) - excess())
    if excess() > 0:  # even the names of the latest calls do not fit
        latest, question.tokens = [], min(sum(question.sizes), room)
    return [*earlier, question, *rounds, *latest]


def outgrown(groups: Sequence[Group], keep_messages: int, keep_tokens: int) -> list[Group]:
    """The groups that a summary should replace.

    It spares the last group, the current user message and the latest system messages.
    """
    start = len(groups) - 1
    messages, tokens = len(groups[start].members), groups[start].tokens
    while start > 0:
        messages += len(groups[start - 1].members)
        tokens += groups[start - 1].tokens
        if messages > keep_messages or tokens > keep_tokens:
            break
        start -= 1
    asked_at = _current_turn(groups)
    if 0 < start <= asked_at:
        start = len(groups) - len(_from_a_question(groups[start:]))
    elif start > asked_at and sum(len(g.members) for g in groups[start:]) == keep_messages:
        start = min(start + 1, len(groups) - 1)  # makes room for the user's message
    instructions = [group for group in groups if isinstance(group.first, SystemMessage)]
    spared = [groups[asked_at], *instructions[-1:]]
    return [group for group in groups[:start] if group not in spared]


def _current_turn(groups: Sequence[Group]) -> int:
    asked = (i for i in reversed(range(len(groups))) if isinstance(groups[i].first, HumanMessage))
    return next(asked, len(groups) - 1)


def _total(groups: Iterable[Group]) -> int:
    return sum(group.tokens for group in groups)


def _without_oldest(groups: list[Group], excess: int, room: int) -> list[Group]:
    step = math.ceil(room * _STEP)
    to_drop = math.ceil(excess / step) * step
    for index, group in enumerate(groups):
        if to_drop <= 0:
            return groups[index:]
        to_drop -= group.tokens
    return []


def _from_a_question(groups: Sequence[Group]) -> list[Group]:
    """Some providers want a conversation to open with the user."""
    asked = (i for i, group in enumerate(groups) if isinstance(group.first, HumanMessage))
    return list(groups[next(asked, len(groups)) :])
