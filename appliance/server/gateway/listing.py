"""The list of models, in each vendor's shape."""

from collections.abc import Mapping

from appliance.models.loose import Json
from appliance.models.model import Profile


def describe_model(vendor: str, name: str, profile: Profile) -> Json:
    """Both vendors use the epoch for a date that is not known."""
    if vendor == "openai":
        return {"id": name, "object": "model", "created": 0, "owned_by": "lingxi-appliance"}
    described = {"id": name, "type": "model", "display_name": name, "lifecycle": "active"}
    return described | {"created_at": "1970-01-01T00:00:00Z", "max_input_tokens": profile.context_window}


def list_models(vendor: str, profiles: Mapping[str, Profile]) -> Json:
    data = [describe_model(vendor, name, profile) for name, profile in profiles.items()]
    if vendor == "openai":
        return {"object": "list", "data": data}
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return {"data": data, "has_more": False, "first_id": first, "last_id": last}
