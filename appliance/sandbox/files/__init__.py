"""A workspace's files, for the model: blocking calls that never leave the workspace and never wait on a device."""

from appliance.sandbox.files.reading import Image, Page
from appliance.sandbox.files.workspace import Preview, Workspace, Written

__all__ = ["Image", "Page", "Preview", "Workspace", "Written"]
