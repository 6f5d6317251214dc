"""What is stored of a run."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from agent.errors import InvalidInput
from agent.evals.cases import Case
from agent.evals.metrics import IntentMetrics, intent_metrics, mean

CHAT = "chat"
# Predictions that are no label. They count as wrong: leaving them out would flatter the figures.
ERROR = "(error)"
UNCLEAR = "(unclear)"

Score = Annotated[int, Field(ge=1, le=5)]
JudgeStatus = Literal["judged", "judge_failed", "no_judge"]


class RunStatus(StrEnum):
    RUNNING = "RUNNING"
    INTERRUPTED = "INTERRUPTED"
    """Stored as RUNNING, but its process is gone. It can be resumed."""
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    """Every case ended in an error. Such a run measured nothing, and is never a baseline."""


class Scores(BaseModel):
    relevance: Score
    accuracy: Score
    completeness: Score
    helpfulness: Score

    @property
    def values(self) -> list[int]:
        return [self.relevance, self.accuracy, self.completeness, self.helpfulness]


class Thresholds(BaseModel, frozen=True, extra="forbid"):
    """What a judged answer needs to pass."""

    min_mean: float = Field(3.5, ge=1, le=5)
    min_each: Score = 3

    def are_met_by(self, scores: Scores) -> bool:
        values = scores.values
        return min(values) >= self.min_each and sum(values) / len(values) >= self.min_mean


class Setup(BaseModel):
    """What was evaluated, and how. A run is resumed only with the same."""

    model: str
    utility_model: str | None
    prompt: str | None
    """A digest, as are the values of `tools` and `labels`."""
    tools: dict[str, str]
    real_tools: list[str]
    classifier: str
    labels: str | None
    """What a model that classifies may pick from."""
    judge: str | None
    thresholds: Thresholds

    def changes_since(self, earlier: "Setup") -> dict[str, str]:
        changes = {}
        for name, now in self:
            if (before := getattr(earlier, name)) == now:
                continue
            if name == "tools":
                changes[name] = _tool_changes(before, now)
            elif name in ("prompt", "labels"):
                changes[name] = "changed"
            else:
                changes[name] = f"{before or 'none'} → {now or 'none'}"
        return changes


def _tool_changes(before: dict[str, str], now: dict[str, str]) -> str:
    groups = {
        "added": [name for name in now if name not in before],
        "removed": [name for name in before if name not in now],
        "changed": [name for name in now if before.get(name, now[name]) != now[name]],
    }
    return "; ".join(f"{kind} {', '.join(names)}" for kind, names in groups.items() if names)


class Tokens(BaseModel):
    input: int
    output: int

    @classmethod
    def total(cls, parts: Sequence["Tokens | None"]) -> "Tokens | None":
        """None, not zero, where the provider reported none."""
        if not (known := [part for part in parts if part]):
            return None
        return cls(input=sum(p.input for p in known), output=sum(p.output for p in known))

    @classmethod
    def of(cls, message: object) -> "Tokens | None":
        usage = getattr(message, "usage_metadata", None)
        return cls(input=usage["input_tokens"], output=usage["output_tokens"]) if usage else None


class ToolUse(BaseModel):
    tool: str
    arguments: dict[str, Any]
    status: str
    started: bool
    """False for a call that was refused first, as for its arguments."""
    simulated: bool


class CaseResult(Case):
    intent: str
    calls: list[ToolUse]
    answer: str | None = None
    error: str | None = None
    """Why the case could not be run to its end."""
    intent_ok: bool | None = None
    tools_ok: bool | None = None
    quality_ok: bool | None = None
    judge_status: JudgeStatus = "no_judge"
    scores: Scores | None = None
    judge_reason: str | None = None
    judge_error: str | None = None
    passed: bool | None = None
    """None if nothing was checked, or if it hangs on a judge that failed."""
    seconds: float = 0
    tokens: Tokens | None = None
    judge_tokens: Tokens | None = None


class Summary(IntentMetrics):
    passed: int
    failed: int
    undecided: int
    errors: int
    tools_accuracy: float | None
    judged: int
    judge_failed: int
    no_judge: int
    mean_scores: dict[str, float | None]
    """Of the judged cases alone."""
    mean_seconds: float | None
    tokens: Tokens | None
    judge_tokens: Tokens | None

    @classmethod
    def of(cls, results: Sequence[CaseResult]) -> "Summary":
        verdicts = Counter(result.passed for result in results)
        judging = Counter(result.judge_status for result in results)
        scores = [result.scores for result in results if result.scores]
        return cls(
            **dict(intent_metrics_of(results)),
            passed=verdicts[True],
            failed=verdicts[False],
            undecided=verdicts[None],
            errors=sum(result.error is not None for result in results),
            tools_accuracy=mean(r.tools_ok for r in results if r.tools_ok is not None),
            judged=judging["judged"],
            judge_failed=judging["judge_failed"],
            no_judge=judging["no_judge"],
            mean_scores={n: mean(getattr(s, n) for s in scores) for n in Scores.model_fields},
            mean_seconds=mean(result.seconds for result in results),
            tokens=Tokens.total([result.tokens for result in results]),
            judge_tokens=Tokens.total([result.judge_tokens for result in results]),
        )


def intent_metrics_of(results: Sequence[CaseResult]) -> IntentMetrics:
    pairs = [(r.expected_intent, r.intent) for r in results if r.expected_intent]
    return intent_metrics((e for e, _ in pairs), (p for _, p in pairs))


class RunInfo(BaseModel):
    id: int
    case_set: str
    status: RunStatus
    is_baseline: bool
    created_at: float
    finished_at: float | None
    total: int
    done: int
    setup: Setup
    summary: Summary | None

    def require_completed(self) -> None:
        if self.status is not RunStatus.COMPLETED:
            raise InvalidInput(f"Run {self.id} is {self.status}: only COMPLETED runs are compared.")

    def as_data(self) -> dict[str, Any]:
        """Plain JSON data, with the summary's figures at the top level."""
        data = self.model_dump(mode="json")
        figures = data.pop("summary") or dict.fromkeys(Summary.model_fields)
        return {"id": self.id, "status": self.status.value} | figures | data


class Run(RunInfo):
    summary: Summary
    """Of the cases that are done."""
    cases: list[CaseResult] = Field(repr=False)
