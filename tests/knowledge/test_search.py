import asyncio
import json
import math
import time

import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.messages import HumanMessage

from agent import InvalidInput, Knowledge, Settings, StorageError, build_agent
from agent.knowledge import Document
from agent.retrieval import Index
from tests.support.models import FunctionModel

TEXTS = {
    "refunds": "Refunds reach your card in five days.",
    "money": "Money back is promised, and money is safe.",
    "delivery": "Parcels arrive in two days.",
}


def utility(rewrite='["refund", "money"]', rerank="[1]"):
    """A model whose reply to each request is a text, or what an async function gives."""

    def reply(messages):
        given = rerank if messages[-1].text.startswith("Passages:") else rewrite
        return given() if callable(given) else given

    return FunctionModel(reply)


async def hang(*_):
    await asyncio.Event().wait()


async def fail(*_):
    raise RuntimeError("the key sk-secret is wrong")


@pytest.fixture
def open_kb(sqlite_url):
    async def open_kb(model=None, embeddings=None, reranker=None, **settings):
        kb = Knowledge(Settings(database_url=sqlite_url, **settings), model, embeddings, reranker)
        await kb.add_many(Document(*each) for each in TEXTS.items())
        return kb

    return open_kb


def ids(result):
    return [hit.document_id for hit in result.hits]


async def test_rewrites_add_to_the_question_and_the_model_reranks(open_kb):
    plain = await (await open_kb()).search("money back")
    assert (ids(plain), plain.degraded) == (["money"], ())
    kb = await open_kb(utility(rerank='Not [1, "x]. ```json\n[2]\n```'))
    result = await kb.search("money back")
    assert result.queries == ("money back", "refund", "money")
    assert (ids(result), result.degraded) == (["refunds", "money"], ())


class ByLength:
    def score(self, pairs):
        return [len(text) for _, text in pairs]


async def by_length(question, texts):
    return map(len, texts)


@pytest.mark.parametrize("reranker", [ByLength(), by_length, lambda _, texts: map(len, texts)])
async def test_a_cross_encoder_reranks_more_than_is_asked_for(open_kb, reranker):
    assert ids(await (await open_kb()).search("days", k=1)) == ["delivery"]
    assert ids(await (await open_kb(reranker=reranker)).search("days", k=1)) == ["refunds"]


@pytest.mark.parametrize(
    ("bad", "why"),
    [(fail, "RuntimeError"), (hang, "timed out"), ("Sure!", "no JSON"), ("[9]", "the reply")],
)
async def test_a_failed_rewrite_or_rerank_falls_back_and_says_why(open_kb, bad, why):
    kb = await open_kb(utility(bad, bad), knowledge_timeout_seconds=1)
    result = await kb.search("days")
    assert ids(result) == ["delivery", "refunds"]
    rewriting, reranking = result.degraded
    assert rewriting.startswith("rewriting failed") and why in rewriting
    assert reranking.startswith("reranking failed") and why in reranking
    assert "sk-secret" not in rewriting + reranking


async def test_a_reranker_must_score_every_text(open_kb):
    result = await (await open_kb(reranker=lambda *_: [1])).search("days")
    assert "one score for each text" in result.degraded[0]


async def test_a_hung_subquery_ends_the_search_at_its_deadline(open_kb, monkeypatch):
    kb = await open_kb(utility('["parcels", "refund"]'), knowledge_timeout_seconds=1)
    search = Index.search
    monkeypatch.setattr(Index, "search", lambda *a: hang() if a[2] == "parcels" else search(*a))
    tasks, started = asyncio.all_tasks(), time.monotonic()
    result = await kb.search("money")
    assert 1 <= time.monotonic() - started < 5
    assert ids(result) == ["money", "refunds"]
    assert result.degraded[0] == "the search for rewrite 1 failed: it timed out"
    assert asyncio.all_tasks() == tasks


