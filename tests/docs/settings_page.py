"""Writes docs/settings.md from the fields of `Settings`."""

from pathlib import Path

from pydantic import AliasChoices

from agent import Settings

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"
INTRODUCTION = """# Settings

Pass a setting to `Settings(...)`, or set `TURNKEEP_` and its name in capitals in the environment or
in `.env`. An argument wins over a variable, and a variable over the file.
"""


def render():
    lines = [INTRODUCTION]
    for area in reversed(Settings.__bases__[:-1]):
        heading = area.__name__.removesuffix("Settings")
        lines += [f"## {heading}", "", "| setting | default | meaning |", "| --- | --- | --- |"]
        for name, field in area.model_fields.items():
            assert field.description, f"{name} needs a description"
            default = field.get_default(call_default_factory=True)
            shown = "unset" if default in (None, [], ()) else f"`{default}`"
            lines.append(f"| `{name}` | {shown} | {_meaning(name, field)} |")
        lines.append("")
    return "\n".join(lines)


def _meaning(name, field):
    aliases = field.validation_alias
    names = aliases.choices if isinstance(aliases, AliasChoices) else filter(None, [aliases])
    others = [
        n.upper() for n in names if n.lower() not in (name, f"turnkeep_{name}") or n.isupper()
    ]
    others = [n for n in others if not n.startswith("TURNKEEP_") and n not in field.description]
    also = f" Also read from `{'`, `'.join(others)}`." if others else ""
    return field.description.replace("|", "\\|") + also


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
