"""Snapshots of a workspace, the changes between them, and rewinding. No program is ever run for them."""

from appliance.sandbox.checkpoints.changes import Changes, FileChange, Status
from appliance.sandbox.checkpoints.history import Checkpoints, Rewound
from appliance.sandbox.checkpoints.planning import Obstacle, RewindPlan, Step, Unrestorable
from appliance.sandbox.checkpoints.scanning import Declined, Limits

__all__ = [
    "Changes",
    "Checkpoints",
    "Declined",
    "FileChange",
    "Limits",
    "Obstacle",
    "RewindPlan",
    "Rewound",
    "Status",
    "Step",
    "Unrestorable",
]
