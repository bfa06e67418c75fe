"""Named agents and tenants: defaults for a request, and ceilings on it."""

import pytest

from appliance import Agent, Budget, ConfigurationError, Forbidden, Identity, InvalidRequest, Permission, Tenant
from appliance.eval import ModelError, ScriptedModel
from appliance.worker import Policy, open_worker
from tests.support.runtime import BOSS, Script, Spy, act, echo, one_database, turns

pytestmark = one_database

CEILING = {"permission": Permission.ASK, "budget": Budget(calls=2)}
agent_or_tenant = pytest.mark.parametrize(
    "ceiling",
    [{"agents": {"default": Agent(**CEILING)}}, {"tenants": {"acme": Tenant(**CEILING)}}],
    ids=["agent", "tenant"],
)


async def test_an_agent_chooses_its_instructions_model_and_fallback(start):
    models = {
        "large": ScriptedModel(turns(ModelError("Down."))),
        "small": ScriptedModel(lambda messages: messages[0].text),
    }
    agents = {"poet": Agent(instructions="Rhyme.", model="large", fallback="small")}
    runtime = await start(turns("Default."), models=models, agents=agents, policy=Policy(model_attempts=1))
    state = await runtime.run(agent_id="poet")
    assert (state.answer, state.usage.calls) == ("Rhyme.", 2)
    assert (await runtime.run(id="plain")).answer == "Default."


async def test_only_the_tools_that_both_agent_and_tenant_list_are_offered_or_run(start):
    class Inquisitive(ScriptedModel):
        async def generate(self, prompt, on_text):
            self.offered = {spec.name for spec in prompt.tools}
            return await super().generate(prompt, on_text)

    spies = [Spy(name) for name in "abc"]
    model = Inquisitive(Script([act(tool=name) for name in "abc"], "Done."))
    limits = {"agents": {"default": Agent(tools=["a", "b"])}, "tenants": {"*": Tenant(tools=("b", "c"))}}
    await (await start(model=model, tools=spies, **limits)).run()
    assert model.offered == {"b", "read_output"}
    assert [spy.calls for spy in spies] == [[], ["it"], []]


@agent_or_tenant
async def test_a_caller_gets_the_ceiling_by_default_and_may_go_below_it(start, ceiling):
    runtime = await start(turns(act(), echo), tools=[Spy()], **ceiling)
    assert (await runtime.run()).waits[0].kind == "approval"
    assert "may only read" in (await runtime.run(id="less", session_id="less", permission="read")).answer


@agent_or_tenant
async def test_only_the_operator_can_pass_a_ceiling(start, ceiling):
    runtime = await start(turns(act(), act(), "Done."), tools=[Spy()], **ceiling)
    more = {"permission": "auto", "budget": Budget(calls=3)}
    for name, value in more.items():
        with pytest.raises(Forbidden, match=name):
            await runtime.send(**{name: value})
    assert (await runtime.run(who=BOSS, **more)).answer == "Done."


@agent_or_tenant
async def test_only_the_operator_can_raise_a_budget_past_its_ceiling(start, ceiling):
    runtime = await start(turns(act(), act(), "Done."), tools=[Spy(effect="read")], **ceiling)
    state = await runtime.run()
    with pytest.raises(Forbidden, match=r"budget\.calls is limited to 2"):
        await runtime.answer(state, budget=Budget(calls=3))
    assert (await runtime.answer(state, BOSS, budget=Budget(calls=3))).answer == "Done."


async def test_a_ceiling_that_was_lowered_after_the_request_still_binds(start):
    runtime = await start(turns(act()), tools=[Spy(effect="read")], serve=False)
    await runtime.send(budget=Budget(calls=9))
    await runtime.restart(agents={"default": Agent(**CEILING)})
    assert (await runtime.worker.run_next()).usage.calls == 2


async def test_a_tenants_own_entry_takes_the_place_of_the_wildcard(start):
    tenants = {"*": Tenant(permission=Permission.READ), "acme": Tenant()}
    runtime = await start(turns(act(), echo), tools=[Spy()], tenants=tenants)
    assert (await runtime.run()).answer == "did it"
    assert "may only read" in (await runtime.run(who=Identity("other", "user-1"))).answer


async def test_an_agents_permission_and_budget_may_be_written_as_they_are_in_a_request(start):
    runtime = await start(
        turns(act(), echo), tools=[Spy()], agents={"default": Agent(permission="read", budget={"calls": 2})}
    )
    assert "may only read" in (await runtime.run()).answer


async def test_an_unknown_agent_is_refused_with_the_known_ones(start):
    with pytest.raises(InvalidRequest, match="default, poet"):
        await (await start(agents={"poet": Agent()})).send(agent_id="peot")


@pytest.mark.parametrize("agent", [Agent(model="missing"), Agent(tools=("missing",))])
async def test_an_agent_that_names_something_missing_is_refused_at_start(start, agent):
    runtime = await start(agents={"poet": agent})
    with pytest.raises(ConfigurationError, match=r"`poet` names the .* `missing`"):
        async with open_worker(runtime.control, model=ScriptedModel(echo)):
            pass
