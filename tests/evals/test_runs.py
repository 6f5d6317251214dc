import asyncio
import json
import sqlite3
from contextlib import closing
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.prebuilt import InjectedState
from langgraph.types import interrupt
from pydantic import Field

from agent import (
    ConfigurationError,
    InvalidInput,
    OutcomeUnknown,
    Settings,
    build_agent,
    current_call,
    effect,
)
from agent.evals import Runs, Thresholds, evaluate, resume
from tests.support.models import FunctionModel, obey
from tests.support.talk import answer, on, say, transcript


def case(id, input, intent=None, tools=None, **more):
    return {"id": id, "input": input, "expected_intent": intent, "expected_tools": tools, **more}


def scores(relevance=5, accuracy=5, completeness=5, helpfulness=5):
    return json.dumps(locals() | {"reason": "because"})


@pytest.fixture
def happened():
    return []


@pytest.fixture
def tools(happened):
    @effect("read", approval="user")
    def look() -> str:
        """Look."""
        happened.append("look")
        return f"seen by {current_call().user_id}"

    @effect("once", approval="operator", reconcile=lambda call: happened.append("reconcile"))
    def pay(cents: int = 1) -> str:
        """Pay."""
        happened.append("pay")
        return "paid"

    def undeclared() -> str:
        """A tool that says nothing of its effect."""
        happened.append("undeclared")
        return "done"

    return [look, pay, undeclared]


@pytest.fixture
def agent(settings, tools):
    return build_agent(FunctionModel(), tools, settings=settings)


async def test_a_run_is_stored_case_by_case_and_then_completed(database_url, tools):
    async def model(messages):
        if messages[-1].text == "second":
            seen.append(await runs.get())
        reply = obey(messages)
        reply = AIMessage(reply) if isinstance(reply, str) else reply
        reply.usage_metadata = {"input_tokens": 10, "output_tokens": 2, "total_tokens": 12}
        return reply

    settings = Settings(database_url=database_url)
    runs, seen, progress = Runs(settings), [], []
    run = await evaluate(
        build_agent(FunctionModel(model), tools, settings=settings),
        [case("a", ["nul \0", "!look"], "look", ["look"]), case("b", "second", "pay")],
        judge=FunctionModel(lambda _: scores()),
        concurrency=1,
        on_progress=progress.append,
    )

    [midway] = seen
    assert (midway.status, midway.done, midway.total) == ("RUNNING", 1, 2)
    assert [(p.done, p.result and p.result.id) for p in progress] == [(0, None), (1, "a"), (2, "b")]
    assert run == await runs.get(run.id)
    data = run.as_data()
    assert (data["status"], data["accuracy"]) == ("COMPLETED", 0.5)
    assert data["macro_f1"] == pytest.approx(1 / 3)
    assert data["confusions"] == [{"expected": "pay", "predicted": "chat", "count": 1}]
    first, second = data["cases"]
    assert first["input"] == ["nul \0", "!look"]
    assert (first["answer"], first["passed"]) == ("results: seen by None", True)
    assert first["tokens"] == {"input": 30, "output": 6}
    assert first["seconds"] > 0
    assert (second["intent"], second["passed"], second["quality_ok"]) == ("chat", False, True)


async def test_cases_leave_the_world_alone(settings, tools, happened):
    agent = build_agent(FunctionModel(), tools, settings=settings, on_attention=happened.append)
    await agent.ainvoke(say("mine"), on("a", user_id="ann"))
    cases = [case("a", "!look then !pay & !undeclared", user_id="ann")]

    [result] = (await evaluate(agent, cases, judge=False)).cases

    assert happened == ["look"]
    assert [(c.tool, c.status, c.simulated) for c in result.calls] == [
        ("look", "done", False),
        ("pay", "done", True),
        ("undeclared", "done", True),
    ]
    assert await transcript(agent, "a") == ["mine", "echo: mine"]
    with closing(sqlite3.connect("turnkeep.db")) as stored:
        assert stored.execute("SELECT count(*) FROM turnkeep_threads").fetchone() == (1,)
        assert stored.execute("SELECT count(*) FROM tool_call_ledger").fetchone() == (0,)
    assert (await agent.ainvoke(say("!pay"), on("b")))["__interrupt__"], "approval is still needed"


async def test_a_case_recalls_neither_the_user_nor_another_case(agent):
    await agent.ainvoke(say("the password is walrus"), on("real", user_id="ann"))
    recall = '!recall {"query": "password"}'
    cases = [case("a", "the password is otter", user_id="ann"), case("b", recall, user_id="ann")]

    _, result = (await evaluate(agent, cases, judge=False)).cases

    assert result.calls[0].status == "done"
    assert "walrus" not in result.answer and "otter" not in result.answer
    really = await agent.ainvoke(say(recall), on("later", user_id="ann"))
    assert "walrus" in answer(really) and "otter" not in answer(really)


