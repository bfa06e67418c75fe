"""A model whose replies come from a function of the conversation."""

from collections.abc import Awaitable, Callable, Sequence

from appliance.domain.messages import Message, ToolCall
from appliance.domain.usage import Price, Tokens
from appliance.models.model import Profile, Prompt, Reply

Line = str | ToolCall | Sequence[str | ToolCall] | Reply
Script = Callable[[list[Message]], Line | Awaitable[Line]]

_FREE = Price(0, 0)
_CHARACTERS_PER_TOKEN = 4


class ScriptedModel:
    """The script returns text, a ToolCall, a list of both, or a whole Reply; it may raise ModelError.

    It runs on the event loop, so one that needs to wait should be async. Unless its Reply says otherwise,
    an attempt uses a token for every four characters that are new since the previous reply.
    """

    def __init__(
        self,
        script: Script,
        *,
        name: str = "scripted",
        price: Price | None = _FREE,
        context_window: int | None = None,
        max_output_tokens: int = 4096,
        concurrency: int | None = None,
    ) -> None:
        self._script = script
        self._price = price
        self.profile = Profile(name, max_output_tokens, context_window, name, concurrency)

    def price(self, input_tokens: int) -> Price | None:
        return self._price

    async def generate(self, prompt: Prompt, on_text: Callable[[str], None]) -> Reply:
        line = self._script(list(prompt.messages))
        if isinstance(line, Awaitable):
            line = await line
        reply = line if isinstance(line, Reply) else _reply(line, prompt)
        if reply.text:
            on_text(reply.text)
        return reply

    async def aclose(self) -> None:
        pass


def _reply(line: str | ToolCall | Sequence[str | ToolCall], prompt: Prompt) -> Reply:
    parts = [line] if isinstance(line, str | ToolCall) else line
    if not isinstance(parts, Sequence) or not all(isinstance(part, str | ToolCall) for part in parts):
        raise TypeError(f"a script returns text, a ToolCall, a list of them or a Reply, not {line!r}")
    text = "".join([part for part in parts if isinstance(part, str)])
    calls = tuple([part for part in parts if isinstance(part, ToolCall)])
    read = 0
    for message in reversed(prompt.messages):
        if message.role == "assistant":
            break
        read += len(message.text)
    written = min(1 + len(calls) + len(text) // _CHARACTERS_PER_TOKEN, prompt.max_output_tokens)
    return Reply(text, calls, Tokens(1 + read // _CHARACTERS_PER_TOKEN, written))
