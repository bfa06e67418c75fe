import shlex
import shutil
import socket

import msgspec
import pytest

from appliance.domain.errors import ConfigurationError, InvalidRequest
from appliance.sandbox import Ending, SandboxSettings
from tests.sandbox.site import write


async def test_only_the_workspace_is_seen_and_written(site):
    secret = write(site.home / ".ssh/key")
    (site.workspace / "link").symlink_to(secret)
    attempts = ["touch file", "touch /tmp/scratch", f"cat {secret}", "cat link", "cat ../.ssh/key", "cat /etc/shadow"]
    attempts += ["touch /file", "touch /usr/file", "touch /dev/file", "unshare --user true"]
    attempts += ["grep 'CapEff.*[1-9]' /proc/self/status"]
    assert await site.succeeding(attempts) == attempts[:2]
    await site.run("echo changed > link; touch ../outside")
    assert secret.read_text() == "secret"
    assert not (site.home / "outside").exists()
    assert await site.succeeding(["cat file", "touch file", "touch new"], writable=False) == ["cat file"]


async def test_the_network_is_reached_only_when_asked_for(site):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        attempts = [f": > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}"]
        assert await site.succeeding(attempts) == []
        assert await site.succeeding(attempts, network=True) == attempts


async def test_a_unix_socket_in_a_mount_is_out_of_reach(site):
    with socket.socket(socket.AF_UNIX) as stream, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams:
        stream.bind(str(site.workspace / "stream"))
        stream.listen()
        datagrams.bind(str(site.workspace / "datagrams"))
        uses = ["socketpair()", "socket(AF_UNIX).connect('stream')"]
        uses += ["socketpair(type=SOCK_DGRAM)[0].sendto(b'x', 'datagrams')"]
        attempts = [f'python3 -Sc "from socket import *; {use}"' for use in uses]
        assert await site.succeeding(attempts, writable=False, network=True) == attempts[:1]
        assert await site.succeeding(attempts, settings=SandboxSettings(unix_sockets=True)) == attempts


async def test_write_scopes_alone_are_writable(site):
    for name in ("src/a", "notes", "other"):
        write(site.workspace / name)
    attempts = ["touch src/b", "echo >> notes", "touch new/deep/c", "touch other", "touch absent", "ln other src/l"]
    assert await site.succeeding(attempts, write_scopes=("src", "notes", "new/deep/", "absent")) == attempts[:3]
    assert await site.succeeding(attempts, write_scopes=()) == []
    (site.workspace / "link").symlink_to(site.home)
    for scope in ("..", "/tmp", "link", "link/made/"):
        with pytest.raises(InvalidRequest):
            await site.run("true", write_scopes=(scope,))
    assert not (site.home / "made").exists()


async def test_hidden_folders_inside_the_workspace_stay_hidden_and_in_place(site):
    hidden = (write(site.workspace / "var/data/db").parent, write(site.workspace / "token"), site.workspace / "later")
    attempts = ["touch var/file", "cat var/data/db", "touch var/data/x", "mv var moved", "mv var/data var/moved"]
    attempts += ["grep secret token", "touch later/x"]
    assert await site.succeeding(attempts, hidden=hidden) == attempts[:1]
    assert await site.succeeding(attempts[1:3], hidden=hidden, write_scopes=("var/data",)) == []


async def test_a_workspace_inside_a_hidden_folder_inside_a_mount_sees_no_neighbour(site):
    homes = site.folder / "shared/homes"
    for name in ("homes/1/own", "homes/2/other", "public"):
        write(homes.parent / name)
    attempts = ["cat own", "touch new", "cat ../../public", "ls ../2", "touch ../new"]
    settings = SandboxSettings(read_only=(str(homes.parent),))
    assert await site.succeeding(attempts, workspace=homes / "1", hidden=(homes,), settings=settings) == attempts[:3]


