"""How much 100,000 queued or waiting runs slow down a claim."""

import statistics
import time
from pathlib import Path

import trio

from appliance import Identity, migrate, open_control_plane
from appliance.eval import ScriptedModel, ToolCall
from appliance.worker import open_worker

ME = Identity("bench", "client")
WAITING = 10_000
QUEUED_BEHIND_EACH = 4
READY = 50_000
SAMPLES = 1_000
_SENDERS = 200


def slowdown(url: str, folder: Path) -> float:
    """The median time to claim and finish a one-step run, with the backlog over without."""
    migrate(url)
    return trio.run(_measure, url, folder)


async def _measure(url: str, folder: Path) -> float:
    model = ScriptedModel(lambda messages: ToolCall("ask", {"question": "?"}) if messages[-1].text == "ask" else "ok")
    async with (
        open_control_plane(url, homes_root=folder / "homes") as control,
        open_worker(control, model=model) as worker,
    ):

        async def send(text, sessions, *, until_parked=False):
            async def sender():
                for session in sessions:
                    state = await control.enqueue(ME, text, session_id=session)
                    if until_parked:
                        assert (await control.wait(ME, state.id)).status == "waiting"

            async with trio.open_nursery() as nursery:
                for _ in range(_SENDERS):
                    nursery.start_soon(sender)

        async def median_claim():
            times = []
            for _ in range(SAMPLES):
                started = time.perf_counter()
                assert (await worker.run_next()).status == "completed"
                times.append(time.perf_counter() - started)
            return statistics.median(times)

        await send("go", (f"alone-{n}" for n in range(SAMPLES)))
        alone = await median_claim()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(worker.serve)
            await send("ask", (f"waiting-{n}" for n in range(WAITING)), until_parked=True)
            nursery.cancel_scope.cancel()
        await send("go", (f"waiting-{n}" for _ in range(QUEUED_BEHIND_EACH) for n in range(WAITING)))
        await send("go", (f"ready-{n}" for n in range(READY + SAMPLES)))
        return await median_claim() / alone
