"""Web search over real pages, served on loopback: their text, what follow-ups cost, and speed."""

import argparse
import asyncio
import json
import re
import statistics
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from agent import Settings, Web, build_agent
from tests.support.models import FunctionModel
from tests.support.servers import Postgres
from tests.support.talk import on, say
from tests.web.internet import Internet

# Model-labelled: a question about the pages, and a string that its answer holds. Five to a thread.
FOLLOW_UPS = [
    [
        ("How much horsepower does the new Nissan Sentra have?", "149"),
        ("How many jobs is WeWork preparing to cut?", "4,000"),
        ("What does the Delhi oxygen bar charge?", "299"),
        ("How much has Disney spent on its streaming service?", "$3 billion"),
        ("益阳特色种植业每亩年收入是多少？", "6万至8万"),
    ],
    [
        ("drag coefficient of the VW ID. Space Vizzion", "0.24"),
        ("Who founded Oxy Pure?", "Aryavir"),
        ("Will the NFL fine Mason Rudolph?", "will fine"),
        ("话剧《约定无期限》的编剧是谁？", "张晓阳"),
        ("武汉封城时还有多少人口？", "900多万"),
    ],
    [
        ("How much did SoftBank put into the WeWork rescue?", "6.5 billion"),
        ("Space Vizzion battery size", "82 kWh"),
        ("Which Steelers captain wanted Garrett suspended?", "Heyward"),
        ("At which conference did Mayer speak about Disney+?", "Code Media"),
        ("长胜村装了几个摄像头？", "6个摄像头"),
    ],
    [
        ("When does the 2020 Sentra go on sale?", "late January"),
        ("Why did WeWork shelve its IPO?", "grew wary"),
        ("top speed of the Volkswagen electric wagon", "109 mph"),
        ("air quality index in Delhi", "218"),
        ("巡演去了哪些城市？", "石家庄"),
    ],
]


class Round(NamedTuple):
    handed: list[int]
    """Characters that each follow-up hands the model, URLs and marks included."""
    answered: int
    first_seconds: float
    seconds: list[float]


def serve_pages(internet: Internet, data: Path) -> dict[str, dict]:
    """What is expected of each page, by its URL."""
    expected = {}
    for folder in (data / "html_articles", data / "html_zh"):
        for name, labels in json.loads((folder / "expected.json").read_bytes()).items():
            url = internet.serve(
                f"http://{len(expected)}.test/{name}", (folder / name).read_bytes()
            )
            internet.list(url)
            expected[url] = labels
    return expected


def agreement(text: str, labels: dict) -> float:
    """4-gram F1 with the article, or else the share of snippets that are rightly in or out."""
    if "articleBody" not in labels:
        right = [s in text for s in labels["with"]] + [s not in text for s in labels["without"]]
        return statistics.mean(right)
    ours, theirs = _four_grams(text), _four_grams(labels["articleBody"])
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total())


def _four_grams(text: str) -> Counter:
    words = re.findall(r"\w+", text)
    return Counter(zip(words, words[1:], words[2:], words[3:], strict=False))


async def follow_up(web: Web, thread_id: str, questions: list[tuple[str, str]]) -> Round:
    """One search that reads the pages, and then the questions."""
    texts, seconds = [], []
    for query in ["news", *(question for question, _ in questions)]:
        started = time.perf_counter()
        result = await web.search(query, thread_id=thread_id)
        seconds.append(time.perf_counter() - started)
        assert not result.degraded, result.degraded
        texts.append(result.for_model())
    answered = sum(fact in text for (_, fact), text in zip(questions, texts[1:], strict=True))
    return Round([len(text) for text in texts[1:]], answered, seconds[0], seconds[1:])


async def measure(database_url: str, data: Path, rounds: int) -> None:
    with Internet() as internet:
        expected = serve_pages(internet, data)
        settings = Settings(
            database_url=database_url, searxng_url=internet.url, web_results=len(expected)
        )
        web = Web(settings, resolver=internet.resolve, transport=internet.transport())
        graph = build_agent(FunctionModel(), settings=settings)
        texts = {url: (await web.fetch(url)).sources[0].passages[0] for url in expected}
        total = sum(map(len, texts.values()))
        scores = " ".join(f"{agreement(texts[url], expected[url]):.3f}" for url in expected)
        print(f"{database_url.partition(':')[0]}: {total} characters; agreement {scores}")
        for number, questions in enumerate(FOLLOW_UPS[:rounds]):
            await graph.ainvoke(say("hello"), on(str(number)))
            internet.fetched.clear()
            done = await follow_up(web, str(number), questions)
            print(
                f"  {internet.fetched.total()} fetches, {done.answered}/5 answered;"
                f" of the pages' text, largest result {max(done.handed) / total:.1%},"
                f" all five {sum(done.handed) / total:.1%};"
                f" first search {done.first_seconds * 1000:.0f} ms,"
                f" follow-up {statistics.median(done.seconds) * 1000:.0f} ms"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="SQLite alone, and one thread")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    options = parser.parse_args()
    with ExitStack() as stack:
        urls = [f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/web.db"]
        if not options.quick:
            urls.append(stack.enter_context(Postgres()).new_database())
        for url in urls:
            asyncio.run(measure(url, options.data, 1 if options.quick else len(FOLLOW_UPS)))


if __name__ == "__main__":
    main()
