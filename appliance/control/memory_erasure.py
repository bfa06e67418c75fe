"""Working off what forgets have left to do. Any process may, and several at once do no harm."""

import functools

import trio

from appliance.storage.memory import copies, erasure
from appliance.storage.store import Store
from appliance.storage.writes import Point, Write

# Only a forget whose process died is left to this poll.
_POLL_INTERVAL = 5.0
# Their erasures share a commit, for which every other write of the process waits.
_SESSIONS_AT_ONCE = 16


async def finish_erasures(store: Store) -> None:
    if not (unfinished := await store.read(copies.unfinished_erasures)):
        return
    while runs := await store.read(copies.sessions_to_erase, _SESSIONS_AT_ONCE):
        await store.change_each(Point.MEMORY, [(run, erasure.erase_copies) for run in runs])
    if store.database.dialect == "sqlite":
        await store.read(erasure.empty_write_ahead_log)
    await store.write(Write(Point.MEMORY, functools.partial(copies.finish_erasures, keys=unfinished)))


async def keep_finishing_erasures(store: Store) -> None:
    while True:
        await finish_erasures(store)
        await trio.sleep(_POLL_INTERVAL)
