"""The SQL saver under ordinary graphs."""

import asyncio
import os
import subprocess
import sys
import threading
from dataclasses import dataclass
from datetime import timedelta
from typing import TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import MessagesState
from langgraph.types import Command, Interrupt, interrupt
from pydantic import BaseModel

from agent import ConfigurationError, InvalidInput, Settings, StorageError, build_agent, build_saver
from agent.checkpoint import THREAD_KEY, commits
from agent.checkpoint.compression import compress, decompress
from agent.checkpoint.queries import read_head
from agent.db import Database
from tests.checkpoint.graphs import (
    Log,
    asker,
    chat,
    delta_log,
    keeper,
    one_node,
    seen,
    sql,
    stored_bytes,
)
from tests.support.models import FunctionModel
from tests.support.servers import wait_until
from tests.support.talk import on, say, transcript

built = []


@dataclass
class Gadget:
    name: str

    def __post_init__(self):
        built.append(self.name)


class Address(BaseModel):
    town: str


class Customer(TypedDict):
    address: Address
    gadgets: list[Gadget]


@pytest.fixture
def saver(database_url):
    return build_saver(Settings(database_url=database_url))


def noise(chars):
    return os.urandom(chars // 2).hex()


async def ids(saver, thread_id="t"):
    return [found.checkpoint["id"] async for found in saver.alist(on(thread_id))]


def in_run(run_id, thread_id="t"):
    return on(thread_id) | {"metadata": {"run_id": run_id}}


def test_a_killed_script_keeps_what_put_returned_and_another_ends_by_itself(settings):
    script = f"""
import asyncio, os
from agent import Settings, build_saver
from tests.checkpoint.graphs import *
graph = chat(build_saver(Settings(database_url={settings.database_url!r})))
graph.invoke(say("sync"), on())
print(asyncio.run(seen(graph)), asyncio.run(seen(graph)), flush=True)
if not os.path.exists("killed"):
    os.mkdir("killed")
    os.kill(os.getpid(), 9)
"""
    runs = [subprocess.run([sys.executable, "-c", script], capture_output=True) for _ in range(2)]
    assert [(run.returncode, run.stdout) for run in runs] == [(-9, b"3 5\n"), (0, b"9 11\n")]


def test_the_sync_interface(settings):
    saver = build_saver(settings)
    graph = delta_log(saver)
    graph.invoke({"log": ["a"]}, in_run("one"))
    graph.invoke({"log": ["b"]}, in_run("two"))
    saver.copy_thread("t", "copy")
    saver.delete_for_runs(["two"])
    saver.prune(["t"])
    assert graph.get_state(on()).values == {"log": ["a", 1]}
    saver.delete_thread("t")
    assert {c.config["configurable"]["thread_id"] for c in saver.list(None)} == {"copy"}
    assert graph.get_state(on("copy")).values == {"log": ["a", 1, "b", 3]}


async def test_a_long_list_costs_only_what_is_added(settings):
    graph = chat(build_saver(settings))
    history = [HumanMessage(noise(200)) for _ in range(1000)]
    await graph.ainvoke({"messages": history}, on())
    before = stored_bytes(settings)
    graph = chat(build_saver(settings))
    assert await seen(graph) == 1002
    assert stored_bytes(settings) - before < 4000
    assert (await graph.aget_state(on())).values["messages"][:1000] == history


@pytest.mark.parametrize("length", [65, 128, 10_000])
async def test_a_long_list_of_small_items_takes_few_rows_and_shares_them(settings, length):
    graph, log = keeper(build_saver(settings)), [noise(200) for _ in range(length)]
    await graph.ainvoke({"value": log[:-1]}, on())
    before = stored_bytes(settings)
    await graph.ainvoke({"value": log}, on())
    assert (await keeper(build_saver(settings)).aget_state(on())).values == {"value": log}
    assert stored_bytes(settings) - before < 12_000
    assert sql(settings, "SELECT count(*) FROM turnkeep_checkpoints")[0][0] < 150


async def test_a_message_that_is_edited_in_place_is_stored_as_edited(settings):
    def edit(state):
        state["messages"][0].content += "!"
        return {"messages": [state["messages"][0]]}

    graph = one_node(MessagesState, edit, build_saver(settings))
    for _ in range(2):
        state = await graph.ainvoke(say("hi"), on(), durability="sync")
    state["messages"][0].content = "not stored"
    assert (await graph.aget_state(on())).values["messages"][0].text == "hi!!"


async def test_a_tuple_key_beside_a_list_of_messages_comes_back(settings):
    value = {(1, 2): "cell", "messages": [HumanMessage("hi", id="1")]}
    await keeper(build_saver(settings)).ainvoke({"value": value}, on("t"))
    assert (await keeper(build_saver(settings)).aget_state(on("t"))).values == {"value": value}


async def test_a_value_that_returns_to_the_state_is_not_sent_again(settings, monkeypatch):
    sent = []
    monkeypatch.setattr(commits, "compress", lambda packed: sent.append(packed) or compress(packed))
    graph = keeper(build_saver(settings))
    for letter in "abcab":
        await graph.ainvoke({"value": letter * 500}, on("t"), durability="exit")
    assert len(sent) == 3


async def test_postgres_finds_the_latest_checkpoint_without_walking_the_thread(postgres_url):
    settings = Settings(database_url=postgres_url)
    await seen(chat(build_saver(settings)))
    past = """INSERT INTO turnkeep_checkpoints (thread, kind, ns, id, slot, data)
        SELECT key, 0, '', '0' || n, '', '' FROM turnkeep_threads, generate_series(1, 5000) n"""
    pages = "SELECT pg_stat_get_xact_blocks_fetched('turnkeep_checkpoints_pkey'::regclass)"

    def pages_read(connection):
        for _ in range(12):  # until Postgres settles on a plan, while the table is small
            read_head(connection, "t", "", None)
        connection.exec_driver_sql(past)
        before = connection.exec_driver_sql(pages).scalar()
        assert read_head(connection, "t", "", None)
        return connection.exec_driver_sql(pages).scalar() - before

    assert await Database(settings).write(pages_read) < 12


async def test_history_longer_than_a_page(saver):
    graph = one_node(Log, one_node(Log, lambda state: {}), saver)
    for _ in range(20):
        await graph.ainvoke({"log": []}, on())
    every = await ids(saver)
    assert len(every) == 120 and every == sorted(set(every), reverse=True)
    inputs = [c async for c in saver.alist(on(), filter={"source": "input"}, limit=39)]
    assert [c.metadata["source"] for c in inputs] == ["input"] * 39


async def test_the_classes_of_the_state_schema_come_back(settings):
    state = {"address": Address(town="Oslo"), "gadgets": [Gadget("pen")]}
    await one_node(Customer, lambda _: {}, build_saver(settings)).ainvoke(state, on())
    graph = one_node(Customer, lambda _: {}, build_saver(settings))
    assert (await graph.aget_state(on())).values == state


@pytest.mark.parametrize("wrap", [lambda g: g, lambda g: {"deep": [Interrupt(g, "id")]}])
async def test_an_unlisted_class_is_neither_built_nor_passed_off_as_a_dict(settings, wrap):
    value = wrap(Gadget("bomb"))
    await keeper(build_saver(settings)).ainvoke({"value": value}, on())
    built.clear()
    with pytest.raises(ConfigurationError, match=r"Gadget.*allowed_classes"):
        await keeper(build_saver(settings)).aget_state(on())
    assert built == []
    naming = settings.model_copy(update={"checkpoint_classes": f"a.B, {__name__}.Gadget"})
    for saver in (build_saver(settings, allowed_classes=[Gadget]), build_saver(naming)):
        assert (await keeper(saver).aget_state(on())).values == {"value": value}


async def test_the_classes_of_a_subgraphs_schema_come_back(settings):
    inner = one_node(Customer, lambda state: {"gadgets": [Gadget(interrupt("name?"))]})

    async def outer(_):
        state = await inner.ainvoke({"address": Address(town="Oslo")})
        return {"log": [state["address"].town]}

    await one_node(Log, outer, build_saver(settings)).ainvoke({"log": []}, on())
    graph = one_node(Log, outer, build_saver(settings))
    assert await graph.ainvoke(Command(resume="pen"), on()) == {"log": ["Oslo"]}


async def test_a_listed_class_that_cannot_be_found_is_an_error(settings):
    @dataclass
    class Local:
        number: int

    graph = keeper(build_saver(settings, allowed_classes=[Local]))
    await graph.ainvoke({"value": Local(1)}, on())
    with pytest.raises(ConfigurationError, match="top level"):
        await graph.aget_state(on())


async def test_a_pickle_is_read_only_by_the_serde_that_asks_for_it(settings):
    pickling = keeper(build_saver(settings, serde=JsonPlusSerializer(pickle_fallback=True)))
    await pickling.ainvoke({"value": range(3)}, on())
    assert (await pickling.aget_state(on())).values == {"value": range(3)}
    with pytest.raises(StorageError, match="pickle"):
        await keeper(build_saver(settings)).aget_state(on())


class Cipher:
    def encrypt(self, plain):
        pad = os.urandom(len(plain))
        return "pad", pad + bytes(a ^ b for a, b in zip(plain, pad, strict=True))

    def decrypt(self, _, data):
        half = len(data) // 2
        return bytes(a ^ b for a, b in zip(data[:half], data[half:], strict=True))


async def test_an_encrypting_serde_covers_values_writes_and_metadata(settings):
    graph = chat(build_saver(settings, serde=EncryptedSerializer(Cipher())))
    await graph.ainvoke(say("secret"), on(note="secret"))
    assert await seen(graph) == 3
    rows = sql(settings, "SELECT data FROM turnkeep_checkpoints")
    assert rows and not any(b"secret" in decompress(data) for [data] in rows)


def test_the_dictionary_still_reads_what_it_wrote():
    stored = bytes.fromhex("28b52ffd2433950000286d6f64656c034000f06603ca3ccfc6830119678457")
    assert decompress(stored) == b"\xb1additional_kwargs\xb0channel_versions\xafbranch:to:model"


@pytest.mark.parametrize(
    "damage", ["UPDATE turnkeep_checkpoints SET data = x'00'", "DELETE FROM turnkeep_checkpoints"]
)
async def test_a_damaged_value_is_an_error_and_never_an_empty_state(settings, damage):
    await seen(chat(build_saver(settings)), noise(500))
    sql(settings, damage + " WHERE kind = 2")
    with pytest.raises(StorageError, match="checkpoint"):
        await seen(chat(build_saver(settings)))


async def test_bad_input_is_refused_and_stores_nothing(settings):
    saver = build_saver(settings)
    await seen(chat(saver))
    await seen(chat(saver), thread_id="u")
    before = stored_bytes(settings)
    with pytest.raises(ConfigurationError, match="thread_id"):
        await saver.aget_tuple({"configurable": {}})
    with pytest.raises(InvalidInput, match="limit"):
        await seen(chat(saver), thread_id="x" * 5000)
    with pytest.raises(InvalidInput, match="exists"):
        await saver.acopy_thread("t", "u")
    with pytest.raises(InvalidInput, match="strategy"):
        await saver.aprune(["t"], strategy="keep_last")
    with pytest.raises(InvalidInput, match="list"):
        await saver.aprune("tu", strategy="delete")
    assert stored_bytes(settings) == before


@pytest.mark.parametrize("durability", ["async", "exit"])
async def test_pruning_keeps_what_a_delta_channel_needs(saver, durability):
    graph, expected = delta_log(saver, snapshot_frequency=5), []
    for turn in range(7):
        expected += ["said", len(expected) + 1]
        await graph.ainvoke({"log": ["said"]}, on(), durability=durability)
        if turn == 3:
            await graph.aupdate_state(on(), {"log": ["edit"]})
            expected.append("edit")
        if turn == 4:
            await graph.aupdate_state(on(), None, as_node="__copy__")
        await saver.aprune(["t"])
        assert (await graph.aget_state(on())).values["log"] == expected
    assert len(await ids(saver)) < 9


async def test_deleting_a_run_keeps_what_a_later_runs_delta_channel_needs(saver):
    graph = delta_log(saver)
    for run in "abc":
        await graph.ainvoke({"log": [run]}, in_run(run))
    await saver.adelete_for_runs(["b"])
    assert (await graph.aget_state(on())).values["log"] == ["a", 1, "b", 3, "c", 5]


async def test_rolling_back_a_resume_brings_the_interrupt_back(saver):
    graph = asker(saver)
    await graph.ainvoke({"log": []}, in_run("asked"))
    await graph.ainvoke(Command(resume="yes"), in_run("answered"))
    await saver.adelete_for_runs(["answered"])
    assert await graph.ainvoke(Command(resume="no"), on()) == {"log": ["no"]}


async def test_pruning_keeps_open_interrupts_in_subgraphs_and_drops_finished_calls(saver):
    graph = one_node(Log, asker(), saver)
    await graph.ainvoke({"log": []}, on())
    await graph.ainvoke(Command(resume="first"), on())
    await graph.ainvoke({"log": []}, on())
    await saver.aprune(["t"])
    assert len(await ids(saver)) == 2
    assert (await graph.ainvoke(Command(resume="second"), on()))["log"][-1] == "second"


async def test_pruning_keeps_an_open_interrupt_on_another_branch(saver):
    graph = asker(saver)
    await graph.ainvoke({"log": []}, on())
    waiting, start = [state.config async for state in graph.aget_state_history(on())]
    await graph.ainvoke({"log": ["fork"]}, start)
    await saver.aprune(["t"])
    assert await graph.ainvoke(Command(resume="yes"), waiting) == {"log": ["yes"]}


async def test_pruning_frees_values_and_another_process_stores_them_again(database_url):
    settings = Settings(database_url=database_url)
    graph, large = keeper(build_saver(settings)), noise(50_000)

    def prune_elsewhere(state):
        build_saver(settings).prune(["t"])
        return {"value": large}

    await graph.ainvoke({"value": large}, on())
    pruning = one_node(graph.builder.state_schema, prune_elsewhere, graph.checkpointer)
    await pruning.ainvoke({"value": "small"}, on(), durability="sync")
    assert (await keeper(build_saver(settings)).aget_state(on())).values == {"value": large}
    if database_url.startswith("sqlite"):
        await graph.ainvoke({"value": "small"}, on())
        await graph.checkpointer.aprune(["t"])
        assert stored_bytes(settings) < 1000


async def test_pruning_while_turns_run_loses_nothing(database_url):
    settings = Settings(database_url=database_url)
    pruner, graph = build_saver(settings), chat(build_saver(settings))

    async def talk(thread_id):
        for turn in range(8):
            assert await seen(graph, "the same " * 30, thread_id) == 2 * turn + 1

    talking = asyncio.gather(*map(talk, "abc"))
    while not talking.done():
        await pruner.aprune(list("abc"))
    await talking
    assert [await seen(chat(build_saver(settings)), thread_id=t) for t in "abc"] == [17] * 3


async def test_a_put_and_an_erasure_do_not_deadlock(postgres_url):
    settings = Settings(database_url=postgres_url)
    saver, database = build_saver(settings), Database(settings)
    await seen(chat(saver), "long " * 100)
    latest = await saver.aget_tuple(on("t"))
    has_begun = threading.Event()

    def erase_once_the_put_waits(connection):
        connection.exec_driver_sql("SELECT FROM turnkeep_threads FOR UPDATE")
        has_begun.set()
        waiting = (
            "SELECT count(*) FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"
        )
        wait_until(lambda: connection.exec_driver_sql(waiting).scalar())
        connection.exec_driver_sql("SELECT FROM turnkeep_checkpoint_threads FOR UPDATE NOWAIT")
        connection.exec_driver_sql("DELETE FROM turnkeep_threads")

    async def put():
        await asyncio.to_thread(has_begun.wait, 30)
        await saver.aput(latest.config, latest.checkpoint | {"id": "next"}, {}, {})

    await asyncio.gather(database.write(erase_once_the_put_waits), put())
    assert len([found async for found in saver.alist(on("t"))]) <= 1


async def test_pruning_by_age_counts_in_a_dry_run(saver):
    for thread_id in "tu":
        await seen(chat(saver), thread_id=thread_id)
    assert await saver.aprune_older_than(timedelta(hours=1)) == 0
    await asyncio.sleep(0.01)
    assert await saver.aprune_older_than(timedelta(0), dry_run=True) == 4
    assert len(await ids(saver)) == 3
    assert await saver.aprune_older_than(timedelta(0)) == 4
    assert len(await ids(saver)) == 1 and await seen(chat(saver)) == 3


async def test_the_servers_versions_and_ours_mix_on_one_thread(settings):
    saver = build_saver(settings)
    server = build_saver(settings)
    server.get_next_version = lambda v, _: f"{int((v or '0').split('.')[0]) + 1:032}.{0.5:.16f}"
    assert [await seen(chat(s)) for s in (saver, server, saver, server)] == [1, 3, 5, 7]


@pytest.mark.parametrize("durability", ["exit", "async"])
async def test_our_agents_checkpoints_point_into_the_journal(settings, durability):
    graph = build_agent(FunctionModel(lambda _: AIMessage(noise(5000))), [], settings=settings)
    for _ in range(2):
        state = await graph.ainvoke(say(noise(5000)), on(), durability=durability)
    assert stored_bytes(settings) < (600 if durability == "exit" else 5000)
    await graph.threads.copy("t", "copy")
    await graph.threads.delete("t")
    found = await build_saver(settings).aget_tuple(on("copy"))
    assert found.checkpoint["channel_values"]["messages"] == state["messages"]
    await graph.checkpointer.aprune(["copy"])
    assert len(await transcript(graph, "copy")) == 4


async def test_a_late_put_does_not_bring_an_erased_thread_back(database_url):
    graph = build_agent(FunctionModel(), [], settings=Settings(database_url=database_url))
    await graph.ainvoke(say("hi"), on())
    saver, key = graph.checkpointer, (await graph.threads.get("t")).key
    last = await saver.aget_tuple(on())
    await graph.threads.delete("t")
    late = {"configurable": last.config["configurable"] | {THREAD_KEY: key}}
    await saver.aput(late, last.checkpoint | {"id": "z"}, {}, {})
    await saver.aput_writes(late, [("messages", [])], "task")
    assert [found async for found in saver.alist(None)] == []
