import asyncio

import pytest
from langgraph_sdk.errors import RateLimitError

from agent import Settings, build_agent, effect
from tests.server.dev_server import Chat, texts
from tests.support import talk
from tests.support.models import FunctionModel


async def test_the_transcript_comes_in_pages(server):
    chat = Chat(server)
    for text in ("一", "two"):
        await chat.send(text)
    path = f"/turnkeep/threads/{chat.id}/transcript"
    first = server.request("GET", path, chat.user, params={"limit": 3}).json()
    rest = server.request("GET", path, chat.user, params={"after": first["next"]}).json()
    assert (texts(first), texts(rest)) == (["一", "echo: 一", "two"], ["echo: two"])
    assert rest["next"] is None


async def test_the_ledger_comes_in_pages(server):
    chat = Chat(server)
    await chat.send("!look & !file & !pay")
    pages = [
        server.request("GET", f"/turnkeep/calls?limit=2&offset={offset}", chat.user).json()
        for offset in (0, 2, 4)
    ]
    assert [[call["tool"] for call in page] for page in pages] == [["pay", "file"], ["look"], []]


async def test_a_thread_that_only_the_server_has_is_erased_by_its_owner_alone(server):
    chat = Chat(server)
    await chat.start("never reached the journal", after_seconds=3600)
    path = f"/turnkeep/threads/{chat.id}"
    statuses = [server.request("DELETE", path, by).status_code for by in ("bob", *[chat.user] * 2)]
    assert statuses == [404, 204, 404]
    assert await chat.client.threads.search() == []


@pytest.mark.parametrize("query", ["limit=0", "limit=many", f"before={2**70}", "stauts=idle"])
def test_a_bad_query_is_named(server, query):
    response = server.request("GET", f"/turnkeep/threads?{query}", "olive")
    assert response.status_code == 422
    assert query.partition("=")[0] in response.json()["detail"]


async def test_resolving_takes_an_operator_and_the_user_hears_of_it(chat):
    first_answer = await chat.send("!wire", id="m1")
    request, path = chat.server.request, f"/turnkeep/calls/{chat.calls()[0]['call_key']}/resolve"
    found = {"happened": True, "note": "Receipt 7."}
    assert request("POST", path, chat.user, json=found).status_code == 403
    assert request("POST", path, "olive", json={}).status_code == 422
    assert request("POST", path, "olive", content=b" " * 1_000_001).status_code == 413

    entry = request("POST", path, "olive", json=found).json()
    assert (entry["status"], entry["decided_by"]) == ("done", "olive")
    news = texts((await chat.client.threads.get(chat.id))["values"])[-1]
    assert news.startswith("news:") and "Receipt 7." in news
    assert request("POST", path, "olive", json=found).status_code == 409
    assert await chat.send("!wire", id="m1") == first_answer


async def test_a_decision_carries_the_thread_on_as_a_run_of_the_server(chat):
    await chat.send("!refund")
    request, path = chat.server.request, f"/turnkeep/calls/{chat.calls()[0]['call_key']}/decide"
    stale = {"type": "approve", "arguments_hash": "of other arguments"}
    assert request("POST", path, "olive", json=stale).status_code == 409
    edit = {"type": "edit", "edited_action": {"args": {"note": "half"}}}
    entry = request("POST", path, "olive", json=edit).json()
    assert (entry["status"], entry["arguments"]) == ("done", {"note": "half"})
    thread = await chat.client.threads.get(chat.id)
    assert thread["status"] == "idle"
    assert texts(thread["values"])[-1].endswith("refund done")
    assert request("POST", path, "olive", json=edit).status_code == 409
    assert len(chat.effects()) == 1


@pytest.mark.parametrize("thread_id", ["from a script", "3f0c1b9e-6f0a-4b57-9d55-0d6e7a1c2b3d"])
async def test_a_thread_that_the_server_never_saw_can_be_decided(server, thread_id):
    @effect("once", approval="operator")
    def refund(note: str = ""):
        """The server's tool is the one that runs."""

    settings = Settings(database_url=f"sqlite:///{server.folder}/turnkeep.db")
    script = build_agent(FunctionModel(), [refund], settings=settings)
    chat = Chat(server, id=thread_id)
    await script.ainvoke(talk.say("!refund"), talk.on(thread_id, user_id=chat.user))
    path = f"/turnkeep/calls/{chat.calls()[0]['call_key']}/decide"
    assert server.request("POST", path, chat.user, json={"type": "approve"}).status_code == 403
    entry = server.request("POST", path, "olive", json={"type": "approve"}).json()
    assert (entry["status"], entry["decided_by"]) == ("done", "olive")
    assert chat.transcript()[-1] == "results: refund done"
    assert len(await chat.client.threads.search()) == ("-" in thread_id)


async def test_erasing_a_user_leaves_nothing_on_either_side(chat):
    other, bystander = Chat(chat.server, chat.user), Chat(chat.server)
    for each in (chat, other, bystander):
        await each.send("!look")
    request, profile = chat.server.request, f"/turnkeep/users/{chat.user}/profile"
    assert request("PATCH", profile, chat.user, json={"city": "Leeds"}).json() == {"city": "Leeds"}
    assert request("DELETE", f"/turnkeep/users/{chat.user}", chat.user).is_success
    assert request("GET", profile, chat.user).json() == {}
    assert await chat.client.threads.search() == []
    assert chat.server.request("GET", "/turnkeep/threads", chat.user).json() == []
    assert len(bystander.calls()) == 1


async def test_a_thread_over_its_limit_is_told_when_to_retry(server):
    chat = Chat(server)
    for _ in range(25):
        await chat.start("hi", id="m1", after_seconds=3600)
    with pytest.raises(RateLimitError, match="25 per 1 hour") as refusal:
        await chat.start("one more")
    assert 3000 < int(refusal.value.response.headers["Retry-After"]) <= 3600
    await chat.client.threads.delete(chat.id)
    assert await Chat(server, chat.user).send("hi") == "echo: hi"


async def test_health_shows_a_dead_redis_while_turns_go_on(server, cache):
    def health():
        return server.request("GET", "/turnkeep/health", "bob").json()

    chat = Chat(server)
    with cache.frozen():
        for text in "abcd":
            assert await chat.send(text) == f"echo: {text}"
        report = health()
    assert (report["status"], report["database"]) == ("degraded", "up")
    assert "open" in report["breakers"].values()
    for _ in range(40):  # a turn probes Redis, once the breakers have rested
        await asyncio.sleep(0.25)
        await Chat(server).send("hi")
        if health()["status"] == "ok":
            break
    assert health()["status"] == "ok"
