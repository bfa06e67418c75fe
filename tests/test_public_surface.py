"""What outside programs are written against."""

import inspect

import trio

import appliance
import appliance.eval
import appliance.worker
from tests.support.sql import query

NAMES = {
    appliance: """
        OPERATOR Agent ApplianceError Artifact Attachment Budget Check ConfigurationError Conflict ControlPlane
        Corrupt Delivery DeliveryState DeliveryStatus Document Forbidden Frame Identity InvalidRequest Message NotFound
        Obligation Outcome OutcomeUnknown Permission Price Retries Rewind Role Rule RunContext RunState
        SessionSummary Status Tenant TooLarge Tool ToolContext ToolError Unavailable Usage Wait WaitKind Webhook
        MemorySettings Scope enqueue_in migrate open_control_plane schema_sql tool""",
    appliance.worker: """
        FetchSettings McpServer Model ModelSettings Policy ProcessorContext SandboxSettings Worker
        WorkshopSettings open_worker""",
    appliance.eval: """
        Benchmark Failure Message ModelError Reply Report ScriptedModel Tokens ToolCall add_strategy evaluate
        load_benchmark propose""",
    appliance.ControlPlane: """
        answer cancel check_database create_session delete_session enqueue follow list_agents list_deliveries
        list_rules list_sessions list_waits open_artifact preview_rewind read_run_state read_session read_wait
        rename_session retry retry_deliveries revise revoke_rule rewind wait""",
    appliance.worker.Worker: "problems run_next serve serve_session",
}


def test_the_public_names_change_only_on_purpose():
    for owner, expected in NAMES.items():
        names = owner.__all__ if inspect.ismodule(owner) else [name for name in vars(owner) if name[0] != "_"]
        assert sorted(names) == sorted(expected.split())
        assert all(hasattr(owner, name) for name in names)


async def test_the_example_of_the_contract_runs_as_written(postgres_database, tmp_path):
    query(postgres_database, "create table notes (text text)")
    homes = tmp_path

    from appliance import Budget, Identity, ToolContext, open_control_plane, tool
    from appliance.eval import ScriptedModel, ToolCall
    from appliance.worker import open_worker

    @tool(effect="transaction")
    def add_note(ctx: ToolContext, text: str) -> str:
        """Save a note."""
        ctx.db.execute("insert into notes values (%s)", [text])
        return "saved"

    model = ScriptedModel(
        lambda messages: "Done." if messages[-1].role == "tool" else ToolCall("add_note", {"text": "hi"})
    )
    me = Identity(tenant_id="acme", principal_id="user-1")

    async with open_control_plane(database=postgres_database, tools=[add_note], homes_root=homes) as control:  # noqa: SIM117
        async with open_worker(control, model=model, concurrency=64) as worker:
            await control.enqueue(me, id="r1", session_id="s1", text="Note this.", budget=Budget(calls=20))
            await worker.run_next()
            state = await control.read_run_state(me, "r1")

            async with trio.open_nursery() as nursery:
                await control.enqueue(me, id="r2", session_id="s1", text="And this.")
                nursery.start_soon(worker.serve)
                served = await control.wait(me, "r2")
                nursery.cancel_scope.cancel()

    assert (state.status, state.answer, served.answer) == ("completed", "Done.", "Done.")
    assert query(postgres_database, "select text from notes") == [("hi",), ("hi",)]
