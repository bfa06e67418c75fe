"""A user's tools, for the waits that built-in ones do not cause."""

from appliance import OutcomeUnknown, tool


@tool(approval=True)
def refund(order: str, amount: float) -> str:
    """Refund an order."""
    return f"Refunded {amount:g} for {order}."


@tool
def send_invoice(customer: str) -> str:
    """Send an invoice."""
    raise OutcomeUnknown("the mail server hung up")
