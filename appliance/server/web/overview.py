"""The session list and the inbox as one stream of patches, which costs far less than following every session."""

import contextlib
import time
from collections.abc import AsyncGenerator
from typing import Any

import trio

from appliance.control.protocol import KEEP_ALIVE_SECONDS
from appliance.domain.codec import to_json
from appliance.domain.errors import Unavailable
from appliance.domain.requests import Identity
from appliance.server import sse
from appliance.server.guard import Grant
from appliance.server.serving import Serving
from appliance.storage.tasks import Signal

Overview = dict[str, dict[str, Any]]

_LISTED = 100
_SHORTEST_PAUSE = 0.1


async def overview_writes(serving: Serving, grant: Grant) -> AsyncGenerator[bytes]:
    feed, changed = serving.control.setup.store.feed, Signal()
    known: Overview | None = None
    with (
        serving.watcher.watch(grant.token_id) as watch,
        contextlib.suppress(Unavailable),
        contextlib.ExitStack() as stack,
    ):
        for signals in (feed.on_commit, feed.on_elsewhere):
            signals.add(changed)
            stack.callback(signals.discard, changed)
        while not watch.reason:
            started = time.monotonic()
            current = await _read(serving, grant.identity)
            # On a busy appliance, this is to take a small part of the time.
            pause = min(max(_SHORTEST_PAUSE, 20 * (time.monotonic() - started)), 1.0)
            frame = {"reset": known is None, "patch": _difference(known or {}, current)}
            yield sse.encode(f"data: {to_json(frame)}\n\n" if frame["patch"] else "")
            known = current
            with watch.scope(KEEP_ALIVE_SECONDS):
                await trio.sleep(pause)
                await changed.wait()


async def _read(serving: Serving, identity: Identity) -> Overview:
    return {
        "sessions": {session.id: session for session in await serving.control.list_sessions(identity, _LISTED)},
        "waits": {wait.id: wait for wait in await serving.control.list_waits(identity, _LISTED)},
        "appliance": {"self": {"needs_model": serving.host and serving.host.needs_model}},
    }


def _difference(old: Overview, new: Overview) -> Overview:
    patch = {}
    for collection, records in new.items():
        before = old.get(collection, {})
        changed = {id: record for id, record in records.items() if before.get(id) != record}
        if changes := dict.fromkeys(before.keys() - records.keys()) | changed:
            patch[collection] = changes
    return patch
