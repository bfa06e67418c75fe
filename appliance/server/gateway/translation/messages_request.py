"""A Chat Completions request as a Messages request."""

import re

from appliance.models.history import is_blank, never_blank, wire_arguments, wire_id
from appliance.models.loose import Json
from appliance.models.wire import tool_call
from appliance.server.gateway.translation.source import EFFORTS, Source, given

_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,")
_PORTABLE_ID = re.compile(r"[\w-]+", re.ASCII)
_NO_PARAMETERS = {"type": "object", "properties": {}}


def to_messages(fields: Json) -> Json:
    with Source(fields, "", "Anthropic's Messages format") as request:
        request.accept(n=1, frequency_penalty=0, presence_penalty=0, logprobs=False, store=False)
        request.accept(modalities=["text"], service_tier="auto")
        with request.child("stream_options") as options:
            options.take("include_usage")
            options.accept(include_obfuscation=False)
        system, turns = _conversation(request.children("messages"))
        tools = [_tool(tool) for tool in request.children("tools")]
        old_limit, limit = request.take("max_tokens"), request.take("max_completion_tokens")
        user, identifier = request.get("user", str), request.get("safety_identifier", str)
        # Anthropic's scale ends at 1, and OpenAI's at 2.
        if isinstance(temperature := request.take("temperature"), int | float) and temperature > 1:
            raise request.refusal("temperature", temperature)
        stop = request.take("stop")
        output = given(format=_format(request), effort=request.choose("reasoning_effort", EFFORTS))
        return given(
            model=request.take("model"),
            stream=request.take("stream"),
            max_tokens=old_limit if limit is None else limit,
            system=system or None,
            messages=turns,
            tools=tools or None,
            tool_choice=_tool_choice(request, has_tools=bool(tools)),
            temperature=temperature,
            top_p=request.take("top_p"),
            stop_sequences=[stop] if isinstance(stop, str) else stop,
            metadata=given(user_id=identifier or user) or None,
            output_config=output or None,
        )


def _conversation(messages: list[Source]) -> tuple[list[Json], list[Json]]:
    system: list[Json] = []
    turns: list[Json] = []
    for message in messages:
        with message:
            match role := message.need("role", str):
                case "system" | "developer":
                    system += _blocks(message)
                    continue
                case "user":
                    blocks = _blocks(message)
                case "assistant":
                    blocks = _assistant(message)
                case "tool":
                    role, blocks = "user", [_result(message)]
                case _:
                    raise message.refusal("role", role)
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    for turn in turns:
        turn["content"] = turn["content"] or [_text(never_blank(""))]
    return system, turns


def _assistant(message: Source) -> list[Json]:
    # Anthropic takes reasoning back only with its signature, which is in the blocks.
    thinking = message.get("thinking_blocks", list) or []
    message.take("reasoning_content")
    # OpenAI's SDK adds this reading of the text.
    message.take("parsed")
    refusal = [_text(text)] if (text := message.get("refusal", str)) else []
    return [*thinking, *_blocks(message), *refusal, *map(_use, message.children("tool_calls"))]


def _use(call: Source) -> Json:
    with call, call.child("function") as function:
        call.accept(type="function")
        # Both are left by the SDK's stream helper.
        call.take("index")
        function.take("parsed_arguments")
        name = function.need("name", str)
        arguments = wire_arguments(tool_call(name, function.get("arguments", str) or ""))
        return {"type": "tool_use", "id": _portable(call.need("id", str)), "name": name, "input": arguments}


def _result(message: Source) -> Json:
    # The call says which tool it was.
    message.take("name")
    id = _portable(message.need("tool_call_id", str))
    return given(type="tool_result", tool_use_id=id, content=_blocks(message) or None)


def _portable(id: str) -> str:
    return id if _PORTABLE_ID.fullmatch(id) else wire_id(id)


def _blocks(message: Source) -> list[Json]:
    blocks = map(_block, message.parts("content"))
    # Anthropic refuses blank text.
    return [block for block in blocks if block["type"] != "text" or not is_blank(block["text"])]


def _block(part: Source) -> Json:
    with part:
        # Clients of other gateways mark their prompts in Anthropic's way.
        mark = given(cache_control=part.take("cache_control"))
        match kind := part.need("type", str):
            case "text" | "refusal":
                return _text(part.need(kind, str)) | mark
            case "image_url":
                with part.child(kind) as image:
                    image.accept(detail="auto")
                    url = image.need("url", str)
                return {"type": "image", "source": _inline(url) or {"type": "url", "url": url}} | mark
            case "file":
                with part.child(kind) as file:
                    title, data = file.get("filename", str), file.get("file_data", str)
                if not (source := _inline(data or "")) or source["media_type"] != "application/pdf":
                    raise file.refusal("file_data")
                return given(type="document", source=source, title=title) | mark
        raise part.refusal("type", kind)


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _inline(url: str) -> Json | None:
    found = _DATA_URL.match(url)
    return {"type": "base64", "media_type": found[1], "data": url[found.end() :]} if found else None


def _tool(tool: Source) -> Json:
    tool.accept(type="function")
    with tool, tool.child("function") as function:
        return given(
            name=function.need("name", str),
            description=function.get("description", str),
            input_schema=function.get("parameters", dict) or _NO_PARAMETERS,
            strict=function.get("strict", bool) or None,
        )


def _tool_choice(request: Source, *, has_tools: bool) -> Json | None:
    choice: Json
    if request.holds("tool_choice", dict):
        with request.child("tool_choice") as named, named.child("function") as function:
            named.accept(type="function")
            choice = {"type": "tool", "name": function.need("name", str)}
    else:
        choice = given(type=request.choose("tool_choice", {"auto": "auto", "none": "none", "required": "any"}))
    if request.get("parallel_tool_calls", bool) is False and choice.get("type") != "none":
        choice = {"type": "auto"} | choice | {"disable_parallel_tool_use": True}
    return choice if choice and (has_tools or choice["type"] in ("any", "tool")) else None


def _format(request: Source) -> Json | None:
    with request.child("response_format") as wanted:
        if not wanted.choose("type", {"text": False, "json_schema": True}):
            return None
        with wanted.child("json_schema") as described:
            # Anthropic's is nameless, and always strict.
            described.take("name")
            described.take("strict")
            schema = described.need("schema", dict) | given(description=described.get("description", str))
            return {"type": "json_schema", "schema": schema}
