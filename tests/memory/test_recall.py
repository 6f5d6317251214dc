import asyncio
import json
import re
import threading

import pytest
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage

from agent import InvalidInput, Settings, build_agent, effect
from agent.memory import recall as recall_module
from tests.support.models import FunctionModel, obey
from tests.support.talk import answer, on, say


def terse(messages):
    reply = obey(messages)
    return "Noted." if isinstance(reply, str) and reply.startswith("echo") else reply


def agent_on(url, tools=(), embeddings=None, **settings):
    return build_agent(
        FunctionModel(terse),
        tools,
        settings=Settings(database_url=url, learn_profiles=False, **settings),
        utility_model=FunctionModel(lambda _: "They spoke about zeppelins."),
        embeddings=embeddings,
    )


async def recalled(graph, query, thread="asking", **user):
    state = await graph.ainvoke(say("!recall " + json.dumps({"query": query})), on(thread, **user))
    return answer(state).removeprefix("results: ")


async def test_recall_finds_dated_words_from_any_thread_long_after_the_window_lost_them(
    database_url,
):
    graph = agent_on(database_url, summarize_at=4)
    said = ["My locker code is 4471.", "我的猫叫年糕。", *(f"locker talk {n}" for n in range(5))]
    for text in said:
        await graph.ainvoke(say(text), on(user_id="ann"))

    later = agent_on(database_url)
    found = await recalled(later, "codes of lockers", user_id="ann")
    assert re.match(r"\[\d{4}-\d\d-\d\d\]\nuser: My locker code is 4471.\n", found)
    assert "user: 我的猫叫年糕。" in await recalled(later, "年糕", "t", user_id="ann")
    assert (await recalled(later, "zeppelin", "other", user_id="ann")).count("summary: They") == 1
    assert len(await graph.memory.episodes("t")) == 6


async def test_nobody_recalls_anothers_words(database_url):
    graph = agent_on(database_url)
    owners = {"a": "ann", "b": "Ann", "c": "ann:", "d": "1", "e": None, "f": None}
    for thread, user in owners.items():
        await graph.ainvoke(say(f"the secret is {thread * 5}"), on(thread, user_id=user))
    for thread in owners:
        assert re.findall(r"secret is (\w+)", await recalled(graph, "secret", thread)) == [
            thread * 5
        ]
    assert (await recalled(graph, "secret", "new")).startswith("Nothing")


async def test_the_answer_to_a_matching_question_comes_with_it(sqlite_url):
    graph = agent_on(sqlite_url)
    history = [HumanMessage("Hi"), AIMessage("Which city are you flying to?"), HumanMessage("Lima")]
    await graph.ainvoke({"messages": history}, on(user_id="ann"))
    assert "flying to?\nuser: Lima" in await recalled(graph, "flying", user_id="ann")


async def test_tool_results_are_not_recalled_and_content_blocks_are(sqlite_url):
    @effect("read")
    def page():
        """Read a page."""
        return "walrus"

    model = FunctionModel(lambda m: obey(m) if m[-1].text == "!page" else "Done.")
    graph = build_agent(model, [page], settings=Settings(database_url=sqlite_url))
    await graph.ainvoke(say("!page"), on())
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,walrus"}}
    await graph.ainvoke(say([image, {"type": "text", "text": 'an "otter"\0'}]), on())
    assert not (await graph.memory.recall("walrus", thread_id="t")).passages
    assert 'user: an "otter"\0' in str(await graph.memory.recall("otter", thread_id="t"))


async def test_the_result_is_bounded_and_shows_the_matching_part_of_a_long_message(sqlite_url):
    graph = agent_on(sqlite_url, recall_chars=900)
    filler = "Nothing of note happened. " * 2000
    for n in range(8):
        await graph.ainvoke(
            say(f"{filler}The key {n} is under the mat. {filler}"), on(user_id="ann")
        )
    found = str(await graph.memory.recall("key 3 mat", user_id="ann"))
    assert len(found) <= 900 and "The key 3 is under the mat." in found.split("\n[")[0]


async def test_recall_follows_forks_copies_and_erasure(database_url):
    graph = agent_on(database_url)

    async def fruit():
        return sorted(
            re.findall(r"fruit (\w+)", str(await graph.memory.recall("fruit", user_id="u")))
        )

    await graph.ainvoke(say("fruit apple"), on(user_id="u"))
    early = (await graph.aget_state(on())).config
    await graph.ainvoke(say("fruit banana"), on())
    late = (await graph.aget_state(on())).config
    await graph.ainvoke(say("fruit cherry"), early)
    assert await fruit() == ["apple", "cherry"]
    await graph.ainvoke(say("fruit date"), late)
    await graph.threads.copy("t", "copy")
    assert await fruit() == ["apple", "banana", "date"]
    await graph.threads.delete("t")
    assert await fruit() == ["apple", "banana", "date"]
    await graph.threads.delete("copy")
    assert await fruit() == []


