import asyncio
import logging

import pytest

from agent import ConfigurationError, InvalidInput, Settings, Web
from agent.web import Link, Links
from tests.web.internet import TAVILY_KEY, article

TAVILY = {"searxng_url": None, "tavily_api_key": TAVILY_KEY}


async def test_without_a_provider_there_are_no_tools(settings):
    web = Web(settings)
    assert web.tools() == []
    with pytest.raises(ConfigurationError, match="tavily_api_key or searxng_url"):
        await web.search("otters")


def test_settings_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("TAVILY_API_KEY", TAVILY_KEY)
    for written in ("a.test, b.test", '["a.test", "b.test"]'):
        monkeypatch.setenv("TURNKEEP_WEB_BLOCKED_DOMAINS", written)
        assert Settings().web_blocked_domains == ("a.test", "b.test")
    assert Settings().tavily_api_key == TAVILY_KEY
    assert Settings(tavily_api_key="other").tavily_api_key == "other"
    assert TAVILY_KEY not in repr(Settings())
    tools = Web().tools()
    assert {t.name: t.metadata["effect"] for t in tools} == {
        "web_search": "read",
        "web_fetch": "read",
    }


@pytest.mark.parametrize("provider", [{}, TAVILY], ids=["searxng", "tavily"])
async def test_a_search_reads_the_first_allowed_pages(make_web, internet, provider):
    for url in ("magnet:?xt=1", "http://spam.test/", "http://a.test/#top", "http://A.test/"):
        internet.list(url)
    internet.list(internet.serve("http://b.test/", article("B", "海獭 eat urchins.")))
    internet.list("http://c.test/")
    internet.serve("http://a.test/", article("A", "Otters float."))
    web = make_web(**provider, web_results=2, web_blocked_domains="spam.test")

    result = await web.search("海獭 & otters=1")

    assert internet.queries == ["海獭 & otters=1"]
    assert internet.fetched == {"a.test/": 1, "b.test/": 1}
    assert [tuple(source) for source in result.sources] == [
        ("http://a.test/", "A", ["Otters float."], False),
        ("http://b.test/", "B", ["海獭 eat urchins."], False),
    ]
    assert not result.degraded


async def test_a_failed_search_is_not_no_results(make_web, internet):
    nothing = await make_web().search("otters")
    assert (nothing.failed, nothing.for_model()) == (False, "No results.")
    for provider, reply, reason in [
        ({}, (403, ""), "add json to search.formats"),
        ({}, (200, "<html>"), "not a JSON list"),
        ({}, (200, '{"error": "x"}'), "not a JSON list"),
        ({}, (200, '{"results": [], "unresponsive_engines": [["x", "timeout"]]}'), "engines"),
        (TAVILY, (432, "{}"), "plan's limit"),
        (TAVILY | {"tavily_api_key": "tvly-wrong"}, None, "API key is wrong"),
    ]:
        internet.provider_reply = reply
        result = await make_web(**provider).search("otters")
        assert result.failed and reason in result.for_model()
        assert "No results" not in result.for_model() and "tvly" not in result.for_model()


async def test_silent_engines_and_blocked_results_are_reported(make_web, internet):
    internet.list(internet.serve("http://a.test/", article("A", "Otters float.")))
    result = await make_web(web_blocked_domains="a.test").search("otters")
    assert "blocked domains" in result.degraded[0]
    internet.list(internet.serve("http://short.test/", status=301, location="http://a.test/"))
    assert (await make_web(web_blocked_domains="a.test").search("otters")).failed
    internet.silent_engines = [["brave", "too many requests"]]
    result = await make_web().search("otters")
    assert result.sources and "1 of its engines" in result.for_model()


async def test_a_provider_that_keeps_hanging_is_left_alone(make_web):
    class Hanging:
        asked = 0

        async def search(self, query):
            self.asked += 1
            await asyncio.Event().wait()

    provider = Hanging()
    web = make_web(provider, web_timeout_seconds=0.02)
    reasons = [(await web.search("otters")).degraded[0] for _ in range(4)]
    assert all("more than 0.02 s" in reason for reason in reasons[:3])
    assert "was not asked" in reasons[3] and provider.asked == 3


async def test_a_provider_is_a_small_class(make_web):
    class Mine:
        async def search(self, query):
            return Links([Link("http://gone.test/", None, f"All about {query}.")])

    result = await make_web(Mine()).search("otters")
    assert result.sources == [("http://gone.test/", "", ["All about otters."], True)]
    assert result.degraded == ("http://gone.test/ was not read: it answered with HTTP 404",)


async def test_a_query_stays_text_and_a_password_stays_out_of_the_log(make_web, internet, caplog):
    caplog.set_level(logging.INFO)
    web = make_web(searxng_url=internet.url.replace("//", "//me:sesame@") + "/search/")
    assert not (await web.search("!!g css :hover !important a!b")).degraded
    assert internet.queries == ["g css hover important a!b"]
    assert "/search" in caplog.text and "sesame" not in caplog.text
    for query in (" ", "x" * 401):
        with pytest.raises(InvalidInput, match="query"):
            await web.search(query)