async def test_toolchains_work_read_only_without_the_rest_of_home(site, monkeypatch):
    script = "#!/bin/sh\ntrue"
    node = write(site.home / ".nvm/versions/node/v20/lib/node_modules/tool/cli", script, 0o755).parents[3]
    (node / "bin").mkdir()
    (node / "bin/tool").symlink_to("../lib/node_modules/tool/cli")
    write(site.home / ".pyenv/versions/3/bin/snake", script, 0o755)
    write(site.home / ".pyenv/shims/snake", "#!/bin/sh\nexec ~/.pyenv/versions/3/bin/snake", 0o755)
    write(site.home / ".cargo/bin/crab", script, 0o755)
    write(site.home / ".local/lib/node_modules/marker")
    write(site.home / ".local/share/pipx/app/pyvenv.cfg")
    (site.home / ".local/bin").mkdir()
    (site.home / ".local/bin/app").symlink_to(write(site.home / ".local/share/pipx/app/bin/app", script, 0o755))
    private = [write(site.home / name) for name in (".cargo/credentials", ".local/share/key", ".pyenv/data/db", "key")]
    folders = [node / "bin", *(site.home / name for name in (".pyenv/shims", ".cargo/bin", ".local/bin", ""))]
    monkeypatch.setenv("PATH", ":".join(map(str, folders)))
    attempts = ["tool", "snake", "crab", "app", "touch ~/.pyenv/shims/x", *(f"cat {path}" for path in private)]
    assert await site.succeeding(attempts, hidden=(site.home / ".pyenv/data",)) == attempts[:4]


async def test_a_virtual_environment_brings_its_python_and_nothing_else(site):
    python = write(site.home / "uv/cpython/bin/python3", "#!/bin/sh\necho from uv", 0o755)
    write(site.home / "uv/cpython/lib/python3.12/os.py")
    write(site.workspace / ".venv/pyvenv.cfg")
    link = site.workspace / ".venv/bin/python"
    link.parent.mkdir()
    link.symlink_to(python)
    assert await site.output("python") == "from uv"
    assert await site.succeeding(["touch .venv/x"]) == []
    assert await site.succeeding(["touch .venv/x"], network=True)
    link.unlink()
    link.symlink_to(write(site.home / "private/bin/key"))
    assert await site.succeeding(["cat .venv/bin/python"]) == []


async def test_settings_add_mounts_a_cache_and_variables(site):
    write(site.home / "data/table")
    write(site.home / "out/old")
    toml = 'read_only = ["~/data"]\nwritable = ["~/out"]\npackage_cache = "~/cache"\nvariables = { MODE = "a b" }'
    settings = msgspec.toml.decode(toml, type=SandboxSettings)
    attempts = ["cat ~/data/table", '[ "$MODE" = "a b" ]', "touch ~/out/x", "mkdir $npm_config_cache", "touch ~/data/x"]
    assert await site.succeeding(attempts, settings=settings) == attempts[:4]
    assert (site.home / "cache/npm").is_dir()
    assert await site.succeeding(attempts, settings=settings, writable=False) == attempts[:2]


@pytest.mark.parametrize("bad", [{"memory_mb": 0}, {"writable": ("relative",)}, {"variables": {"A=": "b"}}])
def test_bad_settings_are_refused(bad):
    with pytest.raises(ConfigurationError):
        SandboxSettings(**bad)


async def test_files_scratch_space_and_allocations_are_limited(site):
    settings = SandboxSettings(file_size_mb=2, scratch_mb=1, memory_mb=64)
    attempts = ["head -c 1M /dev/zero > a", "head -c 3M /dev/zero > b", "head -c 2M /dev/zero > /tmp/c"]
    attempts += ["python3 -Sc 'bytearray(100 << 20)'"]
    assert await site.succeeding(attempts, settings=settings) == attempts[:1]


async def test_memory_is_limited_across_processes(site):
    hog = shlex.quote("import time; held = b'x' * (25 << 20); time.sleep(600)")
    result = await site.run(
        f"for _ in 1 2 3; do python3 -Sc {hog} & done; wait", settings=SandboxSettings(memory_mb=50)
    )
    assert result.ending is Ending.OUT_OF_MEMORY


async def test_processes_are_limited(site):
    script = "for _ in $(seq 30); do sleep 600 & done; wait"
    result = await site.run(["sh", "-c", script], settings=SandboxSettings(processes=10))
    assert result.ending is Ending.TOO_MANY_PROCESSES or "fork" in result.output.text


@pytest.mark.parametrize("command", ["node -e 'new WebAssembly.Memory({initial: 1})'", "java -version"])
async def test_the_memory_limit_leaves_node_and_the_jvm_working(site, command):
    if not shutil.which(command.split()[0]):
        pytest.skip("not installed")
    await site.output(command, settings=SandboxSettings(memory_mb=512))