class Synonyms(Embeddings):
    def __init__(self):
        self.is_down = False
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.embedded = []

    def embed_query(self, text):
        if self.is_down:
            raise ConnectionError
        return [float("puppy" in text or "dog" in text), 0.1]

    def embed_documents(self, texts):
        self.may_answer.wait(30)
        self.embedded += texts
        return [self.embed_query(text) for text in texts]


async def test_embeddings_find_other_words_and_their_failure_is_told_and_mended(sqlite_url):
    embeddings = Synonyms()
    graph = agent_on(sqlite_url, embeddings=embeddings)
    await graph.ainvoke(say("I adopted a puppy"), on(user_id="ann"))
    embeddings.is_down = True
    found = await recalled(graph, "adopted", user_id="ann")
    assert found.startswith("The search was incomplete") and "puppy" in found

    embeddings.is_down = False
    await graph.memory.recall("dog", user_id="ann")
    await graph.memory.settle()
    found = await graph.memory.recall("dog", user_id="ann")
    assert not found.degraded and "puppy" in str(found.passages[0])


async def test_a_word_in_common_outranks_mere_nearness_in_meaning(sqlite_url):
    graph = agent_on(sqlite_url, embeddings=Synonyms())
    for text in ("Rex barks", "What a puppy", *(f"Note {n}" for n in range(3))):
        await graph.ainvoke(say(text), on(text, user_id="ann"))
    found = await graph.memory.recall("Rex dog", user_id="ann")
    assert [passage.thread_id for passage in found.passages[:2]] == ["Rex barks", "What a puppy"]


async def test_content_blocks_that_are_embedded_late_are_embedded_as_text(database_url):
    before = agent_on(database_url)
    await before.ainvoke(say([{"type": "text", "text": "I adopted a puppy"}]), on(user_id="ann"))
    await before.memory.catch_up("ann")
    embeddings = Synonyms()
    await agent_on(database_url, embeddings=embeddings).memory.catch_up("ann")
    assert embeddings.embedded[-2:] == ["I adopted a puppy", "Noted."]


async def test_a_search_that_cannot_wait_for_the_index_says_so(sqlite_url, monkeypatch):
    monkeypatch.setattr(recall_module, "_CATCH_UP_SECONDS", 0.01)
    embeddings = Synonyms()
    graph = agent_on(sqlite_url, embeddings=embeddings, embedding_query_timeout_seconds=0.01)
    await graph.ainvoke(say("I adopted a puppy"), on(user_id="ann"))
    embeddings.may_answer.clear()
    assert "not indexed yet" in str(await graph.memory.recall("puppy", user_id="ann"))
    embeddings.may_answer.set()
    await graph.memory.settle()


async def test_processes_that_index_at_once_index_each_message_once(database_url):
    graphs = [agent_on(database_url, summarize_at=10_000) for _ in range(3)]
    history = [kind(f"item{n}") for n in range(600) for kind in (HumanMessage, AIMessage)]
    await graphs[0].ainvoke({"messages": [*history, HumanMessage("hi")]}, on(user_id="ann"))
    found = await asyncio.gather(*(g.memory.recall("item599", user_id="ann") for g in graphs))
    assert all("item599" in str(each) and not each.degraded for each in found)
    count = await graphs[0].parts.journal.database.read(
        lambda c: c.exec_driver_sql("SELECT count(*) FROM turnkeep_index_passages").scalar()
    )
    assert count == 1202


async def test_a_long_thread_is_indexed_as_it_goes(sqlite_url):
    embeddings = Synonyms()
    graph = agent_on(sqlite_url, embeddings=embeddings)
    history = [kind(f"item {n}") for n in range(160) for kind in (HumanMessage, AIMessage)]
    await graph.ainvoke({"messages": [*history, HumanMessage("hi")]}, on())
    await graph.memory.settle()
    assert "item 159" in embeddings.embedded


async def test_a_tool_of_the_same_name_wins_and_the_tool_can_be_turned_off(sqlite_url):
    def recall(query: str):
        """Recall a faulty product."""
        return "recalled " + query

    assert await recalled(agent_on(sqlite_url, [recall]), "lamps") == "recalled lamps"
    assert not agent_on(sqlite_url, recall=False).memory.tools


async def test_a_model_that_takes_no_tools_still_works(settings):
    graph = build_agent(
        FakeListChatModel(responses=["hello"]).with_config(tags=["x"]), settings=settings
    )
    assert answer(await graph.ainvoke(say("hi"), on())) == "hello"


async def test_a_search_must_name_whose_memory_it_is(sqlite_url):
    with pytest.raises(InvalidInput, match="either"):
        await agent_on(sqlite_url).memory.recall("anything")
