"""`turnkeep doctor`: what is set, what works, and what to do about the rest."""

import click

from agent.cli.common import json_option
from agent.cli.output import show, show_json, show_table

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command()
@click.option("--call-model", is_flag=True, help="Also send the model one short message.")
@click.option("--all", "show_all", is_flag=True, help="Also show settings left at their default.")
@json_option
def doctor(call_model: bool, show_all: bool, as_json: bool) -> None:
    """Check the settings, the database, Redis and the model. Exits with 1 if there is a problem."""
    from agent.cli.checks import check_all, shown_settings
    from agent.settings import Settings

    settings = Settings()
    shown = shown_settings(settings, show_all)
    findings = check_all(settings, call_model)
    if as_json:
        show_json({"settings": shown, "findings": [finding._asdict() for finding in findings]})
    else:
        show_table(["setting", "value"], shown.items(), "Every setting is at its default.")
        show()
        for area, level, text, advice in findings:
            show(f"{level:8}", nl=False, fg=_COLOURS[level])
            show(f"{area:9} {text}")
            if advice:
                show(f"{'':18}{advice}")
    if any(finding.level == "problem" for finding in findings):
        raise SystemExit(1)
