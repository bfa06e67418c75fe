"""A call's result as text for the model."""

import mcp.types as types

from appliance.domain.codec import from_json, to_json
from appliance.domain.errors import ToolError


def text_of(result: types.CallToolResult) -> str:
    """Raises ToolError if the tool says that it failed."""
    parts = [_block_text(block) for block in result.content]
    if result.structured_content is not None and not _repeats(result.structured_content, parts):
        parts.append(to_json(result.structured_content))
    text = "\n".join(filter(None, parts))
    if result.is_error:
        raise ToolError(text or "The tool failed and gave no reason.")
    return text or "Done."


def _block_text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[resource {block.uri}: {block.description or block.name}]"
    if not isinstance(block, types.EmbeddedResource):
        return _named(block.type, block.mime_type, block.data)
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"[resource {resource.uri}]\n{resource.text}"
    return _named(f"resource {resource.uri}", resource.mime_type, resource.blob)


def _named(what: str, media_type: str | None, base64: str) -> str:
    return f"[{what}: {media_type or 'binary'}, {len(base64.rstrip('=')) * 3 // 4:,} bytes, not shown]"


def _repeats(structured: object, parts: list[str]) -> bool:
    """Most servers send the same value both ways, and wrap it in `result` if it is not an object."""
    values = [_json_or_text(part) for part in parts]
    said = [parts, values, *parts, *values]
    return any(structured in (value, {"result": value}) for value in said) if parts else False


def _json_or_text(text: str) -> object:
    try:
        return from_json(text)
    except ValueError:
        return text
