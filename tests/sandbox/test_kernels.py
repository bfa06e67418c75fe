import ast
from pathlib import Path

import pytest
import trio

import appliance.sandbox
from appliance.sandbox import (
    EndCell,
    Ending,
    HostCall,
    HostError,
    HostValue,
    SandboxSettings,
    SandboxUnavailable,
    open_sandbox,
)
from tests.sandbox.site import DETACH, write


class Tools:
    def __init__(self):
        self.calls = []

    async def __call__(self, call):
        self.calls.append(call)
        return {"gated": EndCell(), "broken": HostError("it broke")}.get(call.name, HostValue(call.args))


def test_the_kernel_is_python_3_9():
    ast.parse(Path(appliance.sandbox.__file__).with_name("kernel_program.py").read_text(), feature_version=(3, 9))


async def test_cells_share_variables_with_their_owner_only(site):
    write(site.workspace / "json.py", "raise SystemExit")
    write(site.workspace / "local.py", "x = 20")
    streamed = []
    first = await site.cell(
        "from local import x\nimport os\nprint('a')\nos.system('echo b')", on_output=streamed.append
    )
    assert (first.output.text, "".join(streamed), first.value, first.new_kernel) == ("a\nb\n", "a\nb\n", "0", True)
    second = await site.cell("x + 1")
    assert (second.value, second.output.text, second.new_kernel) == ("21", "", False)
    assert "NameError" in (await site.cell("x", owner="b")).error
    await site.sandbox.close("a")
    assert (await site.cell("")).new_kernel


async def test_failures_show_only_the_users_frames_and_keep_the_kernel(site):
    error = (await site.cell("def f():\n    host.missing()\ntry: f()\nexcept host.Error: 1 / 0")).error
    assert all(part in error for part in ("host.missing()", "ZeroDivisionError"))
    assert "<kernel>" not in error
    for code, name in {"1 +": "SyntaxError", "raise SystemExit": "SystemExit", "input()": "EOFError"}.items():
        result = await site.cell(code)
        assert name in result.error
        assert not result.new_kernel


async def test_output_and_values_are_bounded(site):
    access = site.access(settings=SandboxSettings(output_bytes=30_000))
    result = await site.cell("print('x' * 5_000_000); '\\ud800' * 5_000_000", access=access)
    assert result.output.omitted_bytes == 5_000_001 - 30_000
    assert "characters omitted" in result.value


async def test_host_calls_are_served_in_order(site):
    tools = Tools()
    code = "a = host.echo(1, key='é')\ntry: host.broken()\nexcept host.Error as e: b = str(e)\na, b"
    assert (await site.cell(code, host=tools)).value == "([1], 'it broke')"
    assert tools.calls == [HostCall("echo", (1,), {"key": "é"}, 0), HostCall("broken", (), {}, 1)]
    assert "JSON values" in (await site.cell("host.echo(object())", host=tools)).error
    assert "limited" in (await site.cell("host.echo('x' * 9_000_000)", host=tools)).error
    code = "from concurrent.futures import ThreadPoolExecutor as T\nsum(n for n, in T(4).map(host.echo, range(50)))"
    assert (await site.cell(code, host=tools)).value == "1225"


async def test_the_end_of_a_cell_cannot_be_swallowed_and_keeps_variables(site):
    tools = Tools()
    swallowing = "try: host.gated()\nexcept BaseException: x = 2\nfinally: host.later()\nx = 3"
    handling = "try: 1 / 0\nexcept Exception: host.gated()"
    asynchronous = "import asyncio\nasync def main(): host.gated()\nasyncio.run(main())"
    await site.cell("x = 1")
    for code in (swallowing, handling, asynchronous, asynchronous):
        result = await site.cell(code, host=tools)
        assert (result.ending, result.kernel_lost) == (Ending.ENDED_BY_HOST, False)
    assert [call.name for call in tools.calls] == ["gated"] * 4
    assert (await site.cell("x")).value == "1"
    assert "ZeroDivisionError" not in (await site.cell("y")).error


