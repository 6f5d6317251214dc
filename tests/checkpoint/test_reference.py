"""Random operations and Redis faults, with `InMemorySaver` as the reference."""

import random
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Interrupt, Overwrite, Send

from agent import Settings, build_saver

THREADS = ["a", "{b}:'\"*", "线程\0"]
NAMESPACES = ["", "", "", "child:1"]


@dataclass
class Order:
    total: Decimal
    items: set


def typed(value):
    """The value with the type of each of its parts."""
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [typed(item) for item in value]
    if isinstance(value, BaseMessage | Order):
        return type(value), typed(vars(value))
    if isinstance(value, Send | Overwrite):
        return type(value), typed(value.arg if isinstance(value, Send) else value.value), value
    return type(value), value


class Trial:
    """Each operation goes to the reference and to one of two savers, as of two processes."""

    def __init__(self, seed, settings, redis):
        self.chance = random.Random(seed)
        self.reference = InMemorySaver(serde=JsonPlusSerializer(allowed_msgpack_modules=[Order]))
        self.savers = [build_saver(settings, allowed_classes=[Order]) for _ in range(2)]
        self.redis = redis
        self.old_values = {}
        self.messages = [self.message() for _ in range(40)]

    def message(self):
        text, pick = self.chance.randbytes(self.chance.randrange(200)).hex(), self.chance.choice
        call = {"name": "f", "args": {"pair": (1, 2.0)}, "id": "c"}
        return pick(
            [
                HumanMessage([{"type": "text", "text": text}], id=text[:8], mood="extra field"),
                HumanMessage(text + pick(["", "\0", "\ud800", "中文"])),
                AIMessage(text, tool_calls=[call], response_metadata={pick([1, "n"]): 1}),
                ToolMessage(text, tool_call_id="c", artifact=pick([None, b"\xff", Decimal(3)])),
            ]
        )

    def value(self):
        some = self.messages[self.chance.randrange(3) : self.chance.randrange(41)]
        return self.chance.choice(
            [
                *(some, some, [*some, self.message(), None, 7], {"messages": some, 1: {"x": some}}),
                *(Overwrite(some), [Send("node", {"state": some})], [], {}, None, True, 1, 1.0),
                *(Decimal("12.50"), datetime.now(UTC), uuid.UUID(int=5), b"\0", (1, 2), {3}),
                *("long " * 500, list(range(300)), [Order(Decimal("0.10"), {"pen"})] * 20),
            ]
        )

    def place(self):
        pick = self.chance.choice
        return {"configurable": {"thread_id": pick(THREADS), "checkpoint_ns": pick(NAMESPACES)}}

    def stored(self, place):
        """Mostly the latest checkpoint, and sometimes an older one."""
        found = list(self.reference.list(place, limit=self.chance.choice([1, 1, 1, 5])))
        return found[-1] if found else None

    async def both(self, method, *args):
        saver = self.savers[self.chance.random() < 0.25]
        expected = await getattr(self.reference, method)(*args)
        assert typed(await getattr(saver, method)(*args)) == typed(expected)

    async def put(self):
        place, checkpoint = self.place(), empty_checkpoint()
        if parent := self.stored(place):
            place = parent.config
            for part in ("channel_values", "channel_versions"):
                checkpoint[part] = parent.checkpoint[part]
            if self.chance.random() < 0.1:  # the same id again replaces
                checkpoint["id"] = parent.checkpoint["id"]
                place = parent.parent_config or place | {"configurable": self.unnamed(place)}
        changed = {}
        for channel in self.chance.sample("xyz", self.chance.randrange(3)):
            changed[channel] = self.reference.get_next_version(None, None)
            checkpoint["channel_values"][channel] = self.value()
            if self.chance.random() < 0.1:
                del checkpoint["channel_values"][channel]
        checkpoint["channel_versions"] |= changed
        metadata = {
            "step": self.chance.randrange(3),
            "a'; --": self.chance.choice([None, {"b": 1}]),
        }
        await self.both("aput", place, checkpoint, metadata, changed)

    def unnamed(self, place):
        return {k: v for k, v in place["configurable"].items() if k != "checkpoint_id"}

    async def put_writes(self):
        if stored := self.stored(self.place()):
            pick = self.chance.choice
            channels = self.chance.sample(
                ["x", "y", "z", "__error__", "__resume__"], pick([1, 2, 3])
            )
            writes = [(channel, self.value()) for channel in channels]
            writes += pick([[], [], [("__interrupt__", [Interrupt(self.value(), "id")])]])
            await self.both("aput_writes", stored.config, writes, pick("tuv"), pick(["", "p", "q"]))

    async def get(self):
        place = self.place()
        if self.chance.random() < 0.3 and (stored := self.stored(place)):
            place = stored.config
        await self.both("aget_tuple", place)

    async def history(self):
        place, pick = self.place(), self.chance.choice
        before = self.stored(place)
        options = {
            "filter": pick([None, {"step": 1}, {"a'; --": {"b": 1}}, {"absent": None}]),
            "before": pick([None, before and before.config]),
            "limit": pick([None, 0, 1, 3]),
        }
        found = [item async for item in pick(self.savers).alist(place, **options)]
        assert typed(found) == typed(list(self.reference.list(place, **options)))

    async def delta_history(self):
        asked = {"config": self.place(), "channels": ["x", "y"]}
        found = await self.savers[0].aget_delta_channel_history(**asked)
        assert typed(found) == typed(self.reference.get_delta_channel_history(**asked))

    async def delete(self):
        await self.both("adelete_thread", self.chance.choice(THREADS))

    async def prune(self):
        """The reference cannot prune, so it is made to drop what we did, but for the latest."""
        thread_id, saver = self.chance.choice(THREADS), self.chance.choice(self.savers)
        await saver.aprune([thread_id])
        kept = {
            c.checkpoint["id"]
            async for c in saver.alist({"configurable": {"thread_id": thread_id}})
        }
        for checkpoints in self.reference.storage[thread_id].values():
            for id in set(sorted(checkpoints)[:-1]) - kept:
                del checkpoints[id]

    async def settle(self):
        for saver in self.savers:
            await saver.flush()

    async def fault(self):
        keys = sorted(self.redis.keys())
        now = {key: value for key, value in zip(keys, self.redis.mget(keys), strict=True) if value}
        self.redis.config_set("maxmemory", 0)
        match self.chance.choice(["flush", "old", "garbage", "swap", "full", "hang up"]):
            case "flush":
                self.redis.flushall()
            case "old" if self.old_values:
                self.redis.mset(self.old_values)
            case "garbage" if now:
                self.redis.mset(
                    {key: value[:-60] + b"A" + value[-59:] for key, value in now.items()}
                )
            case "swap" if now:
                self.redis.mset(dict(zip(now, reversed(now.values()), strict=True)))
            case "full":
                self.redis.config_set("maxmemory", 1)
            case "hang up":
                self.redis.client_kill_filter(_type="normal")
        self.old_values = now | self.old_values

    async def run(self, steps):
        weights = {self.put: 20, self.put_writes: 12, self.get: 40, self.history: 4, self.fault: 5}
        weights |= {self.delta_history: 3, self.delete: 1, self.prune: 2, self.settle: 3}
        for operation in self.chance.choices(list(weights), weights.values(), k=steps):
            await operation()


@pytest.mark.parametrize("seed", [3, 5])
async def test_the_same_answers_and_types_as_in_memory(database_url, redis_server, events, seed):
    settings = Settings(
        database_url=database_url, redis_url=redis_server.url, redis_breaker_seconds=0.01
    )
    await Trial(seed, settings, redis_server.client()).run(300)
    assert {"redis.hit", "redis.miss"} <= set(events)
