"""Reading a request for translation: a field that nothing takes is refused by its path, never dropped."""

from collections.abc import Mapping
from typing import Any, TypeVar

from appliance.domain.errors import InvalidRequest
from appliance.models.loose import Json

T = TypeVar("T")

# They change only what a call costs, and each provider caches in its own way.
_CACHE_HINTS = frozenset(
    ("cache_control", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "prompt_cache_breakpoint")
)
_KINDS = {str: "a string", bool: "true or false", dict: "an object", list: "an array"}


class Source:
    """One object of the request. Leaving its `with` block refuses what was not taken."""

    def __init__(self, fields: object, path: str, target: str) -> None:
        if not isinstance(fields, dict):
            raise InvalidRequest(f"`{path}` must be an object.")
        self._left: Json = dict(fields)
        self._path = path
        self._target = target

    def __enter__(self) -> "Source":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        for name, value in () if error else self._left.items():
            if value not in (None, [], {}) and name not in _CACHE_HINTS:
                raise self.refusal(name)

    def refusal(self, name: str, value: object = None) -> InvalidRequest:
        what = f"`{self._path_of(name)}`" + ("" if value is None else f" = {str(value)[:100]!r}")
        return InvalidRequest(f"{what} cannot be translated to {self._target}, in which this model is served.")

    def take(self, name: str) -> Any:
        return self._left.pop(name, None)

    def get(self, name: str, kind: type[T]) -> T | None:
        return None if self._left.get(name) is None else self.need(name, kind)

    def need(self, name: str, kind: type[T]) -> T:
        if not isinstance(value := self.take(name), kind):
            raise InvalidRequest(f"`{self._path_of(name)}` must be {_KINDS[kind]}.")
        return value

    def holds(self, name: str, kind: type) -> bool:
        return isinstance(self._left.get(name), kind)

    def child(self, name: str) -> "Source":
        """An empty one if it is absent."""
        return Source(self.get(name, dict) or {}, self._path_of(name), self._target)

    def children(self, name: str) -> list["Source"]:
        path = self._path_of(name)
        return [Source(item, f"{path}[{at}]", self._target) for at, item in enumerate(self.get(name, list) or ())]

    def parts(self, name: str) -> list["Source"]:
        """Content, where a string stands for one part of text in both formats."""
        if self.holds(name, str):
            self._left[name] = [{"type": "text", "text": self._left[name]}]
        return self.children(name)

    def choose(self, name: str, meanings: Mapping[str, T]) -> T | None:
        if (value := self.get(name, str)) is not None and value not in meanings:
            raise self.refusal(name, value)
        return None if value is None else meanings[value]

    def accept(self, **neutral: object) -> None:
        """Take fields whose value asks for nothing."""
        for name, value in neutral.items():
            if (given := self.take(name)) not in (None, value):
                raise self.refusal(name, given)

    def _path_of(self, name: str) -> str:
        return f"{self._path}.{name[:100]}".lstrip(".")


EFFORTS = {level: level for level in ("low", "medium", "high", "xhigh", "max")}


def given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
