"""What a thread has seen, on both databases."""

import asyncio
import threading

import pytest

from agent import Settings
from tests.support.talk import on, say
from tests.web.internet import article

PASSAGES = "SELECT count(*) FROM turnkeep_index_passages WHERE source LIKE 'http%%'"
COLLECTIONS = "SELECT count(*) FROM turnkeep_index_collections WHERE name LIKE '%%:web'"
AGE = "UPDATE turnkeep_web_pages SET fetched_at = fetched_at - {} * 3600"


@pytest.fixture
def settings(database_url):
    return Settings(database_url=database_url)


def page(internet, name):
    return internet.serve(f"http://{name}.test/", article(name, f"All about {name} and otters."))


async def test_a_page_is_fetched_once_until_it_is_removed_or_old(web, graph, internet, sql):
    async def fetches():
        result = await web.search("otters", thread_id="t")
        assert result == ([(url, "a", ["All about a and otters."], False)], (), None)
        assert await sql(PASSAGES) == 1
        return internet.fetched["a.test/"]

    internet.list(url := page(internet, "a"))
    assert [await fetches(), await fetches()] == [1, 1]
    await sql(AGE.format(23))
    assert await fetches() == 1
    await sql(AGE.format(2))
    assert await web.pages("t") == []
    assert await fetches() == 2
    assert [await web.forget("t", url), await web.forget("t", url)] == [1, 0]
    assert await fetches() == 3
    await sql("DELETE FROM turnkeep_index_collections")
    assert await fetches() == 4
    await sql("DELETE FROM turnkeep_web_pages")
    assert await fetches() == 5


async def test_searches_at_once_index_a_page_once(web, make_web, graph, internet, sql):
    internet.list(page(internet, "a"))
    await asyncio.gather(*(web.search("otters", thread_id="t") for _ in range(5)))
    assert (internet.fetched["a.test/"], await sql(PASSAGES)) == (1, 1)

    # Two instances share nothing but SQL, like two processes. Both download before either saves.
    def when_both_ask():
        both.wait(30)
        yield article("b", "More on otters.")

    both = threading.Barrier(2)
    internet.list(internet.serve("http://b.test/", when_both_ask))
    results = await asyncio.gather(*(w.search("otters", thread_id="t") for w in (web, make_web())))
    assert [(len(result.sources), result.degraded) for result in results] == [(2, ())] * 2
    assert await sql(PASSAGES) == 2


async def test_the_oldest_page_not_in_use_makes_room(make_web, graph, internet, sql):
    web = make_web(web_pages_per_thread=3)
    a, b, c, d = (page(internet, name) for name in "abcd")
    for url in (a, b, c):
        await web.fetch(url, thread_id="t")
        await sql(AGE.format(1))
    internet.list(a)
    internet.list(d)
    await web.search("otters", thread_id="t")
    assert (await web.pages("t"), await sql(PASSAGES)) == ([a, c, d], 3)


async def test_pages_are_a_threads_own_and_go_with_it(web, graph, internet, sql):
    await graph.ainvoke(say("hello"), on("other"))
    moved = internet.serve("http://old.test/", status=301, location=page(internet, "a"))
    for url in (moved, moved, "http://a.test/"):
        await web.fetch(url, thread_id="t")
    assert internet.fetched == {"old.test/": 1, "a.test/": 1}
    assert (await web.search("otters", thread_id="t")).sources
    assert not (await web.search("otters", thread_id="other")).sources

    await graph.threads.delete("t")
    for table in ("pages", "redirects"):
        assert await sql(f"SELECT count(*) FROM turnkeep_web_{table}") == 0
    assert [await sql(PASSAGES), await sql(COLLECTIONS), await web.forget("t")] == [0, 0, 0]


async def test_a_sweep_finds_leftovers_and_goes_on_past_a_failure(web, graph, internet, sql):
    for name in ("stuck", "old", "half", "fresh"):
        await graph.ainvoke(say("hello"), on(name))
        await web.fetch(page(internet, name), thread_id=name)
    await sql(AGE.format(25) + " WHERE title IN ('stuck', 'old')")
    await sql("DELETE FROM turnkeep_web_pages WHERE title = 'half'")
    await sql(
        "CREATE TABLE pin (thread BIGINT, page TEXT,"
        " FOREIGN KEY (thread, page) REFERENCES turnkeep_web_pages (thread, page))"
    )
    await sql("INSERT INTO pin SELECT thread, page FROM turnkeep_web_pages WHERE title = 'stuck'")

    assert (await web.sweep(dry_run=True), await sql(PASSAGES)) == ((3, 0), 4)
    assert (await web.sweep(), await sql(PASSAGES)) == ((2, 1), 2)
    await sql("DROP TABLE pin")
    assert [await web.sweep(), await web.sweep()] == [(1, 0), (0, 0)]
    assert (await sql(PASSAGES), await sql(COLLECTIONS)) == (1, 1)
    assert await web.pages("fresh") == ["http://fresh.test/"]


async def test_a_page_that_fails_to_be_indexed_gives_its_snippet(web, graph, internet, sql):
    internet.list(page(internet, "a"), "What the provider says.")
    await sql("ALTER TABLE turnkeep_index_blocks RENAME TO elsewhere")
    result = await web.search("otters", thread_id="t")
    assert result.sources == [("http://a.test/", "Listed", ["What the provider says."], True)]
    assert "was not indexed" in result.for_model()

    await sql("ALTER TABLE elsewhere RENAME TO turnkeep_index_blocks")
    assert await web.pages("t") == []
    assert not (await web.search("otters", thread_id="t")).degraded

    await sql("ALTER TABLE turnkeep_index_blocks RENAME TO elsewhere")
    result = await web.search("otters", thread_id="t")
    assert result.sources[0].is_snippet and "could not be searched" in result.for_model()
