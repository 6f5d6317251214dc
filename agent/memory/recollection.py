"""What a recall returns. As text, it is what the model reads."""

from datetime import UTC, date, datetime
from typing import Any, NamedTuple


class Line(NamedTuple):
    role: str
    """user, assistant or summary."""
    text: str

    def __str__(self) -> str:
        # Indented, so that no part of a message can pass for another speaker's.
        return f"{self.role}: " + "\n ".join(self.text.splitlines())


class Recalled(NamedTuple):
    """A message or summary that fits the query, with its neighbours where they fit too."""

    thread_id: str
    at: float
    lines: list[Line]

    def __str__(self) -> str:
        return "\n".join([f"[{day_of(self.at)}]", *map(str, self.lines)])


class Recollection(NamedTuple):
    passages: list[Recalled]
    """Best first."""
    degraded: tuple[str, ...] = ()
    """Why the search may have missed something. Empty when all is well."""

    def __str__(self) -> str:
        warnings = [f"The search was incomplete: {reason}." for reason in self.degraded]
        nothing = [] if self.passages else ["Nothing that was searched matches. Try other words."]
        return "\n".join([*warnings, *map(str, self.passages), *nothing])

    def as_data(self) -> dict[str, Any]:
        """As plain JSON data."""
        passages = [
            passage._asdict() | {"lines": [line._asdict() for line in passage.lines]}
            for passage in self.passages
        ]
        return {"passages": passages, "degraded": list(self.degraded)}


def day_of(seconds: float) -> date:
    return datetime.fromtimestamp(seconds, UTC).date()
