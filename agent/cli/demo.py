"""`turnkeep demo`. Run as a module, this is the child process that the demo kills."""

import asyncio
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import click
from langchain_core.messages import HumanMessage
from langgraph.types import Command

from agent import Agent, Settings, build_agent
from agent.cli.calls import show_calls
from agent.cli.common import runs_async
from agent.cli.output import show
from agent.cli.turns import run_turn
from agent.desk.rule_model import RuleBasedModel
from agent.desk.shop import Shop
from agent.desk.tools import desk_tools

_THREAD = "demo"
_MESSAGE = "Please refund $12.50 of order 1001."
_SEND = {"messages": [HumanMessage(_MESSAGE, id="message-1")]}
_PAID = "paid"


def _agent(folder: Path, shop: Shop) -> Agent:
    settings = Settings(database_url=f"sqlite:///{folder}/demo.db", redis_url=None, lease_seconds=1)
    return build_agent(RuleBasedModel(), desk_tools(shop), settings=settings)


@click.command()
@runs_async
async def demo() -> None:
    """Kill a process in the middle of a refund, and recover. Needs no key, and leaves no file."""
    logging.getLogger("turnkeep").setLevel(logging.ERROR)  # the recovery is told below
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        shop = Shop(str(folder / "shop.db"))
        agent = _agent(folder, shop)

        show(f"1. The customer writes: {_MESSAGE}", bold=True)
        await run_turn(agent, _SEND, _THREAD)

        show("\n2. An operator approves, and a child process starts the refund.", bold=True)
        command = [sys.executable, "-m", __name__, name]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            has_paid = child.stdout is not None and child.stdout.readline().strip() == _PAID
            child.kill()
        if not has_paid:
            raise click.ClickException("The child process ended before it reached the refund.")
        show(f"  The shop has paid. Killed process {child.pid} before it heard so. The ledger:")
        show_calls(await agent.calls.list())

        show("\n3. The customer's app sends the same message again.", bold=True)
        await run_turn(agent, _SEND, _THREAD)

        show("\n4. The ledger, settled by the refund tool's `reconcile` hook:", bold=True)
        show_calls(await agent.calls.list())
        refunds = len(shop.refunds())
        show(f"\nRefunds paid by the shop: {refunds}", bold=True)
        if refunds != 1:
            raise SystemExit(1)


class _SlowToReply(Shop):
    def pay_back(self, reference: str, order_id: str, cents: int) -> dict[str, Any] | None:
        paid = super().pay_back(reference, order_id, cents)
        print(_PAID, flush=True)
        time.sleep(30)
        return paid


if __name__ == "__main__":
    _folder = Path(sys.argv[1])
    _approval: Command[Any] = Command(resume={"decisions": [{"type": "approve"}]})
    _child_agent = _agent(_folder, _SlowToReply(str(_folder / "shop.db")))
    asyncio.run(run_turn(_child_agent, _approval, _THREAD, quiet=True))
