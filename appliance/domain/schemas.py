"""Answers that must fit a request's `output_schema`."""

import itertools
import re
from typing import Any

from appliance.domain.codec import from_json
from appliance.domain.errors import InvalidRequest
from appliance.domain.requests import nested_too_deeply

_FENCED = re.compile(r"```[A-Za-z]*\s(.*)```", re.DOTALL)
_ERRORS_SHOWN = 5


def check_schema(schema: dict[str, Any]) -> None:
    import jsonschema

    try:
        _validator_class(schema).check_schema(schema)
    except jsonschema.SchemaError as error:
        raise InvalidRequest(f"output_schema is not a JSON Schema: {error.message} at {error.json_path}") from None


def parse_answer(text: str, schema: dict[str, Any]) -> Any:
    """The answer's value. Raises ValueError with what the model must fix."""
    import referencing
    import referencing.exceptions

    fenced = _FENCED.fullmatch(text.strip())
    try:
        value = from_json(fenced[1] if fenced else text)
    except ValueError as error:
        raise ValueError(f"it is not JSON ({error})") from None
    if nested_too_deeply(value):
        raise ValueError("it is nested too deeply")
    # An empty registry: a `$ref` must never make us fetch a URL.
    validator = _validator_class(schema)(schema, registry=referencing.Registry())
    try:
        errors = list(itertools.islice(validator.iter_errors(value), _ERRORS_SHOWN))
    except (referencing.exceptions.Unresolvable, RecursionError) as error:
        raise InvalidRequest(f"output_schema has a `$ref` that leads nowhere: {error}") from None
    if errors:
        raise ValueError("; ".join(f"{error.json_path}: {error.message[:300]}" for error in errors))
    return value


def _validator_class(schema: dict[str, Any]) -> Any:
    import jsonschema

    default = jsonschema.Draft202012Validator
    return jsonschema.validators.validator_for(schema, default) if isinstance(schema.get("$schema"), str) else default
