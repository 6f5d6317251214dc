"""The console in headless Chromium."""

import pytest
from playwright.async_api import async_playwright, expect

from agent import Settings, build_agent
from tests.server.dev_server import Chat, texts, token
from tests.support import talk
from tests.support.models import FunctionModel
from tests.support.servers import program

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
MARKUP = "<img src=x onerror=alert(1)></div><script>document.title='run'</script>"


@pytest.fixture
async def page(server):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=program("chromium"), args=OFFLINE
        )
        page = await browser.new_page(base_url=f"{server.url}/turnkeep/")
        yield page
        await browser.close()


async def sign_in(page, user):
    await page.goto("console")
    await page.get_by_label("Token").fill(token(user))
    await page.get_by_role("button", name="Sign in").click()


async def test_an_operator_resolves_and_approves_and_the_threads_continue(server, page):
    doubtful, waiting = Chat(server), Chat(server)
    await doubtful.send(MARKUP)
    await doubtful.send(f'!wire {{"note": "{MARKUP}"}}')
    await waiting.send('!refund {"note": "\u202e"}')

    await sign_in(page, doubtful.user)
    await expect(page.get_by_text("The console is for operators")).to_be_visible()
    await sign_in(page, "olive")
    card = page.locator("section", has_text=doubtful.id)
    await card.get_by_label("Note").fill("Receipt 7.")
    await card.get_by_label("Note").press("Enter")
    assert doubtful.calls()[0]["status"] == "in_doubt"
    await card.get_by_role("button", name="It happened").click()
    await expect(page.locator(".timeline li").last).to_contain_text("news:")
    await expect(page.locator("li.call")).to_contain_text("decided by olive")
    await expect(page.locator("li.user").first).to_contain_text(MARKUP)
    assert await page.locator("img, script").count() == 0
    assert "Receipt 7." in texts((await doubtful.client.threads.get(doubtful.id))["values"])[-1]

    await page.get_by_role("link", name="Needs a person").click()
    card = page.locator("section", has_text=waiting.id)
    await expect(card).to_contain_text("\\u202e")
    await card.get_by_role("button", name="Approve").click()
    await expect(page.locator(".timeline li").last).to_contain_text("results: refund done")
    assert (await waiting.client.threads.get(waiting.id))["status"] == "idle"

    await page.get_by_role("link", name="Tools").click()
    await expect(page.get_by_role("row", name="wire")).to_contain_text("%")
    await page.get_by_role("link", name="Threads").click()
    await page.get_by_label("User").fill(waiting.user)
    await page.get_by_role("button", name="Filter").click()
    await expect(page.get_by_role("row")).to_have_count(2)
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_label("Token")).to_be_visible()


async def test_a_form_on_another_site_decides_nothing(server, page):
    chat = Chat(server)
    await chat.send("!refund")
    await sign_in(page, "olive")
    form = page.locator("section", has_text=chat.id).locator("form")
    copied = (await form.evaluate("f => f.outerHTML")).replace('action="', f'action="{server.url}')
    # Another port of the same host, to which SameSite alone would give the cookie.
    other = "http://127.0.0.1:8/"
    await page.route(other, lambda route: route.fulfill(content_type="text/html", body=copied))
    await page.goto(other)
    await page.get_by_role("button", name="Approve").click()
    await expect(page.get_by_text("comes from another site")).to_be_visible()
    assert chat.effects() == []


def test_without_fetch_metadata_the_origin_decides(server):
    for origin, status in (("http://elsewhere.test", 403), ("null", 403), (server.url, 303)):
        headers = {"Origin": origin}
        response = server.request("POST", "/turnkeep/console/sign-out", "olive", headers)
        assert response.status_code == status


async def test_a_long_thread_has_pages_and_shows_its_summaries(server, page):
    thread_id = "a/b?c=\"'<中>"
    url = f"sqlite:///{server.folder}/turnkeep.db"
    script = build_agent(
        FunctionModel(),
        settings=Settings(database_url=url),
        utility_model=FunctionModel(lambda messages: "They counted."),
    )
    for number in range(60):
        await script.ainvoke(talk.say(f"number {number}"), talk.on(thread_id))
    await sign_in(page, "olive")
    await page.get_by_role("link", name="Threads").click()
    await page.get_by_role("link", name=thread_id).click()
    await expect(page.locator("li.summary").first).to_contain_text("They counted.")
    latest = await page.locator("li.user .text").all_inner_texts()
    await page.get_by_role("link", name="Earlier messages").click()
    await expect(page.get_by_role("link", name="Latest messages")).to_be_visible()
    earlier = await page.locator("li.user .text").all_inner_texts()
    assert earlier + latest == [f"number {number}" for number in range(60)]


@pytest.mark.parametrize(("form", "status"), [("call", "failed"), ("resume", "in_doubt")])
async def test_a_turn_that_stopped_in_a_tool_is_finished_from_the_console(server, form, status):
    chat = Chat(server)
    chat.hold()
    run = await chat.start("!pay")
    chat.wait_until_held()
    await chat.client.runs.cancel(chat.id, run, wait=True)
    page = server.request("GET", f"/turnkeep/console/thread?thread_id={chat.id}", "olive").text
    assert "It did not happen" in page and "Resume it" in page
    [call] = chat.calls()
    fields = {"key": call["call_key"], "action": "did_not_happen", "carry_on": "true"}
    posted = server.request("POST", f"/turnkeep/console/{form}", "olive", data=call | fields)
    assert posted.is_redirect
    assert [call["status"] for call in chat.calls()] == [status]
    assert texts((await chat.client.threads.get(chat.id))["values"])[-1].startswith("results:")
    assert len(chat.effects()) == 1
    chat.release()


async def test_an_effect_stays_on_the_timeline_when_its_messages_are_taken_back(server):
    chat = Chat(server)
    await chat.send("!pay")
    *_, start = await chat.client.threads.get_history(chat.id, limit=100)
    await chat.send("never mind", checkpoint=start["checkpoint"])
    assert chat.transcript() == ["never mind", "echo: never mind"]
    page = server.request("GET", f"/turnkeep/console/thread?thread_id={chat.id}", "olive").text
    assert page.index("taken back") < page.index("pay done") < page.index("never mind")
