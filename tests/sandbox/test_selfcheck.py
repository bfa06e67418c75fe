import pytest

from appliance.sandbox import Access, Fault, SandboxSettings, SandboxUnavailable, check_sandbox, open_sandbox
from appliance.sandbox.remedies import System
from tests.sandbox.site import write

ISOLATES_NOTHING = """#!/bin/bash
echo "{\\"child-pid\\": $$}" >&$2
"${@:6}"
echo "{\\"exit-code\\": $?}" >&$2
"""
NO_NAMESPACE = "bwrap: No permissions to create new namespace"


async def test_the_real_sandbox_passes(site):
    check = await check_sandbox()
    assert check.ok, check


async def test_a_bubblewrap_that_isolates_nothing_fails(tmp_path):
    check = await check_sandbox(SandboxSettings(bubblewrap=str(write(tmp_path / "bwrap", ISOLATES_NOTHING, 0o755))))
    assert check.fault is Fault.NOT_ISOLATED
    assert all(escape in check.cause for escape in ("write outside", "read outside", "connect"))


@pytest.mark.parametrize(
    ("complaint", "system", "remedy"),
    [
        ("bwrap: setting up uid map: Permission denied", System(apparmor_restricts=True), "apparmor_parser"),
        (NO_NAMESPACE, System(in_container=True), "seccomp=unconfined"),
        (NO_NAMESPACE, System(), "max_user_namespaces"),
        ("bwrap: Unknown option --disable-userns", System(), "Upgrade"),
        ("", System(), "bash is installed"),
    ],
)
async def test_a_refusal_gets_its_remedy_and_nothing_runs(tmp_path, complaint, system, remedy):
    program = write(tmp_path / "bwrap", f"#!/bin/sh\necho '{complaint}' >&2; exit 1", 0o755)
    settings = SandboxSettings(bubblewrap=str(program))
    check = await check_sandbox(settings, system=system)
    assert complaint in check.cause
    assert remedy in check.remedy
    with pytest.raises(SandboxUnavailable):
        async with open_sandbox(settings) as sandbox:
            await sandbox.run("touch ran", Access(tmp_path), timeout=60)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("system", "remedy"),
    [(System("darwin"), "virtual machine"), (System(distributions=("ubuntu", "debian")), "apt install bubblewrap")],
)
async def test_a_system_without_bubblewrap_gets_its_remedy(system, remedy):
    assert remedy in (await check_sandbox(SandboxSettings(bubblewrap="/absent/bwrap"), system=system)).remedy
