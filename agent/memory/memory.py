"""The graph's one way into memory."""

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.runnables import RunnableConfig

from agent.journal.state import ThreadState
from agent.providers import Chat
from agent.tools.notices import ledger_notice


class Memory:
    def __init__(self, system_prompt: str | None) -> None:
        self._system_prompt = system_prompt

    async def reply(self, chat: Chat, state: ThreadState, config: RunnableConfig) -> AIMessage:
        """Ask the model for the thread's next message."""
        instructions = "\n\n".join(filter(None, [self._system_prompt, ledger_notice(state)]))
        system: list[BaseMessage] = [SystemMessage(instructions)] if instructions else []
        return await chat.reply([*system, *(stored.message for stored in state.window)], config)

    def turn_closed(self, state: ThreadState, *, is_stateless: bool) -> bool:
        """Note a finished turn. True if the window is full, and `summarize` should follow."""
        return False

    async def summarize(self, state: ThreadState) -> ThreadState:
        """The thread after compaction, or as it is if that fails or takes too long."""
        return state
