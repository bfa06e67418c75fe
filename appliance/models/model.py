"""What the agent loop needs from a model.

`generate` is exactly one provider attempt. Retries belong to the caller, because every attempt is
reserved against a budget first.
"""

import enum
from collections.abc import Callable, Sequence
from typing import Protocol

import attrs

from appliance.domain.messages import Message, Reasoning, ToolCall, ToolSpec
from appliance.domain.usage import Price, Tokens


@attrs.frozen
class Prompt:
    # Starts with the instructions, as a system message. Valid only during the call: it grows afterwards.
    messages: Sequence[Message]
    tools: Sequence[ToolSpec]
    max_output_tokens: int


@attrs.frozen
class Reply:
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    # None if the provider reported no usage.
    tokens: Tokens | None = None
    reasoning: Reasoning | None = None
    # The output limit cut the reply. Its calls are then not run.
    truncated: bool = False


class Failure(enum.StrEnum):
    TRANSIENT = "transient"  # the same request may succeed later
    OVERFLOW = "overflow"  # the prompt does not fit the model's window
    REJECTED = "rejected"  # a setting or the request must change


class ModelError(Exception):
    """A failed attempt. `tokens` is what it used: `Tokens()` for nothing, None if that is unknown."""

    def __init__(
        self,
        message: str,
        failure: Failure = Failure.TRANSIENT,
        *,
        tokens: Tokens | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.failure = failure
        self.tokens = tokens
        self.retry_after = retry_after


@attrs.frozen
class Profile:
    name: str
    max_output_tokens: int
    # None if unknown: the conversation is then compacted only when the provider reports an overflow.
    context_window: int | None = None
    # Models with the same `provider` share the lowest `concurrency` among them.
    provider: str = ""
    concurrency: int | None = None


class Model(Protocol):
    @property
    def profile(self) -> Profile: ...

    def price(self, input_tokens: int) -> Price | None:
        """The rates now for a prompt of this size, or None if they are unknown."""

    async def generate(self, prompt: Prompt, on_text: Callable[[str], None]) -> Reply:
        """Make one attempt, passing answer text to `on_text` as it arrives. Raises ModelError."""

    async def aclose(self) -> None:
        """Close connections. The model stays usable."""
