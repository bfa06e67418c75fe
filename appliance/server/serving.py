"""What the routes of one serving process share."""

import attrs
import trio

from appliance.control.plane import ControlPlane
from appliance.control.protocol import About
from appliance.domain.requests import Identity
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

    def about_for(self, identity: Identity) -> About:
        if not identity.operator:
            return About(self.about.version, 0, None, (), None)
        return attrs.evolve(self.about, model=self.host.model) if self.host else self.about
