import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from agent.cli import main
from agent.desk.shop import Shop
from tests.faults.worker import Worker
from tests.support.processes import Child
from tests.support.servers import free_port, wait_until
from tests.support.talk import say


def turnkeep(*words, typed=None, exit_code=0):
    ended = CliRunner().invoke(main, words, input=typed, catch_exceptions=False)
    assert ended.exit_code == exit_code, ended.output
    return ended


def data(*words):
    return json.loads(turnkeep(*words, "--json").stdout)


def refunds():
    return [refund["cents"] for refund in Shop("turnkeep-desk.db").refunds()]


def test_the_demo_kills_a_process_and_refunds_once(tmp_path):
    ended = subprocess.run(
        [sys.executable, "-m", "agent.cli", "demo"], capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.index("running") < ended.stdout.index("done")
    assert ended.stdout.endswith("Refunds paid by the shop: 1\n")
    assert list(tmp_path.iterdir()) == []


def test_the_rule_based_model_says_what_it_is():
    assert "not a language model" in turnkeep("ask", "hello").stdout
    assert "我不是语言模型" in turnkeep("ask", "你好").stdout


def test_the_desk_checks_who_owns_an_order():
    assert "Headphones" in data("ask", "where is order 2001?", "--user", "alice")["answer"]
    assert "no order 2001" in data("ask", "where is order 2001?", "--user", "bob")["answer"]
    data("ask", "refund $5 of order 2001", "--user", "bob")
    [call] = data("calls", "list", "--attention")
    assert "no order 2001" in data("calls", "approve", call["call_key"])["answer"]
    assert refunds() == []


def test_a_resent_ask_opens_one_ticket():
    for _ in range(2):
        assert (
            "ticket 1." in data("ask", "开工单：台灯坏了", "--thread", "t", "--id", "m1")["answer"]
        )
    assert [(t["tool"], t["calls"], t["done"]) for t in data("calls", "stats")] == [
        ("open_ticket", 1, 1)
    ]


def test_calls_are_approved_edited_and_rejected_by_key():
    for thread in "abc":
        assert data("ask", "refund $5 of order 1001", "--thread", thread)["status"] == "waiting"
    assert "waiting for an approval" in turnkeep("ask", "hi", "--thread", "a", exit_code=1).stderr
    key = {call["thread_id"]: call["call_key"][:8] for call in data("calls", "list")}
    assert "$5.00" in turnkeep("calls", "approve", key["a"]).stdout
    turnkeep("calls", "approve", key["a"], exit_code=1)
    turnkeep(
        "calls", "approve", key["b"], "--args", '{"order_id": "1001", "cents": -1}', exit_code=1
    )
    turnkeep("calls", "approve", key["b"], "--args", '{"order_id": "1001", "cents": 7}')
    assert "too late" in turnkeep("calls", "reject", key["c"], "--reason", "too late").stdout
    assert refunds() == [500, 7]


def test_chat_shows_calls_asks_for_approvals_and_continues_a_thread():
    first = turnkeep("chat", "--thread", "t", typed="where is order 1002?\nrefund order 1002\n")
    assert "→ look_up_order" in first.stderr
    assert "Desk lamp" in first.stdout
    typed = '\nedit\nnonsense\n{"cents": 1}\ne\n{"order_id": "1002", "cents": 100}\n'
    second = turnkeep("chat", "--thread", "t", typed=typed)
    assert "order_id: Field required" in second.stderr
    assert "$1.00" in second.stdout
    assert refunds() == [100]


def test_threads_are_listed_shown_exported_cancelled_and_deleted():
    turnkeep("ask", "-", "--thread", "a", typed="```\n![x](y)\x1b[2J")
    turnkeep("ask", "refund $1 of order 1001", "--thread", "b\x1b[2J")
    assert [t["status"] for t in data("threads", "list")] == ["waiting", "idle"]
    assert [t["thread_id"] for t in data("threads", "list", "--status", "idle")] == ["a"]
    assert data("threads", "show", "a")["messages"][0]["content"] == "```\n![x](y)\x1b[2J"
    assert data("threads", "show", "a", "--limit", "1")["next"] == 1
    lines = turnkeep("threads", "export", "a").stdout.splitlines()
    assert [json.loads(line)["role"] for line in lines] == ["user", "assistant"]
    assert "````text\n```\n" in turnkeep("threads", "export", "a", "--format", "markdown").stdout
    for words in (["threads", "list"], ["threads", "show", "a"], ["calls", "list"]):
        assert "\\u001b[2J" in turnkeep(*words).stdout
    turnkeep("threads", "cancel", "b\x1b[2J")
    turnkeep("threads", "delete", "a")
    assert [t["status"] for t in data("threads", "list")] == ["idle"]
    for command in ("show", "export", "resume", "cancel", "delete"):
        assert "no thread 'a'" in turnkeep("threads", command, "a", exit_code=1).stderr


def test_what_crashed_workers_left_is_resumed_and_resolved(sqlite_url, tmp_path):
    worker = Worker(sqlite_url, tmp_path)
    for thread in ("crashed", "cancelled"):
        Child(worker.talk_until_killed, say("!mail"), "inside:mail", thread, None).outcome()
    wait_until(lambda: len(data("threads", "list", "--status", "abandoned")) == 2)
    turnkeep("threads", "cancel", "cancelled")
    assert data("threads", "resume", "--abandoned", "--max-age", "0") == []
    assert data("threads", "resume", "--abandoned") == [
        {"thread_id": "crashed", "status": "answered"}
    ]
    [call] = data("calls", "list", "--status", "in_doubt", "--thread", "crashed")
    turnkeep("calls", "resolve", call["call_key"], exit_code=2)
    assert data("calls", "resolve", call["call_key"], "--happened")["status"] == "done"
    assert len(worker.effects("mail")) == 2


def test_the_users_own_tools_replace_the_desks(tmp_path, monkeypatch):
    (tmp_path / "my_tools.py").write_text(
        'def add(a: int, b: int):\n "Add."\n return a + b\nall = [add]'
    )
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("TURNKEEP_TOOLS", "my_tools:all")
    assert data("ask", 'call add {"a": 1, "b": 2}')["answer"].endswith("3")
    monkeypatch.setenv("TURNKEEP_TOOLS", "my_tools:none")
    assert "TURNKEEP_TOOLS" in turnkeep("ask", "hi", exit_code=1).stderr


def test_the_rules_never_stand_in_for_a_model_that_fails(monkeypatch):
    monkeypatch.setenv("TURNKEEP_MODEL", "some-model")
    monkeypatch.setenv("TURNKEEP_MODEL_ATTEMPTS", "1")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hunter2")
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{free_port()}/v1")
    failed = turnkeep("ask", "hi", exit_code=1)
    assert failed.stdout == ""
    assert "hunter2" not in failed.stderr


@pytest.mark.parametrize("words", [["--help"], ["threads", "list"]])
def test_quick_commands_do_not_load_langchain(words):
    command = [sys.executable, "-X", "importtime", "-m", "agent.cli", *words]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "agent.errors" in ended.stderr
    assert "langchain" not in ended.stderr