async def test_only_the_tools_named_as_real_really_run(agent, happened):
    cases = [case("a", "!pay & !undeclared")]
    await evaluate(agent, cases, judge=False, real_tools=["pay"])
    assert happened == ["pay"]
    with pytest.raises(ConfigurationError, match="no tool named 'pya'"):
        await evaluate(agent, cases, real_tools=["pya"])


async def test_the_model_cannot_tell_a_stand_in_from_its_tool(settings):
    def refuse(*_, **__):
        raise AssertionError("it ran")

    def injected(n: Annotated[int, Field(gt=0)], state: Annotated[dict, InjectedState]) -> str:
        """With injected state."""
        refuse()

    class Subclassed(BaseTool):
        name: str = "subclassed"
        description: str = "A subclass."

        def _run(self, n: int) -> str:
            refuse()

    class Recording(FunctionModel):
        def bind_tools(self, tools, **_):
            offered.update({tool.name: convert_to_openai_tool(tool) for tool in tools})
            return self

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    tools = [
        StructuredTool.from_function(injected, metadata={"simulated_result": "receipt 7"}),
        Subclassed(),
        StructuredTool(name="json", description="JSON Schema.", args_schema=schema, func=refuse),
        Tool("single", refuse, "One string."),
    ]
    offered = {}
    cases = [case(t.name, f'!{t.name} {{"n": 1}}', tools=[t.name]) for t in tools[:3]]
    cases += [case("single", '!single {"__arg1": "x"}'), case("bad", '!injected {"n": 0}')]

    run = await evaluate(build_agent(Recording(), tools, settings=settings), cases, judge=False)

    assert all(offered[tool.name] == convert_to_openai_tool(tool) for tool in tools)
    assert [c.calls[0].status for c in run.cases] == ["done"] * 4 + ["failed"]
    assert run.cases[0].answer == "results: receipt 7"


async def test_what_needs_a_real_person_is_refused_and_the_case_goes_on(settings, happened):
    @effect("read")
    def ask() -> str:
        """Ask."""
        return interrupt("Which one?")

    def wire() -> str:
        """Wire money."""
        happened.append("wire")
        raise OutcomeUnknown

    agent = build_agent(FunctionModel(), [ask, wire], settings=settings)
    cases = [case("a", "!ask then !wire then !wire")]
    [result] = (await evaluate(agent, cases, judge=False, real_tools=["wire"])).cases
    assert [call.status for call in result.calls] == ["rejected", "in_doubt", "rejected"]
    assert happened == ["wire"]


async def test_cases_run_side_by_side_up_to_the_limit(settings):
    together, running, most = asyncio.Barrier(3), set(), []

    async def model(messages):
        running.add(messages[-1].text)
        most.append(len(running))
        await together.wait()
        running.discard(messages[-1].text)
        return "hello"

    agent = build_agent(FunctionModel(model), settings=settings)
    run = await evaluate(agent, [case(n, n) for n in "abcdef"], judge=False, concurrency=3)
    assert max(most) == 3
    assert [(c.id, c.error) for c in run.cases] == [(n, None) for n in "abcdef"]


async def test_expected_tools_allow_an_extra_read_but_no_extra_effect(agent):
    cases = [
        case("extra read", "!look then !pay", "LOOK", ["Pay"]),
        case("extra effect", "!look then !pay", tools=["look"]),
        case("missing", "!look", tools=["look", "pay"]),
        case("bad arguments", '!pay {"cents": "many"}', tools=["pay"]),
        case("none wanted", "!look", tools=[]),
        case("none called", "hello", "Chat", tools=[]),
        case("unchecked", "hello"),
    ]
    run = await evaluate(agent, cases, judge=False)
    assert [c.passed for c in run.cases] == [True, False, False, False, False, True, None]
    assert list(run.summary.per_class) == ["chat", "look"]


async def test_a_case_that_fails_counts_as_wrong_and_a_run_of_them_is_no_baseline(settings):
    def model(messages):
        if messages[-1].text == "boom":
            raise RuntimeError("the provider is down")
        return "hello"

    agent = build_agent(FunctionModel(model), settings=settings)
    cases = [case("a", "boom", "chat"), case("b", "hi", "chat")]
    failed = await evaluate(agent, cases[:1], judge=False)
    run = await evaluate(agent, cases, judge=FunctionModel(lambda _: scores()))

    assert failed.status == "FAILED"
    assert await Runs(settings).compare(run.id) is None
    assert (run.status, run.summary.accuracy, run.summary.errors) == ("COMPLETED", 0.5, 1)
    broken = run.cases[0]
    assert (broken.intent, broken.passed, broken.judge_status) == ("(error)", False, "no_judge")
    assert "the provider is down" in broken.error


