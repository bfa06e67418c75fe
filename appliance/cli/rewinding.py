"""`rewind`: the preview, the person's yes, and then exactly what the preview showed."""

from appliance.cli.asking import at_terminal, read_line
from appliance.cli.configuration import Configuration
from appliance.cli.connecting import Need, connect
from appliance.cli.exits import Exit
from appliance.cli.hints import command_line
from appliance.cli.text import note, visible_json
from appliance.control import operations
from appliance.domain.rewinds import Rewind
from appliance.ui.replies import YES
from appliance.ui.text import visible
from appliance.ui.wording import steps_of


async def rewind(
    config: Configuration,
    run_id: str,
    *,
    turn: int | None,
    undo: str | None,
    confirm: str | None,
    yes: bool,
    as_json: bool,
) -> Exit:
    async with connect(config, Need.RECORDS) as client:
        run = await client.call(operations.read_run, run_id=run_id)
        point = {"session_id": run.session_id, "run_id": None if undo else run_id, "turn": turn, "undo": undo}
        if confirm is None:
            preview = await client.call(operations.preview_rewind, **point)
            if not yes:
                if undo:
                    headline = "Undoing the rewind would:"
                else:
                    headline = f"Rewinding to before {f'turn {turn} of ' if turn else ''}{run_id} would:"
                print(visible_json(preview) if as_json else _describe(headline, preview, bool(undo)), flush=True)
                if as_json or not at_terminal():
                    where = ["--undo", undo] if undo else ["--turn", str(turn)] if turn else []
                    command = command_line(config, "rewind", run_id, *where, "--confirm", preview.id)
                    note(f"Nothing has changed yet. To go ahead:\n  {command}")
                    return Exit.WAITING
                if (await read_line("Go ahead? [y]es or [n]o: ") or "").strip().lower() not in YES:
                    note("Nothing was changed.")
                    return Exit.CANCELLED
            confirm = preview.id
        done = await client.call(operations.rewind, id=confirm, **point)
    print(visible_json(done) if as_json else _describe("Done:", done, bool(undo)), flush=True)
    note(f"To undo it:\n  {command_line(config, 'rewind', run_id, '--undo', done.id)}")
    return Exit.OK


def _describe(headline: str, rewind: Rewind, undoing: bool) -> str:
    lines = [f"  {verb:<9}" + visible(what).replace("\n", "\\n") for verb, what in steps_of(rewind, undoing)]
    return "\n".join([visible(headline), *(lines or ["  change no file"])])
