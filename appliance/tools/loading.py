"""Finding the tools of a user's file or module."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from appliance.domain.errors import ConfigurationError
from appliance.tools.definition import Tool


def load_tools(sources: Iterable[str]) -> list[Tool]:
    """Every `@tool` of these files or modules."""
    tools: dict[Tool, None] = {}
    for source in dict.fromkeys(sources):
        try:
            module = _import(source)
        except (Exception, SystemExit) as error:
            raise ConfigurationError(f"cannot load the tools in {source}: {_explain(error)}") from None
        if not (found := [value for value in vars(module).values() if isinstance(value, Tool)]):
            raise ConfigurationError(f"{source} has no tools: decorate a function with `@appliance.tool`")
        tools |= dict.fromkeys(found)
    return list(tools)


def _import(source: str) -> ModuleType:
    if not (source.endswith(".py") or "/" in source):
        _search_also(Path.cwd())
        return importlib.import_module(source)
    path = Path(source).expanduser().resolve()
    if (loaded := sys.modules.get(path.stem)) and Path(getattr(loaded, "__file__", None) or "").resolve() == path:
        return loaded
    # Its own name lets its neighbours import it, unless that would hide another module.
    name = path.stem if path.stem.isidentifier() and _is_free(path) else f"_tools_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise ConfigurationError("there is no such Python file")
    _search_also(path.parent)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _is_free(path: Path) -> bool:
    return path.stem not in sys.modules and importlib.util.find_spec(path.stem) is None


def _search_also(folder: Path) -> None:
    # Last, so that a user's `queue.py` cannot replace a module that we import later.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _explain(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return f"{error.msg} ({error.filename}, line {error.lineno})"
    cause = str(error) if isinstance(error, ConfigurationError) else f"{type(error).__name__}: {error}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    if isinstance(error, ModuleNotFoundError) and frames:
        return f"{cause}{place}. If you installed with pipx, add it with: pipx inject lingxi-appliance PACKAGE"
    return cause + place
