"""The tools with which an agent works in its workspace."""

from appliance.tools.builtin.commands import git, job, shell
from appliance.tools.builtin.files import attach, edit, read, search, write
from appliance.tools.builtin.kernel import python
from appliance.tools.builtin.pages import fetch

TOOLS = (read, search, write, edit, shell, job, python, git, fetch, attach)
RUN_CODE = (shell, job, python, git)
