"""Reading a web page for a model, without giving it a way into the private network."""

from appliance.tools.web.fetching import fetch
from appliance.tools.web.settings import FetchSettings
from appliance.tools.web.urls import host_of

__all__ = ["FetchSettings", "fetch", "host_of"]
