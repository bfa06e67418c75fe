"""A Messages request as a Chat Completions request."""

from appliance.domain.codec import to_json
from appliance.models.loose import Json
from appliance.models.openai_chat import ChatCompletions
from appliance.server.gateway.translation.source import EFFORTS, Source, given


def to_chat(fields: Json, server: ChatCompletions) -> Json:
    with Source(fields, "", "OpenAI's Chat Completions format") as request:
        request.accept(service_tier="auto", speed="standard", thinking={"type": "disabled"})
        system = [_part(block) for block in request.parts("system")]
        messages = [{"role": "system", "content": _content(system)}] if system else []
        turns = request.children("messages")
        messages += [message for turn in turns for message in _messages(turn, server)]
        if turns and messages[-1]["role"] == "assistant":
            # Messages would continue it, and Chat Completions would start another.
            raise turns[-1].refusal("role", "assistant")
        with request.child("metadata") as metadata, request.child("output_config") as output:
            chat = given(
                model=request.take("model"),
                stream=request.take("stream"),
                messages=messages,
                tools=[_tool(tool) for tool in request.children("tools")] or None,
                temperature=request.take("temperature"),
                top_p=request.take("top_p"),
                stop=request.take("stop_sequences") or None,
                user=metadata.get("user_id", str),
                reasoning_effort=output.choose("effort", EFFORTS),
                response_format=_format(output),
            )
        return chat | given(**{server.limit_field: request.take("max_tokens")}) | _tool_choice(request)


def _messages(turn: Source, server: ChatCompletions) -> list[Json]:
    with turn:
        role, blocks = turn.need("role", str), turn.parts("content")
        if role == "assistant":
            server.vouch_for(message := _assistant(blocks))
            return [message]
        if role not in ("user", "system"):
            raise turn.refusal("role", role)
    results: list[Json] = []
    parts: list[Json] = []
    for block in blocks:
        if (kind := block.need("type", str)) == "tool_result":
            result, attached = _result(block)
            results.append(result)
            parts += attached
        else:
            parts.append(_part(block, kind))
    return results if results and not parts else [*results, {"role": role, "content": _content(parts)}]


def _assistant(blocks: list[Source]) -> Json:
    text, thought, calls = "", "", []
    for block in blocks:
        with block:
            # What Anthropic's SDK adds to a reply's blocks.
            block.accept(caller={"type": "direct"})
            block.take("parsed_output")
            match kind := block.need("type", str):
                case "text":
                    text += block.need("text", str)
                case "thinking":
                    # It means nothing to another provider.
                    block.take("signature")
                    thought += block.need("thinking", str)
                case "tool_use":
                    function = {"name": block.need("name", str), "arguments": to_json(block.need("input", dict))}
                    calls.append({"id": block.need("id", str), "type": "function", "function": function})
                case _:
                    raise block.refusal("type", kind)
    message = {"role": "assistant", "content": text or (None if calls else "")}
    return message | given(tool_calls=calls or None, reasoning_content=thought or None)


def _result(block: Source) -> tuple[Json, list[Json]]:
    """A tool message holds only text, so its images and files go in the user message that follows the results."""
    with block:
        id, parts = block.need("tool_use_id", str), [_part(each) for each in block.parts("content")]
        failed = block.get("is_error", bool)
    text = "\n\n".join(part["text"] for part in parts if part["type"] == "text")
    if attached := [part for part in parts if part["type"] != "text"]:
        attached.insert(0, _text(f"From the result of call {id}:"))
    return {"role": "tool", "tool_call_id": id, "content": f"Error: {text}" if failed else text}, attached


def _part(block: Source, kind: str | None = None) -> Json:
    with block:
        if (kind := kind or block.need("type", str)) == "text":
            return _text(block.need("text", str))
        if kind not in ("image", "document"):
            raise block.refusal("type", kind)
        with block.child("source") as source:
            match kind, (origin := source.need("type", str)):
                case "image", "url":
                    return {"type": "image_url", "image_url": {"url": source.need("url", str)}}
                case "image", "base64":
                    return {"type": "image_url", "image_url": {"url": _data_url(source)}}
                case "document", "base64":
                    name = block.get("title", str) or "document.pdf"
                    return {"type": "file", "file": {"filename": name, "file_data": _data_url(source)}}
                case "document", "text":
                    source.accept(media_type="text/plain")
                    return _text("\n\n".join(filter(None, (block.get("title", str), source.need("data", str)))))
            raise source.refusal("type", origin)


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _data_url(source: Source) -> str:
    return f"data:{source.need('media_type', str)};base64,{source.need('data', str)}"


def _content(parts: list[Json]) -> str | list[Json]:
    """Plain text where that is enough, since servers for text-only models take nothing else."""
    return "\n\n".join(part["text"] for part in parts) if all(part["type"] == "text" for part in parts) else parts


def _tool(tool: Source) -> Json:
    with tool:
        tool.accept(type="custom")
        function = given(
            name=tool.need("name", str),
            description=tool.get("description", str),
            parameters=tool.need("input_schema", dict),
            strict=tool.get("strict", bool),
        )
    return {"type": "function", "function": function}


def _tool_choice(request: Source) -> Json:
    with request.child("tool_choice") as wanted:
        choice: object = wanted.choose("type", {"auto": "auto", "none": "none", "any": "required", "tool": "function"})
        if choice == "function":
            choice = {"type": "function", "function": {"name": wanted.need("name", str)}}
        serial = wanted.get("disable_parallel_tool_use", bool)
    return given(tool_choice=choice, parallel_tool_calls=False if serial else None)


def _format(output: Source) -> Json | None:
    with output.child("format") as wanted:
        if not wanted.choose("type", {"json_schema": True}):
            return None
        schema = wanted.need("schema", dict)
    return {"type": "json_schema", "json_schema": {"name": "output", "schema": schema, "strict": True}}
