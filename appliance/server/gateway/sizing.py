"""How many tokens a request's prompt can come to, in any of the formats. No token is shorter than a byte."""

import attrs

from appliance.models.loose import Json, as_object, as_objects, as_text
from appliance.worker.attempts import BYTES_PER_TOKEN
from appliance.worker.conversation import IMAGE_SIZE

# Anthropic adds instructions of its own to a request with tools.
_TOOL_INSTRUCTIONS = 600
# The request only names these, and Anthropic adds their definitions.
_PREDEFINED_TOOLS = ("bash_", "text_editor_", "memory_")
_PREDEFINED_TOOL_SIZE = 2000
_STORED_CONTEXT = ("previous_response_id", "conversation", "prompt")
_IMAGES = ("image", "image_url", "input_image")
_FILES = ("document", "file", "input_file", "item_reference", "container_upload")
# Tools that the client runs. The provider's own can loop, and have fees.
_CLIENT_TOOLS = ("function", "custom", "namespace", "local_shell", "apply_patch", *_PREDEFINED_TOOLS)
_HOSTED_TOOL_FIELDS = ("web_search_options", "mcp_servers", "plugins", "search_parameters")


@attrs.define
class PromptSize:
    worst: int
    likely: int = 0
    # What makes the cost unknowable beforehand, if anything.
    unbounded: str | None = None


def measure(fields: Json, length: int, window: int | None) -> PromptSize:
    """`length` is that of the body. `window` bounds the prompt, if it is one prompt and the window is known."""
    size = PromptSize(length)
    size.unbounded = next((f"`{name}`" for name in _STORED_CONTEXT if fields.get(name)), None)
    for name in ("messages", "input"):
        _measure_parts(size, fields.get(name))
    size.likely = size.worst // BYTES_PER_TOKEN + 1
    if window:
        size.worst = window if size.unbounded else size.worst
        size.unbounded = None
    tools = as_objects(fields.get("tools"))
    predefined = sum(as_text(tool.get("type")).startswith(_PREDEFINED_TOOLS) for tool in tools)
    if predefined or any("input_schema" in tool for tool in tools):
        size.worst += _TOOL_INSTRUCTIONS + predefined * _PREDEFINED_TOOL_SIZE
    hosted = [kind for tool in tools if (kind := as_text(tool.get("type"))) and not kind.startswith(_CLIENT_TOOLS)]
    for name in hosted + [name for name in _HOSTED_TOOL_FIELDS if fields.get(name) not in (None, [])]:
        size.unbounded = f"the provider's tool `{name}`"
    size.worst = min(size.worst, window or size.worst)
    size.likely = min(size.likely, size.worst)
    return size


def _measure_parts(size: PromptSize, parts: object) -> None:
    for part in as_objects(parts):
        kind, source = part.get("type"), part.get("source")
        if kind in _IMAGES:
            image = part.get("image_url")
            inline = as_object(source).get("data") or as_object(image).get("url") or image
            size.worst += IMAGE_SIZE - len(as_text(inline))
        elif kind in _FILES and as_object(source).get("type") != "text":
            size.unbounded = f"`{kind}` content"
        elif isinstance(inner := part.get("content") or part.get("output"), list):
            _measure_parts(size, inner)
