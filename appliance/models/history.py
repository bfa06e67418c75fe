"""A conversation in the shape that every provider accepts.

A message's form depends only on it and on those before it, so each request extends the previous one.
"""

import functools
import hashlib
import re
import string
from collections.abc import Sequence
from typing import Any

from appliance.domain.messages import Message, ToolCall

# Providers refuse blank text. Leaving the message out instead would break the alternation of roles.
NO_TEXT = "(empty)"

_ID_CHARACTERS = string.ascii_letters + string.digits


def arrange(messages: Sequence[Message]) -> tuple[str, list[Message]]:
    """The instructions, and the rest with notes as user text and each result straight after its call."""
    instructed = bool(messages) and messages[0].role == "system"
    instructions = messages[0].text if instructed and not is_blank(messages[0].text) else ""
    arranged: list[Message] = []
    held: list[Message] = []
    for message in messages[instructed:]:
        if message.role == "system":
            if not is_blank(message.text):
                held.append(Message("user", f"<note>\n{message.text}\n</note>"))
        elif message.role == "user":
            held.append(message)
        else:
            if held and message.role == "assistant":
                arranged += held
                held.clear()
            arranged.append(message)
    arranged += held
    if not arranged or arranged[0].role != "user":
        arranged.insert(0, Message("user", NO_TEXT))
    return instructions, arranged


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def never_blank(text: str) -> str:
    return NO_TEXT if is_blank(text) else text


@functools.lru_cache(maxsize=1 << 16)
def wire_id(action_id: str) -> str:
    """Nine letters and digits: Mistral takes nothing else, and everyone else takes that."""
    digest = hashlib.blake2b(action_id.encode(errors="surrogatepass"), digest_size=16).digest()
    number = int.from_bytes(digest)
    return "".join(_ID_CHARACTERS[number // 62**place % 62] for place in range(9))


@functools.lru_cache(maxsize=1024)
def wire_name(name: str) -> str:
    """A model can make up a name that its own provider then refuses in the history."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64] or "unnamed"


def wire_arguments(call: ToolCall) -> dict[str, Any]:
    """Servers parse past arguments, so text that was not an object goes back inside one."""
    return {"invalid_arguments": call.arguments} if isinstance(call.arguments, str) else call.arguments
