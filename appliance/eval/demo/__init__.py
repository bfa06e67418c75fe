"""A small repair that a scripted model carries out with the real tools.

Any appliance can play it: add `AGENTS` and `ROLES` to its control plane, give its worker a `DemoModel` under
`MODEL_NAME`, and enqueue the request that `prepare` returns as the operator.
"""

from appliance.eval.demo.model import DemoModel
from appliance.eval.demo.scenario import AGENTS, MODEL_NAME, ROLES, prepare

__all__ = ["AGENTS", "MODEL_NAME", "ROLES", "DemoModel", "prepare"]
