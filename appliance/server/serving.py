"""What the routes of one serving process share."""

import attrs
import trio

from appliance.control.plane import ControlPlane
from appliance.control.protocol import About
from appliance.server.settings import ServerSettings
from appliance.server.watcher import Watcher
from appliance.server.web.host import Host


@attrs.frozen
class Serving:
    control: ControlPlane
    settings: ServerSettings
    about: About
    watcher: Watcher
    # For tasks that feed a streamed response. They must not raise.
    nursery: trio.Nursery
    host: Host | None = None