@pytest.mark.parametrize(("main", "thread"), [("host.gated()", "time.sleep(600)"), ("time.sleep(600)", "host.gated()")])
async def test_threads_cannot_outrun_the_end_of_a_cell(site, main, thread):
    tools = Tools()
    code = f"import threading, time\nthreading.Thread(target=lambda: ({thread}, host.later())).start()\n{main}"
    result = await site.cell(code, host=tools)
    assert (result.ending, result.kernel_lost) == (Ending.ENDED_BY_HOST, True)
    assert [call.name for call in tools.calls] == ["gated"]


async def test_no_call_is_served_after_the_end_even_if_written_by_hand(site):
    tools = Tools()
    code = "for name in 'gated', 'later': host._kernel.send(dict(type='call', cell=1, name=name, args=[], kwargs={}))"
    result = await site.cell(code, host=tools)
    assert (result.ending, result.kernel_lost, len(tools.calls)) == (Ending.ENDED_BY_HOST, True, 1)


@pytest.mark.parametrize("sandboxed", [True, False])
async def test_a_timeout_interrupts_and_keeps_variables(site, sandboxed):
    async def slow(call):
        await trio.sleep(0.05)
        return HostValue(None)

    access = site.access(sandboxed=sandboxed)
    result = await site.cell("x = 1\nhost.slow()\nwhile True: pass", access=access, host=slow, timeout=0.04)
    assert (result.ending, result.kernel_lost) == (Ending.TIMED_OUT, False)
    assert (await site.cell("'alive'", access=access)).value == "'alive'"


async def test_a_cell_that_ignores_the_interrupt_is_killed(site):
    async with open_sandbox(SandboxSettings(interrupt_seconds=0.05)) as site.sandbox:
        await site.cell("import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])")
        result = await site.cell("while True: pass", timeout=0.01)
    assert (result.ending, result.kernel_lost) == (Ending.TIMED_OUT, True)


async def test_a_kernel_that_dies_or_talks_nonsense_is_ended_with_a_reason(site):
    frames = ["b'{]\\n'", "b'[' * 9999 + b'\\n'", "b'x' * 9_000_000", """b'{"type": "call"}\\n'"""]
    cases = {f"out = host._kernel.outgoing; out.write({frame}); out.flush()": "protocol" for frame in frames}
    for code, reason in {**cases, "import os; os._exit(7)": "status 7"}.items():
        result = await site.cell(code)
        assert (result.ending, result.new_kernel, result.kernel_lost) == (Ending.KERNEL_DIED, True, True)
        assert reason in result.error


async def test_cancelling_a_cell_ends_its_descendants(site):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(site.cell, f"import os; os.system({DETACH + '; sleep 600'!r})")
        await site.wait_for("held")
        nursery.cancel_scope.cancel()
    assert not site.descendant_lives()


async def test_a_kernel_with_other_mounts_is_replaced(site):
    await site.cell("x = 1")
    result = await site.cell("open('file', 'w')", access=site.access(writable=False))
    assert result.new_kernel
    assert "Read-only" in result.error


async def test_the_least_recently_used_kernel_makes_room(site):
    async with open_sandbox(SandboxSettings(kernels=2)) as site.sandbox:
        fresh = [(await site.cell("", owner=owner)).new_kernel for owner in "abacab"]
        assert fresh == [True, True, False, True, False, True]
        async with trio.open_nursery() as nursery:
            for owner in "aacd":
                nursery.start_soon(lambda owner=owner: site.cell("", owner=owner))


async def test_an_idle_kernel_is_reaped(site):
    async with open_sandbox(SandboxSettings(kernel_idle_seconds=0.01)) as site.sandbox:
        await site.cell(f"import os; os.system({DETACH!r})")
        await site.wait_for_descendants_end()
        assert (await site.cell("")).new_kernel


async def test_the_interpreter_and_packages_are_configurable(site):
    write(site.home / "packages/extra.py", "x = 5")
    access = site.access(settings=SandboxSettings(python_packages=("~/packages",)))
    assert (await site.cell("import extra; extra.x", access=access)).value == "5"
    with pytest.raises(SandboxUnavailable, match="no-python"):
        await site.cell("", access=site.access(settings=SandboxSettings(python="no-python")))
