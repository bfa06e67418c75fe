import shutil

import pytest

from appliance.domain.errors import InvalidRequest
from tests.sandbox.site import write

COMMIT = "git -c user.name=a -c user.email=a@example.com commit --allow-empty -qm message"


@pytest.fixture
async def repository(site):
    await site.output(f"git init -q && {COMMIT}", sandboxed=False)
    return site.workspace / ".git"


async def test_the_repository_is_read_only(site, repository):
    attempts = ["git status", "git log", COMMIT, "touch .git/x", "mv .git moved", "rm -r .git"]
    assert await site.succeeding(attempts) == attempts[:2]
    assert await site.succeeding(attempts, write_scopes=(".git", ".git/hooks")) == attempts[:2]
    assert await site.succeeding(attempts, git_writable=True, writable=False) == attempts[:2]


async def test_a_writable_repository_keeps_its_config_and_hooks(site, repository):
    shutil.rmtree(repository / "hooks")
    attempts = [COMMIT, "git switch -c topic", "git gc", "git config core.pager x", "echo >> .git/config"]
    attempts += ["mkdir -p .git/hooks && touch .git/hooks/pre-commit", "mv .git/hooks .git/old", "mv .git moved"]
    attempts += ["rm .git/config", "ln .git/config alias", "echo .. > .git/commondir", "echo > .git/config.worktree"]
    assert await site.succeeding(attempts, git_writable=True) == attempts[:3]
    assert not (repository / "commondir").exists()
    assert await site.output("git rev-list --count topic", sandboxed=False) == "2"


async def test_one_call_ending_does_not_unprotect_another(site, repository):
    script = "touch started; until [ -e go ]; do sleep .01; done; echo .. > .git/commondir"
    job = await site.sandbox.jobs.start("a", script, site.access(git_writable=True))
    await site.wait_for("started")
    await site.output("true", git_writable=True)
    (site.workspace / "go").touch()
    assert (await site.sandbox.jobs.poll("a", job, wait=60)).exit_code == 1


async def test_a_linked_worktree_works_under_the_same_rules(site, repository):
    await site.output("git worktree add -q ../linked", sandboxed=False)
    attempts = ["git status", COMMIT, "git config a.b c", "echo > .git", "rm .git"]
    attempts += ['echo > "$(git rev-parse --git-dir)/commondir"']
    assert await site.succeeding(attempts, workspace=site.home / "linked") == attempts[:1]
    assert await site.succeeding(attempts, workspace=site.home / "linked", git_writable=True) == attempts[:2]


async def test_a_git_file_cannot_bring_in_another_repository(site, repository):
    other = write(site.home / "other/.git", f"gitdir: {repository}").parent
    assert await site.succeeding(["git log", f"ls '{repository}'"], workspace=other, git_writable=True) == []


async def test_a_link_that_cannot_be_protected_is_refused(site, repository):
    shutil.rmtree(repository / "hooks")
    (repository / "hooks").symlink_to(site.home)
    with pytest.raises(InvalidRequest, match="symbolic link"):
        await site.run("true", git_writable=True)
