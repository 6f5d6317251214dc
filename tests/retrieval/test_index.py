import asyncio
import math
import random
from collections import Counter

import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings
from sqlalchemy import delete, func, insert, select, update

from agent import InvalidInput, Settings
from agent.db import Conflict, Database
from agent.db.schema import retrieval as tables
from agent.db.schema.journal import journal, threads
from agent.retrieval import Collection, Index, Passage, add, forget_threads, remove

NOTES = Collection("notes")


class Shelf:
    """An index with a handle of its own, as another process would have."""

    def __init__(self, url, embeddings=None, **settings):
        settings = Settings(database_url=url, **settings)
        self.database = Database(settings)
        self.index = Index(self.database, settings, embeddings)

    async def add(self, *passages, to=NOTES):
        batch = await self.index.prepare(passages)
        await self.database.write(lambda c: add(c, to, batch))
        return batch

    async def remove(self, *sources):
        await self.database.write(lambda c: remove(c, NOTES, sources))

    async def texts(self, query, k=10, within=NOTES, **options):
        return [hit.text for hit in (await self.index.search(within, query, k, **options)).hits]

    async def rows(self, statement):
        return await self.database.read(lambda c: c.execute(statement).all())

    async def thread(self, name, *contents):
        def write(connection):
            key = connection.scalar(insert(threads).values(thread_id=name).returning(threads.c.key))
            fixed = {"thread": key, "writer": 1, "turn": 1, "base": 0, "phase": "", "kind": ""}
            for seq, content in enumerate(contents, 1):
                connection.execute(insert(journal).values(seq=seq, content=content, **fixed))
            return key

        return await self.database.write(write)

    async def erase(self, key):
        def write(connection):
            forget_threads(connection, [key])
            connection.execute(delete(threads).where(threads.c.key == key))

        await self.database.write(write)


@pytest.fixture
def shelf(database_url):
    return Shelf(database_url)


async def test_finds_by_stem_character_and_mixed_script(shelf):
    texts = [
        "Refunds are issued weekly",
        "我的猫叫小白",
        "iPhone15的保修期",
        "Café\0 \ud800 IT",
        "?!",
    ]
    await shelf.add(*map(Passage, texts))
    expected = {
        "refunding": 0,
        "NOT \"refund* AND (x:y) -- '; %_\\": 0,
        "are": 0,
        "猫": 1,
        "猫在哪里": 1,
        "ＩＰＨＯＮＥ１５": 2,
        "保修 warranty": 2,
        "cafe\0\ud800": 3,
        "the IT desk": 3,
    }
    for query, at in expected.items():
        assert await shelf.texts(query) == [texts[at]], query
    for query in ("", "*", "狗", "zebra"):
        assert await shelf.texts(query) == []
    with pytest.raises(InvalidInput, match="limit is 2000"):
        await shelf.texts("x" * 2001)


def plain_bm25(documents, query):
    average = sum(map(len, documents.values())) / len(documents)
    scores = Counter()
    for word in set(query):
        holders = {name: words for name, words in documents.items() if word in words}
        rarity = math.log(1 + (len(documents) - len(holders) + 0.5) / (len(holders) + 0.5))
        for name, words in holders.items():
            count = words.count(word)
            scores[name] += rarity * count / (count + 1.2 * (0.25 + 0.75 * len(words) / average))
    return {name: score / max(scores.values()) for name, score in scores.items()}


async def test_scores_are_bm25_through_merges_and_removals(shelf):
    rng = random.Random(1)
    documents = {}

    def words(count):
        return [f"w{int(rng.paretovariate(0.4))}" for _ in range(count)]

    for step in range(50):
        new = {f"{step}.{n}": words(rng.randint(1, 90)) for n in range(rng.randint(1, 20))}
        await shelf.add(*(Passage(" ".join(text), name) for name, text in new.items()))
        documents |= new
        gone = rng.sample(sorted(documents), min(3, len(documents) - 1))
        await shelf.remove(*gone)
        documents = {name: text for name, text in documents.items() if name not in gone}
        query = words(4)
        hits = (await shelf.index.search(NOTES, " ".join(query), 1000)).hits
        assert {h.source: h.score for h in hits} == pytest.approx(
            plain_bm25(documents, query), 1e-4
        )
        assert [h.score for h in hits] == sorted((h.score for h in hits), reverse=True)
    assert len(await shelf.rows(select(tables.segments.c.key))) < 20


async def test_more_passages_than_one_segment_holds(sqlite_url):
    shelf = Shelf(sqlite_url)
    await shelf.add(*(Passage(f"n{n}") for n in range(70_000)))
    for n in (0, 32_768, 65_536, 69_999):
        assert await shelf.texts(f"n{n}") == [f"n{n}"]


async def test_collections_and_sources_are_kept_apart(shelf):
    await shelf.add(Passage("red apple", "a"), Passage("red car", "b"))
    await shelf.add(Passage("red wine"), to=Collection("other"))
    assert await shelf.texts("red") == ["red car", "red apple"]
    assert await shelf.texts("red", sources=["a"]) == ["red apple"]
    assert await shelf.texts("red", within=Collection("none")) == []


