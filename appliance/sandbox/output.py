"""The head and tail of a stream of any length, in flat memory."""

import codecs
from collections.abc import Callable

from appliance.domain.logs import log
from appliance.sandbox.outcomes import Output
from appliance.sandbox.settings import SandboxSettings

OutputListener = Callable[[str], object]

_Decoder = codecs.getincrementaldecoder("utf-8")
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class OutputBuffer:
    def __init__(self, settings: SandboxSettings) -> None:
        self._settings = settings
        self._head_size = settings.output_bytes // 2
        self._kept = bytearray()
        self._omitted = 0
        self.stream_to(None)

    def stream_to(self, listener: OutputListener | None) -> None:
        self._listener = listener
        self._stream_room = self._settings.streamed_bytes
        self._stream_decoder = _Decoder("replace")

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        excess = len(self._kept) - self._settings.output_bytes
        if excess > 0:
            del self._kept[self._head_size : self._head_size + excess]
            self._omitted += excess
        if self._listener and self._stream_room > 0:
            text = self._stream_decoder.decode(chunk[: self._stream_room])
            self._stream_room -= len(chunk)
            try:
                if text:
                    self._listener(text)
            except Exception:
                log.exception("An output listener failed, and gets no more")
                self._listener = None

    def take(self, *, final: bool = True) -> Output:
        """Empty the buffer. Unless `final`, half a character at its end waits for the rest."""
        kept, omitted = bytes(self._kept), self._omitted
        head = ""
        if omitted:
            # The cut may have split a character on either side.
            head, cut = _decode(kept[: self._head_size], final=False)
            tail = kept[self._head_size :]
            kept = tail[:3].lstrip(_CONTINUATION_BYTES) + tail[3:]
            omitted += len(cut) + len(tail) - len(kept)
        text, unfinished = _decode(kept, final=final)
        self._kept, self._omitted = bytearray(unfinished), 0
        return Output(head, omitted, text) if omitted else Output(text)


def _decode(data: bytes, *, final: bool) -> tuple[str, bytes]:
    decoder = _Decoder("replace")
    return decoder.decode(data, final), decoder.getstate()[0]
