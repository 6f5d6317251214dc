from hypothesis import example, given, settings
from hypothesis import strategies as st

from agent import InvalidInput
from agent.web.urls import MAX_URL_CHARS, normal_form, web_url

PIECES = [*"/.:@?#&=%[]\\ \n\0Aé中\ud800", "a.test", "1.2.3.4", "999", "::1", "%2e", "%7E", "xn--"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
@example("1.2.3.999./")
@example("[::1]:80")
def test_any_link_is_refused_or_keeps_its_normal_form_once_stored(rest):
    try:
        url = web_url(f"http://{rest}")
    except InvalidInput:
        return
    name = normal_form(url)
    assert name == normal_form(web_url(str(url)))
    assert name.isascii() and name.isprintable() and " " not in name and len(name) < MAX_URL_CHARS
