"""A model provider on loopback, which refuses what the real ones refuse.

    with MockProvider() as provider:  # or MockProvider(reply_function, profile="deepseek")
        graph = build_agent(provider.model(), tools, settings=settings)
        ...  # child processes get `provider.env()`
    assert provider.requests and not provider.rejections

A reply function is that of `FunctionModel`, but sync: LangChain messages in, text or an `AIMessage`
out. It may also return a `Reply` or a `Failure`. `python -m tests.support.mock_provider` serves
from a process of its own.

The rules come from vendors' documents and from errors quoted in public reports.
"""

from tests.support.mock_provider.replies import Failure, Reply
from tests.support.mock_provider.server import PROFILES, MockProvider

__all__ = ["PROFILES", "Failure", "MockProvider", "Reply"]
