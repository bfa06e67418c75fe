"""A seccomp filter for the ways out that namespaces leave open.

A read-only mount does not stop a connection to a Unix socket in it, a shared network includes the
host's abstract sockets, and neither vsock nor the kernel's keyrings belong to a namespace.
"""

import errno
import functools
import os
import socket
import struct
from collections.abc import Sequence

import attrs

from appliance.sandbox.errors import SandboxUnavailable

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000
_X32_CALLS = 0x40000000
_SOCKET_TYPE_MASK = 0xF
_NETLINK = 16
# It can open sockets without calling socket().
_IO_URING_SETUP = 425


@attrs.frozen
class _Numbers:
    architecture: int
    socket: int
    socketpair: int
    keyrings: tuple[int, ...]


_MACHINES = {
    "x86_64": _Numbers(0xC000003E, 41, 53, (248, 249, 250)),
    "aarch64": _Numbers(0xC00000B7, 198, 199, (217, 218, 219)),
    "riscv64": _Numbers(0xC00000F3, 198, 199, (217, 218, 219)),
}


@functools.cache
def syscall_filter(*, unix_sockets: bool) -> bytes:
    machine = os.uname().machine
    if machine not in _MACHINES:
        raise SandboxUnavailable(f"The sandbox supports {', '.join(_MACHINES)}, not {machine}.")
    numbers = _MACHINES[machine]
    missing = _step(_RETURN, _FAIL_WITH | errno.ENOSYS)
    families = [socket.AF_INET, socket.AF_INET6, _NETLINK, *([socket.AF_UNIX] if unix_sockets else [])]
    # One end of a datagram pair can still send to any address.
    pairs = [socket.SOCK_STREAM, socket.SOCK_SEQPACKET, *([socket.SOCK_DGRAM] if unix_sockets else [])]
    return b"".join(
        [
            _step(_LOAD, _ARCHITECTURE) + _step(_IF_EQUAL, numbers.architecture, skip_if_true=1) + missing,
            _step(_LOAD, _NUMBER) + _step(_IF_AT_LEAST, _X32_CALLS, skip_if_false=1) + missing,
            *(_when(number, missing) for number in (_IO_URING_SETUP, *numbers.keyrings)),
            _when(numbers.socket, _step(_LOAD, _FIRST_ARGUMENT) + _allow_only(families)),
            _when(
                numbers.socketpair,
                _step(_LOAD, _SECOND_ARGUMENT) + _step(_AND, _SOCKET_TYPE_MASK) + _allow_only(pairs),
            ),
            _step(_RETURN, _ALLOW),
        ]
    )


def _allow_only(values: Sequence[int]) -> bytes:
    allowed = b"".join(_when(value, _step(_RETURN, _ALLOW)) for value in values)
    return allowed + _step(_RETURN, _FAIL_WITH | errno.EPERM)


def _when(value: int, steps: bytes) -> bytes:
    return _step(_IF_EQUAL, value, skip_if_false=len(steps) // 8) + steps


def _step(operation: int, operand: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", operation, skip_if_true, skip_if_false, operand)
