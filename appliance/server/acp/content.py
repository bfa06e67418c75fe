"""The standard protocol's prompts and MCP servers, as fields of our requests. Keys that we do not use are ignored."""

import mimetypes
import posixpath
from typing import Any
from urllib.parse import unquote

import msgspec

from appliance.domain.errors import InvalidRequest
from appliance.domain.requests import Attachment

CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "audio": False, "embeddedContext": True},
    "mcpCapabilities": {"http": True, "sse": False},
}


class _Block(msgspec.Struct, tag_field="type", rename="camel"):
    pass


class _Text(_Block, tag="text"):
    text: str


class _Link(_Block, tag="resource_link"):
    uri: str


class _Image(_Block, tag="image"):
    data: bytes
    mime_type: str


class _Audio(_Image, tag="audio"):
    pass


class _Contents(msgspec.Struct):
    uri: str
    text: str = ""
    blob: bytes | None = None


class _Resource(_Block, tag="resource"):
    resource: _Contents


class _Pair(msgspec.Struct):
    name: str
    value: str


class _Server(msgspec.Struct):
    name: str
    type: str = "stdio"
    command: str | None = None
    args: list[str] = []
    env: list[_Pair] = []
    url: str | None = None
    headers: list[_Pair] = []


def request_from(prompt: object) -> dict[str, Any]:
    texts, files = [], []
    for number, block in enumerate(_read("prompt", prompt, list[_Text | _Link | _Image | _Audio | _Resource]), start=1):
        match block:
            case _Text():
                texts.append(block.text)
            case _Link():
                texts.append(_place(block.uri))
            case _Image():
                extension = mimetypes.guess_extension(block.mime_type) or ""
                files.append(Attachment(f"pasted-{number}{extension}", block.data))
            case _Resource(_Contents(uri, text, None)):
                texts.append(f'<context from="{_place(uri)}">\n{text}\n</context>')
            case _Resource(_Contents(uri, _, blob)):
                files.append(Attachment(posixpath.basename(_place(uri)) or f"pasted-{number}", blob or b""))
    text = "\n".join(texts)
    if not files:
        return {"text": text}
    return {"text": text if text.strip() else "See the attached.", "attachments": files}


def servers_from(servers: object) -> dict[str, Any] | None:
    named = {}
    for server in _read("mcpServers", servers or [], list[_Server]):
        if server.type not in ("stdio", "http"):
            raise InvalidRequest(f"the MCP server {server.name[:100]!r} must be of type stdio or http")
        env, headers = ({pair.name: pair.value for pair in pairs} for pairs in (server.env, server.headers))
        fields = {"command": server.command, "args": server.args, "env": env, "url": server.url, "headers": headers}
        named[server.name] = {name: value for name, value in fields.items() if value}
    return named or None


def _place(uri: str) -> str:
    return unquote(uri.removeprefix("file://")) if uri.startswith("file://") else uri


def _read(name: str, value: object, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise InvalidRequest(f"{name}: {error}") from None
