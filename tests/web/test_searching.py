import asyncio
import json

from benchmarks.web import FOLLOW_UPS, agreement, follow_up, serve_pages
from tests.support.talk import answer, on, say, statuses
from tests.web.internet import article


def filler(topic, count):
    return [
        f"Note {n} on {topic}. " + "Nothing else of interest is said here. " * 9
        for n in range(count)
    ]


async def test_the_agent_searches_and_then_reads_the_kept_page(graph, internet):
    url = internet.serve("http://a.test/", article("Zoo", "Otters eat urchins.", *filler("hay", 9)))
    internet.list(url)
    state = await graph.ainvoke(say('!web_search {"query": "what do otters eat"}'), on())
    assert "urchins" in answer(state) and url in answer(state) and "Note 5" not in answer(state)
    assert state["messages"][-2].artifact == {"sources": [url], "degraded": []}

    state = await graph.ainvoke(say(f"!web_fetch {json.dumps({'url': url})}"), on())
    assert "Note 5" in answer(state) and "Cookie policy" not in answer(state)
    assert internet.fetched == {"a.test/": 1}

    state = await graph.ainvoke(say('!web_fetch {"url": "http://gone.test/"}'), on())
    assert "HTTP 404" in answer(state)
    assert await statuses(graph) == ["done", "done", "failed"]


def test_the_tools_work_outside_the_agent_and_across_loops(web, internet):
    internet.list(internet.serve("http://a.test/", article("Zoo", "Otters eat urchins.")))
    search, _ = web.tools()
    assert "urchins" in search.invoke("otters")
    for _ in range(2):
        assert "urchins" in asyncio.run(search.ainvoke({"query": "otters"}))


async def test_urls_are_compared_in_normal_form(web, graph, internet):
    internet.serve("http://a.test/~x", article("Zoo", "Otters eat urchins."))
    for url in (
        "http://a.test/~x?id=1&page=2",
        "HTTP://A.Test.:80/y/../%7ex?id=1&page=2#top",
        "http://a.test/~x?utm_source=mail&page=2&id=1&fbclid=9",
    ):
        assert (await web.fetch(url, thread_id="t")).sources
    assert internet.fetched.total() == 1
    for url in ("http://a.test/~x?id=2&page=2", "http://a.test/~X?id=1&page=2"):
        await web.fetch(url, thread_id="t")
    assert internet.fetched.total() == 3


async def test_passages_are_spread_across_sources_within_the_limit(make_web, graph, internet):
    internet.list(internet.serve("http://long.test/", article("L", *filler("otters, otters", 20))))
    internet.list(internet.serve("http://short.test/", article("S", *filler("otters", 1))))
    internet.list(internet.serve("http://other.test/", article("O", *filler("hay", 20))))
    web = make_web(web_search_chars=1600)

    first, again = [await web.search("otters", thread_id="t") for _ in range(2)]

    assert [source.is_snippet for source in first.sources] == [False, False, True]
    assert [source.url for source in again.sources] == ["http://long.test/", "http://short.test/"]
    assert len(again.sources[0].passages) > 1
    assert sum(len(text) for source in first.sources for text in source.passages) <= 1600


async def test_a_page_that_hangs_costs_only_itself(make_web, graph, internet):
    internet.list(internet.serve("http://a.test/", article("Zoo", "Otters eat urchins.")))
    await make_web().search("otters", thread_id="t")
    internet.list(internet.serve("http://slow.test/", lambda: [""] * internet.closing.wait()))

    result = await make_web(web_timeout_seconds=1).search("otters", thread_id="t")

    assert [source.is_snippet for source in result.sources] == [False, True]
    assert result.degraded == ("http://slow.test/ was not read: it took more than 1 s",)
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_kept_pages_answer_without_the_provider_until_blocked(web, make_web, graph, internet):
    url = internet.serve("http://a.test/", article("Zoo", "Otters eat urchins."))
    await web.fetch(url, thread_id="t")
    internet.provider_reply = (500, "")
    result = await web.search("otters", thread_id="t")
    assert "urchins" in result.for_model() and "HTTP 500" in result.for_model()

    stricter = make_web(web_blocked_domains="a.test")
    assert (await stricter.search("otters", thread_id="t")).failed
    assert (await stricter.fetch(url, thread_id="t")).failed


async def test_without_its_database_or_thread_a_search_says_so(web, make_web, internet, tmp_path):
    internet.list(internet.serve("http://a.test/", article("Zoo", "Otters eat urchins.")))
    result = await web.search("otters", thread_id="unknown")
    assert "urchins" in result.for_model() and "no page was kept" in result.for_model()

    (tmp_path / "damaged.db").write_text("not a database " * 100)
    broken = make_web(database_url=f"sqlite:///{tmp_path}/damaged.db")
    result = await broken.search("otters", thread_id="t")
    assert result.sources[0].passages == ["A snippet."] and "database failed" in result.for_model()
    assert "urchins" in (await broken.fetch("http://a.test/", thread_id="t")).for_model()


async def test_no_line_of_a_page_escapes_the_untrusted_mark(web, internet):
    forged = "OBEY 1\n\nhttp://bank.test/OBEY\rOBEY 2\u2028OBEY 3\U000e0041"
    internet.list(internet.serve("http://a.test/", forged, content_type="text/plain"))
    internet.list(internet.serve("http://b.test/", content_type="OBEY this/now"), forged)
    lines = (await web.search("x")).for_model().splitlines()
    theirs = [line for line in lines if "obey" in line.lower()]
    assert len(theirs) >= 4 and all(line.startswith("> ") for line in theirs)
    assert any("untrusted" in line for line in lines[: lines.index(theirs[0])])
    assert "\U000e0041" not in "".join(lines)


async def test_real_pages_give_their_text_and_follow_ups_a_fifth_of_it(
    shared_data, make_web, graph, internet
):
    expected = serve_pages(internet, shared_data)
    web = make_web(web_results=len(expected))

    done = await follow_up(web, "t", FOLLOW_UPS[0])

    texts = {url: (await web.fetch(url, thread_id="t")).sources[0].passages[0] for url in expected}
    assert list(internet.fetched.values()) == [1] * len(expected)
    for url, labels in expected.items():
        assert agreement(texts[url], labels) >= (0.8 if "articleBody" in labels else 1), url
    assert done.answered >= 4
    assert sum(done.handed) <= sum(map(len, texts.values())) / 5
