"""Small benchmarks, and an agent that does what its request and its strategy say."""

import json

from appliance import OPERATOR
from appliance.control import operations
from appliance.control.validation import parse
from appliance.eval import Benchmark, ScriptedModel, ToolCall, add_strategy, evaluate
from tests.support.runtime import turns

GOOD = "Say please."
POLITE = [{"contains": "please", "hint": "It was not polite."}]


def benchmark(*cases, **fields):
    numbered = [
        {"id": f"case-{n}", "request": f"Request {n}.", "checks": [{"lacks": "oops"}], **case}
        for n, case in enumerate(cases, start=1)
    ]
    return parse(Benchmark, {"repetitions": 1, **fields, "cases": numbered})


def manners(**holdout):
    """Only a strategy that says so makes the agent pass its target."""
    return benchmark({"checks": POLITE}, {"split": "holdout", "request": "Held out.", **holdout}, repetitions=3)


def obedient(*on_holdout):
    """With any strategy, it plays these lines on the held-out request."""

    def script(messages):
        polite = GOOD in messages[0].text
        if polite and on_holdout and any(message.text == "Held out." for message in messages):
            return turns(*on_holdout, "Done.")(messages)
        return "Done, please." if polite else "Done."

    return ScriptedModel(script)


def call(tool, /, **arguments):
    return ToolCall(tool, arguments)


async def try_candidate(control, text=GOOD, bench=None, model=None, who=OPERATOR, **options):
    strategy = await add_strategy(control, who, text)
    model = model or obedient()
    return await evaluate(control, who, bench or manners(), candidate=strategy.version, model=model, **options)


async def lineage(control, who=OPERATOR):
    [found] = await operations.list_strategies.call(control, who, {})
    return found


async def roll_back(control, version, who=OPERATOR):
    return await operations.roll_back_strategy.call(control, who, {"version": version})


def everything_sent(prompts):
    return json.dumps([message.text for prompt in prompts for message in prompt])
