"""Knowledge search: its speed at 100,000 chunks, and its ranking of Chinese questions.

    python -m benchmarks.knowledge [--quick] [--only speed|ranking] [--embeddings MODULE:NAME]

The speed part uses made-up text whose word frequencies follow Zipf's law, and starts its own
Postgres. The ranking part needs ../shared/data/cmrc2018 (Cui et al. 2019, CC BY-SA 4.0).
"""

import argparse
import asyncio
import inspect
import itertools
import json
import math
import pkgutil
import random
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

from agent import Knowledge, Settings
from agent.knowledge import Document
from tests.support.servers import Postgres

CMRC = Path(__file__).parents[2] / "shared" / "data" / "cmrc2018" / "dev.json"
COMMON = "the of and to a in is that for it as was with be by on at this are or"
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprtvz" for vowel in "aiou"]
WORDS = [*COMMON.split(), *map("".join, itertools.product(SYLLABLES, repeat=3))]
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
WORDS_PER_CHUNK = 100
WORDS_PER_QUERY = 8


def chunk_text(number):
    return " ".join(random.Random(number).choices(WORDS, cum_weights=ZIPF, k=WORDS_PER_CHUNK))


def open_knowledge(url, embeddings=None):
    return Knowledge(Settings(database_url=url, knowledge_cache_seconds=0), embeddings=embeddings)


async def timed(function, *arguments):
    started = time.perf_counter()
    result = function(*arguments)
    if inspect.isawaitable(result):
        await result
    return time.perf_counter() - started


async def speed(urls, count, query_count):
    rng = random.Random(0)
    asked = (chunk_text(rng.randrange(count)).split() for _ in range(query_count))
    queries = [" ".join(rng.sample(words, WORDS_PER_QUERY)) for words in asked]
    texts = [chunk_text(number) for number in range(count)]
    searches, building = {}, {}
    for name, url in urls.items():
        knowledge = open_knowledge(url)
        await knowledge.documents()  # makes the tables
        new = (Document(str(number), text) for number, text in enumerate(texts))
        building[name] = await timed(knowledge.add_many, new)
        searches[name] = knowledge.search
        for query in queries:
            await knowledge.search(query)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"{count:,} chunks of {statistics.mean(map(len, texts)):.0f} characters")
    print(f"peak memory of importing and searching, the texts included: {megabytes:.0f} MB\n")

    for name, build in (("bm25s", bm25s_search), ("BM25Retriever", langchain_search)):
        started = time.perf_counter()
        searches[name] = build(texts)
        building[name] = time.perf_counter() - started
    times = {name: [] for name in searches}
    for query in queries:
        for name, search in searches.items():
            times[name].append(await timed(search, query) * 1000)
    slowest = statistics.median(times["BM25Retriever"])
    print("| | chunks imported a second | median search ms | p95 | times BM25Retriever's speed |")
    print("| --- | --- | --- | --- | --- |")
    for name, taken in times.items():
        median, p95 = statistics.median(taken), statistics.quantiles(taken, n=20)[-1]
        rate = count / building[name]
        print(f"| {name} | {rate:,.0f} | {median:.1f} | {p95:.1f} | {slowest / median:.0f} |")


def bm25s_search(texts):
    import bm25s
    import Stemmer

    options = {"stopwords": "en", "stemmer": Stemmer.Stemmer("english"), "show_progress": False}
    index = bm25s.BM25()
    index.index(bm25s.tokenize(texts, **options), show_progress=False)
    return lambda query: index.retrieve(bm25s.tokenize(query, **options), show_progress=False)


def langchain_search(texts):
    from langchain_community.retrievers import BM25Retriever

    return BM25Retriever.from_texts(texts, k=10).invoke


async def ranking(url, embeddings, step):
    """nDCG@10 with one right paragraph for each question. Titles are not indexed."""
    articles = json.loads(CMRC.read_text(encoding="utf-8"))["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    questions = [(qa["question"], p["id"]) for p in paragraphs for qa in p["qas"]][::step]
    variants = {"no model": open_knowledge(url)}
    if embeddings:
        variants["with embeddings"] = open_knowledge(url, embeddings)
    *_, importer = variants.values()
    await importer.add_many(Document(p["id"], p["context"]) for p in paragraphs)
    print(f"\nCMRC 2018: {len(paragraphs)} paragraphs, {len(questions)} questions")
    for name, knowledge in variants.items():
        gain = 0
        for question, answer in questions:
            result = await knowledge.search(question, k=10)
            if result.degraded:
                raise SystemExit(f"A search was degraded: {result.degraded}")
            ids = [hit.document_id for hit in result.hits]
            gain += 1 / math.log2(ids.index(answer) + 2) if answer in ids else 0
        print(f"nDCG@10, {name}: {gain / len(questions):.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--only", choices=["speed", "ranking"])
    parser.add_argument("--embeddings", metavar="MODULE:NAME", help="a LangChain Embeddings")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.only != "ranking":
            with Postgres() as postgres:
                urls = {"SQLite": f"sqlite:///{folder}/a.db", "Postgres": postgres.new_database()}
                asyncio.run(speed(urls, *((2000, 10) if options.quick else (100_000, 40))))
        if options.only != "speed" and not CMRC.exists():
            print("The ranking part is left out: ../shared/data/cmrc2018 is absent.")
        elif options.only != "speed":
            embeddings = options.embeddings and pkgutil.resolve_name(options.embeddings)
            asyncio.run(ranking(f"sqlite:///{folder}/b.db", embeddings, 10 if options.quick else 1))


if __name__ == "__main__":
    main()
