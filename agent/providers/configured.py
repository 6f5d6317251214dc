"""The model that the settings name."""

from langchain_core.language_models import BaseChatModel

from agent.settings import Settings


def configured_model(settings: Settings) -> BaseChatModel | None:
    if settings.model is None:
        return None
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=settings.model)
