"""Memory: what recall finds, what it costs, and whether a long thread slows a turn.

    python -m benchmarks.memory [--quick] [--only locomo|length|recall] [--embeddings MODULE:NAME]

The first part needs ../shared/data/locomo (Maharana et al. 2024, CC BY-NC 4.0). The others use
made-up text, and start their own Postgres and Redis.
"""

import argparse
import asyncio
import gc
import json
import pkgutil
import statistics
import sys
import tempfile
import time
import uuid
from functools import partial
from pathlib import Path

from langchain_core.messages import AIMessage, HumanMessage

from agent import Settings, build_agent
from agent.journal.draft import Draft
from agent.journal.state import ThreadState
from benchmarks.workload import InstantModel, look_up, prose, take_turn
from tests.support.models import FunctionModel
from tests.support.servers import Postgres, Redis
from tests.support.talk import on, say

LOCOMO = Path(__file__).parents[2] / "shared" / "data" / "locomo" / "locomo.json"
RESULT_CHARS = 4000
MESSAGES_PER_THREAD = 200
MESSAGE_CHARS, QUERY_CHARS = 300, 50


def one_line(text):
    return " ".join(text.split())


async def play(graph, model, user, conversation, with_names):
    """Each session is a thread, with the first speaker as its user. Returns each turn's text."""
    texts = {}
    for name, session in conversation.items():
        if not isinstance(session, list):
            continue
        exchanges = []
        for turn in session:
            texts[turn["dia_id"]] = one_line(turn["text"])
            text = f"{turn['speaker']}: {turn['text']}" if with_names else turn["text"]
            if turn["speaker"] == conversation["speaker_a"]:
                exchanges.append([text, None])
            elif exchanges and exchanges[-1][1] is None:
                exchanges[-1][1] = text
            else:
                exchanges.append(["Hello", text])
        for said, answer in exchanges:
            model.function = lambda _, answer=answer: answer or "Bye"
            await graph.ainvoke(say(said), on(f"{user}/{name}", user_id=user))
    return texts


async def locomo(url, embeddings, with_names, quick):
    model = FunctionModel()
    graph = build_agent(
        model,
        settings=Settings(database_url=url, learn_profiles=False),
        utility_model=FunctionModel(lambda _: "A stand-in for a summary."),
        embeddings=embeddings,
    )
    shares = []
    for sample in json.loads(LOCOMO.read_text("utf-8"))[: 1 if quick else None]:
        user = uuid.uuid4().hex
        texts = await play(graph, model, user, sample["conversation"], with_names)
        await graph.memory.catch_up(user)
        for case in sample["qa"]:
            evidence = [texts[name] for name in case["evidence"] if name in texts]
            if evidence and case["category"] != 5:
                found = await graph.memory.recall(case["question"], user_id=user)
                assert not found.degraded, found.degraded
                result = one_line(str(found)[:RESULT_CHARS])
                shares.append([text in result for text in evidence])
    print(
        f"LoCoMo, {'hybrid' if embeddings else 'words alone'}, "
        f"{'with' if with_names else 'without'} speakers' names: "
        f"{statistics.mean(map(statistics.mean, shares)):.3f} of a question's evidence turns, "
        f"{sum(map(sum, shares)) / sum(map(len, shares)):.3f} of all; {len(shares)} questions"
    )


async def medians(rounds, *actions):
    """Milliseconds for each action, taken in turns so that noise falls on all alike."""
    times = [[] for _ in actions]
    for _ in range(rounds):
        for action, taken in zip(actions, times, strict=True):
            started = time.perf_counter()
            await action()
            taken.append((time.perf_counter() - started) * 1000)
    return [statistics.median(taken) for taken in times]


async def length(name, url, redis, turns):
    settings = Settings(database_url=url, redis_url=redis.url)
    graph = build_agent(InstantModel(), [look_up], settings=settings)
    client = redis.client()
    client.flushall()
    for stop, start in ((turns // 5, 0), (turns, turns // 5)):
        for _ in range(start, stop):
            await take_turn(graph, "long")
        await graph.memory.settle()
        await graph.parts.saver.flush()
        gc.collect()
        blocks = sys.getallocatedblocks()
        cached = sum(len(client.dump(key)) for key in client.scan_iter())
        print(f"{name}, turn {stop}: {blocks:,} Python objects, {cached:,} B in Redis")
    for _ in range(35):
        await take_turn(graph, "short")
    short, long = await medians(
        30, partial(take_turn, graph, "short"), partial(take_turn, graph, "long")
    )
    print(f"{name}: turn 50 {short:.1f} ms, turn {turns} {long:.1f} ms, ratio {long / short:.2f}")


async def store_history(graph, user, messages):
    """Straight into the journal: playing so many turns would take a quarter of an hour."""
    for _ in range(messages // MESSAGES_PER_THREAD):
        draft = Draft(ThreadState(uuid.uuid4().hex, user))
        for kind in (HumanMessage, AIMessage) * (MESSAGES_PER_THREAD // 2):
            draft.add_message(kind(prose.take(MESSAGE_CHARS), id=uuid.uuid4().hex))
        await graph.parts.journal.commit(draft, "history_imported")
    started = time.perf_counter()
    await graph.memory.catch_up(user)
    return time.perf_counter() - started


async def recall(name, url, empty_url, messages):
    crowded, alone = (
        build_agent(
            InstantModel(), [look_up], settings=Settings(database_url=each, learn_profiles=False)
        )
        for each in (url, empty_url)
    )
    seconds = await store_history(crowded, "large", messages)
    for graph in (crowded, alone):
        await store_history(graph, "small", 1000)

    async def search(graph, user):
        assert (await graph.memory.recall(prose.take(QUERY_CHARS), user_id=user)).passages

    turn, large, beside, by_itself = await medians(
        30,
        partial(take_turn, crowded, "plain"),
        partial(search, crowded, "large"),
        partial(search, crowded, "small"),
        partial(search, alone, "small"),
    )
    started = time.perf_counter()
    await crowded.memory.erase_user("large")
    print(
        f"{name}: recall over {messages:,} messages {large:.1f} ms, or {large / turn:.1f} turns; "
        f"over 1,000 {by_itself:.1f} ms alone and {beside:.1f} ms beside them. Indexing them "
        f"took {seconds:.1f} s, and erasing their user {time.perf_counter() - started:.1f} s."
    )


async def run(options, folder):
    def sqlite():
        return f"sqlite:///{folder}/{uuid.uuid4().hex}.db"

    if options.only in (None, "locomo") and not LOCOMO.exists():
        print("LoCoMo is left out: ../shared/data/locomo is absent.")
    elif options.only in (None, "locomo"):
        embeddings = options.embeddings and pkgutil.resolve_name(options.embeddings)
        for with_names in (True, False):
            await locomo(sqlite(), embeddings, with_names, options.quick)
    if options.only == "locomo":
        return
    with Postgres() as postgres, Redis() as redis:
        for name, new_url in (("SQLite", sqlite), ("Postgres", postgres.new_database)):
            if options.only in (None, "length"):
                await length(name, new_url(), redis, 250 if options.quick else 5000)
            if options.only in (None, "recall"):
                await recall(name, new_url(), new_url(), 4000 if options.quick else 100_000)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--only", choices=["locomo", "length", "recall"])
    parser.add_argument("--embeddings", metavar="MODULE:NAME", help="a LangChain Embeddings")
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(run(parser.parse_args(), folder))


if __name__ == "__main__":
    main()
