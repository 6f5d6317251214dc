import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from agent import Knowledge
from agent.cli import main


@pytest.fixture(autouse=True)
def _documents(sqlite_url, monkeypatch, _own_folder):
    monkeypatch.setenv("TURNKEEP_DATABASE_URL", sqlite_url)
    for name in ("docs/refunds.md", "docs/more/delivery.txt", "docs2/refunds.md"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"\x1b[2JAll about {name}")


def kb(*arguments):
    return CliRunner().invoke(main, ["kb", *arguments], catch_exceptions=False)


def test_add_list_search_and_remove():
    added = kb("add", "docs", "docs2", "missing.md")
    assert (added.exit_code, added.stdout) == (1, "3 added, 1 failed\n")
    assert "missing.md: No such file" in added.stderr
    assert kb("add", "docs").stdout == "2 unchanged\n"
    assert "There are more" in kb("list", "--limit", "2").stderr
    shown = kb("search", "about", "deliveries").stdout
    assert shown.startswith("[1] more/delivery.txt") and "\\u001b[2J" in shown
    for unknown in ("doc", ""):
        assert "Nothing was removed" in kb("remove", "docs", unknown).stderr
    assert kb("remove", "docs").stdout == "Removed 2 documents.\n"
    (left,) = json.loads(kb("list", "--json").stdout)
    assert left["document_id"] == str(Path("docs2/refunds.md").resolve())
    assert json.loads(kb("search", "delivery", "--json").stdout)["hits"] == []


async def test_another_process_s_change_ends_a_cached_result():
    knowledge = Knowledge()
    await knowledge.add("note", "A note about nothing")
    assert len((await knowledge.search("refunds note")).hits) == 1
    subprocess.run([sys.executable, "-m", "agent.cli", "kb", "add", "docs2"], check=True)
    assert len((await knowledge.search("refunds note")).hits) == 2
