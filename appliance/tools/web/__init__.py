"""Reading a web page for a model, without giving it a way into the private network.

`fetching` does that, and is imported on first use.
"""

from appliance.tools.web.settings import FetchSettings
from appliance.tools.web.urls import host_of

__all__ = ["FetchSettings", "host_of"]
