import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from agent.cli import main
from agent.desk.shop import Shop
from agent.evals.judge import RUBRIC
from agent.evals.records import Scores
from agent.evals.scratch import ScratchDatabase
from tests.support.mock_provider import MockProvider

CLEAN = """id,input,expected_intent,expected_tools
a,Where is order 1001?,look_up_order,look_up_order
b,Refund $5 of order 1001,refund,refund
c,你好\x1b[2J,open_ticket,
"""
SPREADSHEET = "\ufeffMy cases;;;\r\n;;;\r\n" + CLEAN.upper().replace(",", ";").replace(
    "\n", "\r\n\r\n"
)
SLOW_TOOL = '''
import pathlib, time
from agent import effect

@effect("read")
def look_up_order(order_id: str) -> str:
    """Look up an order."""
    with open("looked-up", "a") as log:
        print(order_id, file=log)
    if order_id == "1002" and not pathlib.Path("reached").exists():
        pathlib.Path("reached").touch()
        time.sleep(100)
    return "shipped"
'''


@pytest.fixture(autouse=True)
def _cases(_own_folder):
    Path("cases.csv").write_text(CLEAN, "utf-8")


def turnkeep_eval(*arguments, status=0):
    result = CliRunner().invoke(main, ["eval", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


def test_the_shipped_cases_run_with_no_key_and_pay_nothing():
    run = turnkeep_eval("run", "--json")
    assert (run["status"], run["errors"], run["no_judge"]) == ("COMPLETED", 0, len(run["cases"]))
    assert any(call["tool"] == "refund" for case in run["cases"] for call in case["calls"])
    assert Shop("turnkeep-desk.db").refunds() == []
    assert run["comparison"] is None
    assert turnkeep_eval("show", "--json") | {"comparison": None} == run


def test_a_provider_answers_classifies_and_judges(monkeypatch):
    def reply(messages):
        if messages[0].text == RUBRIC:
            return json.dumps(dict.fromkeys(Scores.model_fields, 4))
        return "refund"

    with MockProvider(reply) as provider:
        for name, value in provider.env().items():
            monkeypatch.setenv(name, value)
        options = ["--classifier", "model", "--judge-model", "strict", "--min-mean", "4.5"]
        run = turnkeep_eval("run", "cases.csv", *options, "--json")
    assert [case["intent"] for case in run["cases"]] == ["refund"] * 3
    assert (run["judged"], run["passed"], run["setup"]["judge"]) == (3, 0, "strict")
    assert run["tokens"]["input"] > 0 and run["judge_tokens"]["output"] > 0
    assert not provider.rejections
    assert "accuracy 4.00" in turnkeep_eval("show")


def test_a_real_tool_runs_when_named():
    assert "really run: refund" in turnkeep_eval("run", "cases.csv", "--real-tool", "refund")
    assert [paid["cents"] for paid in Shop("turnkeep-desk.db").refunds()] == [500]


def test_a_spreadsheet_gives_the_same_result_as_a_clean_file():
    Path("saved.csv").write_bytes(SPREADSHEET.encode())
    clean, saved = (turnkeep_eval("run", name, "--json") for name in ("cases.csv", "saved.csv"))
    assert clean["accuracy"] == pytest.approx(2 / 3)
    for figure in ("accuracy", "macro_f1", "per_class", "confusions", "passed", "tools_accuracy"):
        assert saved[figure] == clean[figure]


def test_a_regression_fails_the_command(monkeypatch):
    assert "Run 1: 3/3 cases" in turnkeep_eval("run", "cases.csv")
    assert "COMPLETED (baseline)" in turnkeep_eval("baseline", "1")
    assert "No regression." in turnkeep_eval("run", "cases.csv")
    assert "2 of 3 passed" in turnkeep_eval("run", "cases.csv", "--fail-under", "0.9", status=3)

    Path("fewer_tools.py").write_text(SLOW_TOOL)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("TURNKEEP_TOOLS", "fewer_tools:look_up_order")
    report = turnkeep_eval("run", "cases.csv", status=3)

    assert "Run 4 against run 1" in report
    assert "removed open_ticket, refund" in report
    assert "Broke (intent): b" in report
    assert turnkeep_eval("compare", "--json", status=3)["intent"]["broke"] == ["b"]
    assert "Fixed (intent): b" in turnkeep_eval("compare", "1", "--against", "4")
    assert [run["id"] for run in turnkeep_eval("list", "--json")] == [4, 3, 2, 1]
    assert "input: 你好\\u001b[2J" in turnkeep_eval("show", "--case", "c")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.csv"], "absent.csv: The file cannot be read"),
        (["run", "--against", "7"], "There is no run 7"),
        (["run", "--classifier", "model"], "set TURNKEEP_MODEL"),
        (["run", "--classifier", "tools"], "not 'tools'"),
        (["run", "--classifier", "absent:classify"], "cannot be loaded"),
        (["show"], "There are no runs"),
        (["baseline", "--unpin", "cases"], "has no pinned baseline"),
    ],
)
def test_a_mistake_is_named_and_stores_nothing(arguments, message):
    assert message in turnkeep_eval(*arguments, status=1)
    assert turnkeep_eval("list", "--json") == []


def test_a_killed_run_is_seen_as_such_and_resumed(monkeypatch, tmp_path):
    Path("slow_tool.py").write_text(SLOW_TOOL)
    rows = "".join(f"{n},order {n},look_up_order\n" for n in (1001, 1002, 1003))
    Path("cases.csv").write_text("id,input,expected_intent\n" + rows)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("TURNKEEP_TOOLS", "slow_tool:look_up_order")
    monkeypatch.setenv("TURNKEEP_LEASE_SECONDS", "1")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    command = [sys.executable, "-m", "agent.cli", "eval", "run", "cases.csv", "--concurrency", "1"]
    with subprocess.Popen(command) as process:
        try:
            while not Path("reached").exists():
                assert process.poll() is None
                time.sleep(0.05)
            ScratchDatabase().remove()  # as another evaluation would
            assert len(list(tmp_path.glob("turnkeep-eval-*"))) == 1
        finally:
            process.kill()
    while (killed := turnkeep_eval("show", "--json"))["status"] == "RUNNING":
        time.sleep(0.1)
    assert (killed["status"], killed["done"]) == ("INTERRUPTED", 1)
    Path("cases.csv").unlink()

    run = turnkeep_eval("resume", "--json")

    assert (run["id"], run["status"], run["passed"]) == (1, "COMPLETED", 3)
    assert sorted(Path("looked-up").read_text().split()) == ["1001", "1002", "1002", "1003"]
    assert not list(tmp_path.glob("turnkeep-eval-*"))