async def test_a_failed_transaction_changes_nothing(shelf):
    await shelf.add(Passage("old words", "a"))
    version = await shelf.index.version(NOTES)
    batch = await shelf.index.prepare([Passage("new words", "a")])

    def fail(connection):
        remove(connection, NOTES, ["a"])
        add(connection, NOTES, batch)
        raise KeyError

    with pytest.raises(KeyError):
        await shelf.database.write(fail)
    assert await shelf.texts("words") == ["old words"]
    assert await shelf.index.version(NOTES) == version


async def test_concurrent_writers_lose_nothing(database_url, shelf):
    async def write(writer):
        own = Shelf(database_url)
        for n in range(15):
            await own.add(Passage(f"shared w{writer}x{n}"))
            assert await shelf.texts(f"w{writer}x{n}") == [f"shared w{writer}x{n}"]

    await asyncio.gather(*map(write, range(4)))
    assert len(set(await shelf.texts("shared", 100))) == 60


async def test_journal_passages_follow_the_live_branch(shelf):
    said = ["Hello. I keep bees\0", *["bees bees"] * 9]
    key = await shelf.thread("t", *said)
    await shelf.add(
        Passage(said[0][7:], start=7, thread=key, seq=1),
        *(Passage(said[seq - 1], thread=key, seq=seq) for seq in range(2, 11)),
    )

    async def best():
        (hit,) = (await shelf.index.search(NOTES, "bees", 1)).hits
        return said[hit.seq - 1][hit.start : hit.stop]

    assert await best() == "bees bees"
    discard = update(journal).where(journal.c.seq > 1).values(live=False)
    await shelf.database.write(lambda c: c.execute(discard).rowcount)
    assert await best() == "I keep bees\0"
    assert set(await shelf.rows(select(tables.passages.c.text))) == {(None,)}


async def test_erasure_leaves_an_index_as_if_the_thread_had_never_been(shelf):
    kept, erased = await shelf.thread("kept"), await shelf.thread("erased")
    stays = [Passage(f"plain note {n}", thread=kept) for n in range(20)]
    await shelf.add(*stays[:10], Passage("secret note", thread=erased), *stays[10:])
    await shelf.add(Passage("secret page"), to=Collection("web", erased))
    await shelf.erase(erased)
    blocks = await shelf.rows(select(tables.blocks.c.postings))
    assert [block for (block,) in blocks] == (await shelf.index.prepare(stays)).segments[0].blocks
    with pytest.raises(Conflict):
        await shelf.add(Passage("late", thread=erased))
    await shelf.erase(kept)
    for table in (tables.collections, tables.passages, tables.segments, tables.blocks):
        assert await shelf.rows(select(func.count()).select_from(table)) == [(0,)]


class Topics(Embeddings):
    """One dimension for pets, one for money, and one for all else."""

    fault = None

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        if self.fault:
            return self.fault()
        return [float("dog" in text or "puppy" in text), float("refund" in text), 0.1]


async def test_embeddings_find_other_words_for_the_same_thing(database_url):
    shelf = Shelf(database_url, Topics())
    await shelf.add(Passage("my dog", "a"), Passage("a refund", "b"))
    found = await shelf.index.search(NOTES, "puppy", 1)
    assert (found.hits[0].text, found.degraded) == ("my dog", ())
    other = Shelf(database_url, Topics())
    await other.remove("a")
    await other.add(Passage("their dog", "c"))
    assert await shelf.texts("puppy", 1) == ["their dog"]


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: [math.nan] * 3, list])
async def test_a_failed_embedding_is_reported_and_made_up_for(sqlite_url, fault):
    model = Topics()
    shelf = Shelf(sqlite_url, model)
    model.fault = fault
    assert "2 passages have no" in (await shelf.add(Passage("my dog"), Passage("tax"))).degraded[0]
    found = await shelf.index.search(NOTES, "dog")
    assert found.hits[0].text == "my dog"
    assert "the embedding model" in found.degraded[0]
    assert await shelf.index.embed_missing(NOTES)
    model.fault = None
    assert "2 of 2 passages" in (await shelf.index.search(NOTES, "puppy")).degraded[0]
    assert await shelf.index.embed_missing(NOTES) == ()
    found = await shelf.index.search(NOTES, "puppy")
    assert (found.hits[0].text, found.degraded) == ("my dog", ())


async def test_another_model_of_the_same_size_is_noticed(database_url):
    await Shelf(database_url, DeterministicFakeEmbedding(size=3)).add(*map(Passage, ["dog", "tax"]))
    shelf = Shelf(database_url, Topics())
    found = await shelf.index.search(NOTES, "puppy")
    assert found.hits == []
    assert "no embedding from the current model" in found.degraded[0]
    await shelf.index.embed_missing(NOTES)
    assert await shelf.texts("puppy", 1) == ["dog"]
