import json

import pytest

from agent import InvalidInput, NotFound, Settings, build_agent, effect
from agent.evals import Runs, evaluate
from agent.evals.comparison import compare
from agent.evals.records import Scores
from tests.support.models import FunctionModel, calls


@effect("read")
def look() -> str:
    """Look."""
    return "seen"


def cases(ids):
    return [{"id": id, "input": id, "expected_intent": "look"} for id in ids]


def agent_that_knows(ids, settings, tools=(look,), **options):
    model = FunctionModel(lambda m: calls("look") if m[-1].text in set(ids) else "Hm.")
    return build_agent(model, tools, settings=settings, **options)


async def run(settings, known, asked, judge=False, **options):
    return await evaluate(agent_that_knows(known, settings), cases(asked), judge=judge, **options)


async def test_adding_hard_cases_is_no_regression_and_breaking_old_ones_is(database_url):
    settings = Settings(database_url=database_url)
    runs = Runs(settings)
    await run(settings, "abcdef", "abcdef")
    assert await runs.compare() is None

    harder = await run(settings, "abcdef", "abcdefuvwxyz")
    added = await runs.compare()
    assert harder.summary.accuracy == 0.5
    assert (added.regressed, added.shared, added.intent.after) == (False, 6, 1)
    assert added.changes == {"cases": "6 added"}

    # As many pass as before, thanks to new cases that are easy.
    easier = await run(settings, "f12345", "abcdef12345z")
    broken = await runs.compare()
    assert easier.summary.accuracy == 0.5
    assert (broken.baseline, broken.regressed) == (harder.id, True)
    assert (broken.intent.broke, broken.intent.exceeds_noise) == (list("abcde"), True)
    assert broken.quality.cases == 0


async def test_a_pinned_baseline_stands_until_it_is_unpinned(database_url):
    settings = Settings(database_url=database_url)
    runs = Runs(settings)
    good = await run(settings, "ab", "ab")
    bad = await run(settings, "", "ab")
    await run(settings, "ab", "ab", case_set="another")
    await run(settings, "xy", "xy")  # the same name, but nothing in common
    again = await run(settings, "", "ab")
    assert (await runs.compare()).baseline == bad.id

    await runs.pin(bad.id)
    await runs.pin(good.id)
    assert [run.id for run in await runs.list(pinned=True)] == [good.id]
    assert (await runs.compare()).regressed
    assert not (await runs.compare(again.id, against=bad.id)).regressed
    assert (await runs.compare(again.id - 1)).inconclusive == "the runs share no case"
    with pytest.raises(InvalidInput, match="Unpin it first"):
        await runs.delete(good.id)

    await runs.unpin("default")
    await runs.delete(bad.id)
    assert (await runs.compare()).baseline == good.id
    for missing in (bad.id, 10**30):
        with pytest.raises(NotFound):
            await runs.get(missing)


async def test_changes_are_named_and_an_edited_case_is_not_compared(settings):
    class Newer(FunctionModel):
        model_name: str = "newer"

    def pay() -> str:
        """Pay."""

    await run(settings, "abc", "abc")
    reworded = look.model_copy(update={"description": "Have a look."})
    agent = build_agent(
        Newer().bind(temperature=0), [reworded, pay], settings=settings, system_prompt="Be brief."
    )
    await evaluate(agent, [*cases("a"), {"id": "b", "input": "harder"}], judge=False)

    comparison = await Runs(settings).compare()

    assert comparison.changes == {
        "model": "FunctionModel → newer temperature=0",
        "prompt": "changed",
        "tools": "added pay; changed look",
        "cases": "1 removed, 1 edited",
    }
    assert (comparison.shared, comparison.intent.broke) == (1, ["a"])


async def test_quality_is_compared_apart_from_intent_and_only_where_both_were_judged(settings):
    def judge(**score_of):
        def reply(messages):
            score = score_of[json.loads(messages[-1].text)["conversation"][0]["user"]]
            return json.dumps(dict.fromkeys(Scores.model_fields, score))

        return FunctionModel(reply)

    runs = Runs(settings)
    first = await run(settings, "abc", "abc", judge(a=5, b=4, c=5))
    await run(settings, "abc", "abc", judge(a=2, b=4))
    worse = await runs.compare()
    assert (worse.intent.regressed, worse.quality.regressed) == (False, True)
    quality = worse.quality
    assert (quality.cases, quality.before, quality.after, quality.broke) == (2, 4.5, 3, ["a"])

    await run(settings, "abc", "abc", judge())
    blind = await runs.compare(against=first.id)
    assert not blind.regressed
    assert "the judge failed on 3 of the 3" in blind.inconclusive


async def test_what_counts_as_a_regression(settings):
    template = await run(settings, "a", "a")

    def verdict(size, broke, fixed, **options):
        def with_wrong(wrong):
            updates = ({"id": str(n), "intent_ok": n not in wrong} for n in range(size))
            results = [template.cases[0].model_copy(update=update) for update in updates]
            return template.model_copy(update={"cases": results})

        after, before = with_wrong(range(broke)), with_wrong(range(broke, broke + fixed))
        intent = compare(after, before, **options).intent
        return intent.exceeds_noise, intent.regressed

    assert verdict(100, broke=3, fixed=2) == (False, False)
    assert verdict(100, broke=0, fixed=9) == (True, False)
    assert verdict(500, broke=6, fixed=0) == (True, True)
    assert verdict(3, broke=3, fixed=0) == (False, True)
    assert verdict(3, broke=3, fixed=0, tolerance=1) == (False, False)
    assert verdict(100, broke=1, fixed=0, tolerance=0) == (False, True)
