"""Drafts and heartbeats between processes: best effort, coalesced, and only for sessions that are followed.

A process tells the others which sessions it follows. Whoever is writing one of those sends its live
frames along with its hints.
"""

import time
from collections.abc import Iterator
from typing import Any

import msgspec

from appliance.domain.codec import to_json
from appliance.domain.events import DRAFT, Frame
from appliance.storage.tasks import Signal

# A notification holds 8,000 bytes, and a character may take six as JSON.
_PAYLOAD_BYTES = 7800
_PIECE_CHARACTERS = 1000
_RENEW_INTEREST = 5.0
_INTEREST_LASTS = 3 * _RENEW_INTEREST
_MOST_QUEUED = 2000
_KEPT_CHARACTERS = 1_000_000
_DRAFT_LASTS = 600.0

# Each message is [what, session, frame].
_FOLLOW, _RENEW, _SHOW, _END = "follow", "renew", "show", "end"


class Relay:
    def __init__(self, to_send: Signal) -> None:
        # Off unless the database can carry messages.
        self.enabled = False
        self._to_send = to_send
        self._outgoing: list[tuple[str, int, dict[str, Any] | None]] = []
        self._wanted_until: dict[int, float] = {}
        self._renewed_at = 0.0
        # The other processes' drafts so far, by session and then by what is being written.
        self._drafts: dict[int, dict[object, tuple[float, dict[str, Any]]]] = {}

    def is_wanted(self, session: int) -> bool:
        return session in self._wanted_until

    def follow(self, session: int) -> None:
        self._queue(_FOLLOW, session, None)

    def forget(self, session: int) -> None:
        self._drafts.pop(session, None)

    def keep_up(self, followed: list[int]) -> None:
        now = time.monotonic()
        if now - self._renewed_at > _RENEW_INTEREST:
            self._renewed_at = now
            self._wanted_until = {session: until for session, until in self._wanted_until.items() if until > now}
            for session in followed:
                self._queue(_RENEW, session, None)

    def send(self, session: int, frame: Frame) -> None:
        data = frame.data
        last = self._outgoing[-1] if self._outgoing else None
        if last and last[:2] == (_SHOW, session) and last[2] and _continues(last[2], data):
            last[2]["text"] += data["text"]
        else:
            self._queue(_SHOW, session, data)

    def end(self, session: int, draft: Frame) -> None:
        self._queue(_END, session, draft.data)

    def take_payloads(self) -> list[str]:
        messages, self._outgoing = self._outgoing, []
        payloads: list[list[str]] = []
        size = _PAYLOAD_BYTES
        for what, session, data in messages:
            for piece in _pieces(data) if data else [None]:
                text = to_json([what, session, piece])
                length = len(text.encode()) + 1
                if length >= _PAYLOAD_BYTES:
                    continue
                if (size := size + length) >= _PAYLOAD_BYTES:
                    payloads.append([])
                    size = length
                payloads[-1].append(text)
        return [f"[{','.join(texts)}]" for texts in payloads]

    def hear(self, payload: str, followed: "dict[int, Any]") -> Iterator[tuple[int, Frame | None]]:
        """Frames to show in sessions that are followed here; or None for a session that is newly wanted."""
        for what, session, data in msgspec.json.decode(payload):
            if what in (_FOLLOW, _RENEW):
                new = what == _FOLLOW or session not in self._wanted_until
                self._wanted_until[session] = time.monotonic() + _INTEREST_LASTS
                if new:
                    yield session, None
            elif session in followed and what == _END:
                self._drafts.get(session, {}).pop(_source(data), None)
            elif session in followed and (data["kind"] != DRAFT or self._extend(session, data)):
                yield session, _frame(data)

    def drafts(self, session: int) -> list[Frame]:
        # A process that died never ended its drafts.
        since = time.monotonic() - _DRAFT_LASTS
        return [_frame(data) for at, data in self._drafts.get(session, {}).values() if at > since]

    def _extend(self, session: int, data: dict[str, Any]) -> bool:
        """Returns False for a piece that does not follow on from what is known."""
        drafts = self._drafts.setdefault(session, {})
        _, known = drafts.get(_source(data), (0, None))
        if known and _continues(known, data):
            known["text"] += data["text"]
        elif data["offset"] == 0 or "tool_call" in data:
            known = dict(data)
        else:
            return False
        if "tool_call" in known and (extra := len(known["text"]) - _KEPT_CHARACTERS) > 0:
            known["text"], known["offset"] = known["text"][extra:], known["offset"] + extra
        drafts[_source(data)] = time.monotonic(), known
        return True

    def _queue(self, what: str, session: int, data: dict[str, Any] | None) -> None:
        if self.enabled and len(self._outgoing) < _MOST_QUEUED:
            self._outgoing.append((what, session, data))
            self._to_send.set()


def _source(draft: dict[str, Any]) -> object:
    return draft["run_id"], draft.get("tool_call")


def _continues(draft: dict[str, Any], more: dict[str, Any]) -> bool:
    same = draft["kind"] == more["kind"] == DRAFT and _source(draft) == _source(more)
    return (
        same and draft.get("attempt") == more.get("attempt") and draft["offset"] + len(draft["text"]) == more["offset"]
    )


def _pieces(data: dict[str, Any]) -> list[dict[str, Any]]:
    if not (text := data.get("text")):
        return [data]
    starts = range(0, len(text), _PIECE_CHARACTERS)
    return [data | {"offset": data["offset"] + at, "text": text[at : at + _PIECE_CHARACTERS]} for at in starts]


def _frame(data: dict[str, Any]) -> Frame:
    return Frame(data["kind"], data["session_id"], None, to_json(data))
