"""The table of operations as typed methods, for every client.

A method's parameters are the fields of its operation's input, and its result is the operation's output. The same
declaration is a plain call on a blocking client and an awaitable one on the others.
"""

import abc
import inspect
import secrets
from collections.abc import Callable, Coroutine
from typing import Any, Generic, ParamSpec, Self, TypeVar, overload

import attrs
import msgspec

from appliance.control import keys, memory_queries, strategies
from appliance.control import operations as table
from appliance.control.operations import Operation
from appliance.control.tokens import TokenRequest
from appliance.domain.codec import to_json
from appliance.domain.errors import InvalidRequest
from appliance.domain.memory import Address, Edit
from appliance.domain.requests import Request
from appliance.ui.reducer import Record

P = ParamSpec("P")
T = TypeVar("T")


class Method(Generic[P, T]):
    @overload
    def __init__(self: "Method[P, Record]", operation: Operation[msgspec.Raw], input: Callable[P, Any]) -> None: ...
    @overload
    def __init__(self, operation: Operation[T], input: Callable[P, Any]) -> None: ...
    def __init__(self, operation: Operation[Any], input: Callable[P, Any]) -> None:
        self.operation = operation
        self.input = input
        self._signature = inspect.signature(input)

    @overload
    def __get__(self, client: None, owner: type) -> Self: ...
    @overload
    def __get__(self, client: "BlockingOperations", owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, client: "AsyncOperations", owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, client: "BlockingOperations | AsyncOperations | None", owner: type) -> Any:
        if client is None:
            return self

        def method(*args: Any, **kwargs: Any) -> Any:
            return client.call(self.operation, **self._signature.bind(*args, **kwargs).arguments)

        method.__doc__ = self.operation.handler.__doc__
        return method


class Operations:
    create_run = Method(table.create_run, Request)
    read_run = Method(table.read_run, table.RunQuery)
    cancel_run = Method(table.cancel_run, table.RunId)
    retry_run = Method(table.retry_run, table.RunId)
    revise_run = Method(table.revise_run, table.Revision)
    list_deliveries = Method(table.list_deliveries, table.RunId)
    retry_deliveries = Method(table.retry_deliveries, table.RunId)
    list_waits = Method(table.list_waits, table.Page)
    read_wait = Method(table.read_wait, table.WaitId)
    answer_wait = Method(table.answer_wait, table.WaitAnswer)
    create_session = Method(table.create_session, table.NewSession)
    list_sessions = Method(table.list_sessions, table.SessionSearch)
    rename_session = Method(table.rename_session, table.SessionTitle)
    delete_session = Method(table.delete_session, table.SessionId)
    list_agents = Method(table.list_agents, table.Nothing)
    read_session = Method(table.read_session, table.SessionQuery)
    preview_rewind = Method(table.preview_rewind, table.RewindQuery)
    rewind = Method(table.rewind, table.RewindOrder)
    list_rules = Method(table.list_rules, table.Nothing)
    revoke_rule = Method(table.revoke_rule, table.RuleId)
    list_strategies = Method(table.list_strategies, strategies.InTenant)
    add_strategy = Method(table.add_strategy, strategies.Candidate)
    roll_back_strategy = Method(table.roll_back_strategy, strategies.Rollback)
    list_evaluations = Method(table.list_evaluations, strategies.ReportPage)
    read_evaluation = Method(table.read_evaluation, strategies.ReportId)
    list_memory_scopes = Method(table.list_memory_scopes, table.Nothing)
    list_memory = Method(table.list_memory, memory_queries.DocumentPage)
    search_memory = Method(table.search_memory, memory_queries.MemorySearch)
    read_memory = Method(table.read_memory, memory_queries.VersionQuery)
    write_memory = Method(table.write_memory, Edit)
    memory_history = Method(table.memory_history, memory_queries.VersionPage)
    diff_memory = Method(table.diff_memory, memory_queries.VersionPair)
    restore_memory = Method(table.restore_memory, memory_queries.Restoration)
    forget_memory = Method(table.forget_memory, Address)
    create_token = Method(table.create_token, TokenRequest)
    list_tokens = Method(table.list_tokens, table.Nothing)
    revoke_token = Method(table.revoke_token, table.TokenId)
    create_key = Method(table.create_key, keys.KeyRequest)
    list_keys = Method(table.list_keys, table.Nothing)
    change_key = Method(table.change_key, keys.KeyChange)
    revoke_key = Method(table.revoke_key, keys.KeyId)
    list_spend = Method(table.list_spend, keys.SpendQuery)


class BlockingOperations(Operations, abc.ABC):
    @abc.abstractmethod
    def call(self, operation: Operation[T], /, **fields: Any) -> T: ...


class AsyncOperations(Operations, abc.ABC):
    @abc.abstractmethod
    async def call(self, operation: Operation[T], /, **fields: Any) -> T: ...


def resendable(operation: Operation[Any], fields: Record) -> Record:
    """The fields to send every time. With an id, the server knows a repeat from a new request."""
    given = {name: value for name, value in fields.items() if value is not None}
    if (id := attrs.fields_dict(operation.input).get("id")) and id.default is None:
        given.setdefault("id", new_id())
    return given


def new_id() -> str:
    return secrets.token_hex(12)


def result_type(operation: Operation[Any]) -> Any:
    return Record if operation.output is msgspec.Raw else operation.output


def encode(fields: Record) -> str:
    try:
        return to_json(fields)
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"the fields must be JSON: {error}") from None
