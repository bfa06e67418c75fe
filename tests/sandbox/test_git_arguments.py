import pytest

from appliance.domain.errors import ToolError
from appliance.sandbox.git_arguments import check_git_arguments

ALLOWED = {
    "read": "status -s|--no-pager log -p|diff -C|branch -avv|branch --list f*|tag|stash list|remote -v|--version|"
    "config user.name|config --get user.name|config --list --show-origin|grep -eOops|worktree list|reflog",
    "write": "add -A|commit -m -c|checkout -btopic|branch new|branch -D old|tag v1|stash|stash -m list|"
    "diff --output=x|reflog expire|rebase -Xtheirs main|init|bisect start",
    "network": "fetch origin|pull --rebase|remote show origin|ls-remote|clone url",
    "push": "push|push --force origin main",
}
REFUSED = {
    "config": "-c a.b=c status|--config-env=a.b=C log|config a.b c|config a.b --get|config --unset a.b|config -e|"
    "config edit|config set a.b c|remote add x y|remote -v set-url x y|init --template=x|clone -c a.b=c url",
    "upstream": "push -fu origin x|push --set-up origin x|branch --set-upstream-to=x|switch --track origin/x",
    "another repository": "-C .. status|--git-dir=x log|--work-tree x add|worktree add x|submodule foreach x",
    "another program": "rebase -ix make|rebase --exe=make|bisect run x|fetch --upload-pack=x|grep -Ovi x|difftool",
    "not an alias": "co main|send-pack x",
    "follow `git`": "|git status",
}


def cases(table):
    return [(key, line) for key, lines in table.items() for line in lines.split("|")]


@pytest.mark.parametrize(("access", "line"), cases(ALLOWED))
def test_commands_are_classified(access, line):
    assert check_git_arguments(line.split()) == access


@pytest.mark.parametrize(("reason", "line"), cases(REFUSED))
def test_refusals_give_the_reason(reason, line):
    with pytest.raises(ToolError, match=reason):
        check_git_arguments(line.split())
