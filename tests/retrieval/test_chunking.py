from hypothesis import given
from hypothesis import strategies as st

from agent.retrieval import chunks, excerpt

texts = st.lists(st.sampled_from(["word", " ", ". ", "\n", "\n\n", "猫", "。", "x" * 30])).map(
    "".join
)


@given(texts, st.integers(1, 80))
def test_chunks_fit_and_lose_only_white_space(text, size):
    pieces = chunks(text, size)
    assert all(0 < len(p.text) <= size and text.startswith(p.text, p.start) for p in pieces)
    assert "".join("".join(p.text for p in pieces).split()) == "".join(text.split())


@given(texts, st.integers(0, 80))
def test_an_excerpt_fits(text, limit):
    assert len(excerpt(text, "word 猫", limit)) <= limit


def test_chunks_end_with_sentences():
    assert all(p.text.endswith("here.") for p in chunks("A sentence ends here. " * 50, 100))
    assert all(p.text.endswith("。") for p in chunks("这句话到这里结束。" * 50, 100))


def test_an_excerpt_shows_what_was_asked_for():
    text = "Nothing much. " * 50 + "Refunds take five days. " + "Nothing more. " * 50
    shown = excerpt(text, "how long does a refund take", 70)
    assert shown == "… Nothing much. Refunds take five days. Nothing more. …"
    assert "退款需要五天" in excerpt(
        "没什么。" * 50 + "退款需要五天。" + "没什么。" * 50, "退款", 40
    )