async def test_a_hung_embedding_is_cancelled_and_words_still_answer(open_kb):
    class Hung(DeterministicFakeEmbedding):
        aembed_query = hang

    kb = await open_kb(embeddings=Hung(size=8), knowledge_timeout_seconds=1)
    tasks = asyncio.all_tasks()
    result = await kb.search("parcels")
    assert ids(result) == ["delivery"]
    assert "embedding model gave no answer" in result.degraded[0]
    assert asyncio.all_tasks() == tasks


async def test_cancelling_a_search_leaves_no_task(open_kb):
    kb = await open_kb(utility(hang))
    tasks = asyncio.all_tasks()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(kb.search("days"), 0.05)
    assert asyncio.all_tasks() == tasks


async def test_a_dead_model_is_left_alone_and_its_results_are_never_cached(open_kb):
    model = utility(fail, fail)
    kb = await open_kb(model)
    results = [await kb.search("days") for _ in range(5)]
    assert len(model.requests) == 6
    assert all(len(result.hits) == 2 and not result.cached for result in results)
    assert all("breaker is open" in reason for reason in results[-1].degraded)


async def test_a_result_is_reused_until_a_change_or_its_time(open_kb):
    model = utility()
    kb = await open_kb(model)
    first = await kb.search("days")
    expected = first._replace(hits=list(first.hits), cached=True)
    first.hits.clear()
    assert await kb.search("days") == expected
    assert len(model.requests) == 2
    await (await open_kb()).remove("delivery")
    assert "delivery" not in ids(await kb.search("days"))
    brief = await open_kb(knowledge_cache_seconds=0.01)
    await brief.search("days")
    await asyncio.sleep(0.02)
    assert not (await brief.search("days")).cached


async def test_a_search_that_saw_nothing_is_an_error_and_opens_the_breaker(open_kb, monkeypatch):
    kb = await open_kb(knowledge_timeout_seconds=0.05)
    monkeypatch.setattr(Index, "search", hang)
    for why in ["timed out"] * 3 + ["breaker is open"]:
        with pytest.raises(StorageError, match=why):
            await kb.search("days")


async def test_bad_questions_are_refused(open_kb):
    kb = await open_kb()
    for query, k in (("x" * 2001, 1), ("days", 0)):
        with pytest.raises(InvalidInput):
            await kb.search(query, k)


async def ask_agent(kb, settings, query):
    agent = build_agent(FunctionModel(), [kb.tool()], settings=settings)
    message = HumanMessage(f"!knowledge_search {json.dumps({'query': query})}")
    state = await agent.ainvoke({"messages": [message]}, {"configurable": {"thread_id": query}})
    return state["messages"][-2]


async def test_the_model_is_told_sources_and_what_went_wrong(open_kb, settings, tmp_path):
    kb = await open_kb()
    assert kb.tool().metadata["effect"] == "read"
    assert kb.tool().invoke("parcel") == f"[1] source: delivery\n{TEXTS['delivery']}"
    assert "No passage" in (await ask_agent(kb, settings, "zebra")).text
    degraded = (await ask_agent(await open_kb(utility(fail)), settings, "okapi")).text
    assert "rewriting failed" in degraded and "No passage" not in degraded
    broken = Knowledge(Settings(database_url=f"sqlite:///{tmp_path}/no/such.db"))
    failed = await ask_agent(broken, settings, "days")
    assert failed.status == "error" and "unable to open" in failed.text


async def test_chinese_questions_find_their_paragraphs(settings, shared_data):
    articles = json.loads((shared_data / "cmrc2018/dev.json").read_text("utf-8"))["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    # Vectors that mean nothing: the weakest model there could be.
    hybrid = Knowledge(settings, embeddings=DeterministicFakeEmbedding(size=32))
    await hybrid.add_many(Document(p["id"], p["context"]) for p in paragraphs)
    for kb in (Knowledge(settings), hybrid):
        gain = 0
        for paragraph in paragraphs:
            found = ids(await kb.search(paragraph["qas"][0]["question"]))
            gain += (
                1 / math.log2(found.index(paragraph["id"]) + 2) if paragraph["id"] in found else 0
            )
        assert gain / len(paragraphs) >= 0.975