async def test_judged_failed_and_unjudged_cases_are_counted_apart(agent):
    replies = {
        "good": f"<think>{{hm}}</think>Here:\n```json\n{scores()}\n```",
        "one low": scores(accuracy=2),
        "middling": scores(3, 3, 3, 3),
        "prose": "Five stars.",
        "off the scale": scores(accuracy=9),
        "no number": scores(accuracy=True),
        "incomplete": '{"relevance": 5}',
    }
    judge = FunctionModel(lambda m: replies[json.loads(m[-1].text)["conversation"][0]["user"]])
    cases = [case(name, name, "chat", reference="Say it back.") for name in [*replies, "raises"]]

    run = await evaluate(agent, cases, judge=judge)

    assert [c.passed for c in run.cases] == [True, False, False, *[None] * 5]
    assert (run.summary.judged, run.summary.judge_failed, run.summary.no_judge) == (3, 5, 0)
    assert run.summary.mean_scores["accuracy"] == pytest.approx((5 + 2 + 3) / 3)
    assert "Five stars." in run.cases[3].judge_error
    assert "raises" in run.cases[-1].judge_error
    assert "Say it back." in judge.requests[0][-1].text
    lenient = Thresholds(min_mean=3, min_each=2)
    assert (await evaluate(agent, cases[:3], judge=judge, thresholds=lenient)).summary.passed == 3


async def test_a_judge_that_never_answers_fails_and_the_run_ends(sqlite_url):
    settings = Settings(database_url=sqlite_url, utility_timeout_seconds=0.01)
    judge = FunctionModel(lambda _: asyncio.Event().wait())
    run = await evaluate(
        build_agent(FunctionModel(), settings=settings), [case("a", "hi")], judge=judge
    )
    assert (run.status, run.cases[0].judge_error) == ("COMPLETED", "TimeoutError")


async def test_the_utility_model_judges_by_default(settings):
    judge = FunctionModel(lambda _: scores())
    agent = build_agent(FunctionModel(), settings=settings, utility_model=judge)
    assert (await evaluate(agent, [case("a", "hi")])).summary.judged == 1


async def test_the_model_picks_from_the_labels_of_the_cases(settings):
    def model(messages):
        is_classifying = "card_not_working" in messages[0].text
        return json.loads(messages[-1].text)[0] if is_classifying else "hello"

    replies = {
        "card": "card",
        "Label: `Card not working`.": "card_not_working",
        "用户的意图是退款。": "退款",
        "card or 退款": "(unclear)",
        "discard": "(unclear)",
    }
    labels = ["card", "card_not_working", "退款", "card", "card"]
    cases = [case(reply, reply, label) for reply, label in zip(replies, labels, strict=True)]
    agent = build_agent(FunctionModel(model), settings=settings)
    run = await evaluate(agent, cases, classifier="model", judge=False)
    assert {c.id: c.intent for c in run.cases} == replies


async def test_a_classifier_of_your_own(agent):
    async def by_answer(conversation):
        return {"echo: hi": "greeting"}.get(conversation.answer)

    cases = [case("a", "hi", "Greeting"), case("b", "what", "other")]
    run = await evaluate(agent, cases, classifier=by_answer, judge=False)
    assert [c.intent for c in run.cases] == ["Greeting", "(error)"]
    assert "returned None, not a label" in run.cases[1].error


async def test_a_cancelled_run_resumes_with_only_what_is_left(database_url, tools, happened):
    async def model(messages):
        if messages[-1].text == "paid" and not reached.is_set():
            reached.set()
            await asyncio.Event().wait()
        return obey(messages)

    settings, reached = Settings(database_url=database_url, lease_seconds=1), asyncio.Event()
    agent, runs = build_agent(FunctionModel(model), tools, settings=settings), Runs(settings)
    cases = [case("a", "!look", "look"), case("b", "!pay", "pay"), case("c", "hi", "chat")]
    running = asyncio.ensure_future(
        evaluate(agent, cases, judge=False, real_tools=["pay"], concurrency=1)
    )
    await reached.wait()
    with pytest.raises(InvalidInput, match="another process has it"):
        await resume(agent, 1)
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)

    assert [(run.status, run.done) for run in await runs.list()] == [("INTERRUPTED", 1)]
    with pytest.raises(InvalidInput, match="INTERRUPTED"):
        await runs.pin(1)
    changed = build_agent(FunctionModel(), tools, settings=settings, system_prompt="Be brief.")
    with pytest.raises(InvalidInput, match="prompt: changed"):
        await resume(changed, 1)

    run = await resume(agent, 1)

    assert (run.status, happened) == ("COMPLETED", ["look", "pay"])
    assert [c.passed for c in run.cases] == [True, False, True]
    assert "not run again" in run.cases[1].error
    with pytest.raises(InvalidInput, match="nothing is left"):
        await resume(agent, 1)
