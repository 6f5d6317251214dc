"""Evaluate the configured model at routing Banking77's questions, with a tool for each intent.

Banking77 is by Casanueva et al. 2020 (PolyAI), CC BY 4.0. The intents and questions are drawn with
a fixed seed. The run is stored in the database that the settings name.
"""

import argparse
import asyncio
import csv
import random
from collections import defaultdict
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool

from agent import Settings, build_agent, configured_model
from agent.cli.eval_reports import progress_display, show_run
from agent.evals import Case, evaluate

INTENTS = 8
PROMPT = (
    "You are a bank's front desk. For each question, call the one tool that passes it to the right "
    "team."
)


def drawn_cases(path: Path, each: int) -> list[Case]:
    by_intent = defaultdict(list)
    with path.open(encoding="utf-8", newline="") as file:
        for number, row in enumerate(csv.DictReader(file), 1):
            intent = row["category"].rstrip("?")  # a tool's name cannot hold one
            by_intent[intent].append(Case(id=number, input=row["text"], expected_intent=intent))
    chance = random.Random(0)
    intents = chance.sample(sorted(by_intent), INTENTS)
    return [case for intent in intents for case in chance.sample(by_intent[intent], each)]


def routing_tool(intent: str) -> BaseTool:
    """Its result is the answer, which makes a case one model call."""
    topic = intent.replace("_", " ")
    answer = f"I have passed your question to our team for: {topic}."
    return StructuredTool.from_function(
        lambda: answer,
        name=intent,
        description=f"Pass the question to the team for: {topic}.",
        return_direct=True,
        metadata={"effect": "read"},
    )


async def main(path: Path, each: int, **options: Any) -> None:
    settings = Settings()
    if (model := configured_model(settings)) is None:
        raise SystemExit("Set TURNKEEP_MODEL.")
    cases = drawn_cases(path, each)
    tools = [routing_tool(intent) for intent in sorted({case.expected_intent for case in cases})]
    agent = build_agent(model, tools, settings=settings, system_prompt=PROMPT)
    with progress_display() as on_progress:
        options |= {"concurrency": 1, "on_progress": on_progress}
        run = await evaluate(agent, cases, case_set="banking77", **options)
    show_run(run)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path, help="Banking77's test.csv")
    parser.add_argument("--classifier", choices=["tool", "model"], default="tool")
    parser.add_argument("--judge", action="store_true", help="Have the model score its answers.")
    parser.add_argument("--quick", action="store_true", help="One question an intent, not five.")
    arguments = parser.parse_args()
    each = 1 if arguments.quick else 5
    asyncio.run(main(arguments.csv, each, classifier=arguments.classifier, judge=arguments.judge))
