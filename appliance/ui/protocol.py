"""What clients and the server agree on, beside the table of operations."""

from typing import ClassVar

from appliance.domain.errors import ApplianceError

API = "/api/v1"
TOKEN_HEADER = "x-lingxiao-token"
TENANT_HEADER = "x-lingxiao-tenant"
PRINCIPAL_HEADER = "x-lingxiao-principal"
KEEP_ALIVE_SECONDS = 10.0


class Unauthorized(ApplianceError):
    code: ClassVar[str] = "unauthorized"
