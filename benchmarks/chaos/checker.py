"""The verdict, from records that neither stack wrote."""

from collections import Counter
from pathlib import Path

from benchmarks.chaos import script
from benchmarks.chaos.clients import Log


def violations(
    log: Log,
    transcripts: dict[str, list[str]],
    effects: Path,
    rejections: list[str],
    stale_requests: set[str],
) -> dict[str, int]:
    payments = Counter(effects.read_text().split())
    lost = [
        name
        for thread, names in log.acknowledged.items()
        for name in names
        if script.answer(name) not in transcripts[thread]
        or not any(text.startswith(f"Pay {name}.") for text in transcripts[thread])
    ]
    return {
        "acknowledged turns lost": len(lost),
        "effects doubled": sum(count > 1 for count in payments.values()),
        "invalid requests": len(rejections),
        "stale reads": len(log.stale_reads | stale_requests),
        "threads stuck": len(log.stuck),
    }
