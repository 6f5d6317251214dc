"""The `turnkeep` command. Each subcommand's module is imported only when it is used."""

import pkgutil
from typing import Any

import click

from agent.errors import TurnkeepError

# Name: (module:attribute, the line in --help).
_COMMANDS = {
    "chat": ("chat:chat", "Talk with the agent."),
    "ask": ("chat:ask", "Send one message and print the answer."),
    "demo": ("demo:demo", "Kill a process in the middle of a refund, and recover."),
    "threads": ("threads:threads", "List, read, export, resume, cancel and delete threads."),
    "calls": ("calls:calls", "List, approve, reject and resolve tool calls."),
    "users": ("users:users", "See, correct and erase what is remembered of a user."),
    "kb": ("kb:kb", "Add, list, remove and search knowledge."),
    "eval": ("evals:evals", "Run evaluations and compare them."),
    "doctor": ("doctor:doctor", "Check the settings, the database, Redis and the model."),
    "gc": ("gc:gc", "Remove old checkpoints and expired web pages."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = pkgutil.resolve_name(f"{__name__}.{_COMMANDS[cmd_name][0]}")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in _COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TurnkeepError as error:
            from agent.cli.output import inert

            raise click.ClickException(inert(str(error))) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="turnkeep")
def main() -> None:
    """A durable agent. Settings come from TURNKEEP_* variables and .env."""
