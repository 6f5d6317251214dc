"""One tool of each effect."""

from typing import Annotated, Any

from langchain_core.tools import BaseTool, ToolException
from pydantic import Field

from agent import CallInfo, Outcome, current_call, effect
from agent.desk.shop import GUEST, Shop

SYSTEM_PROMPT = (
    "You are the support desk of a small shop. Use the tools to look up orders, open tickets and "
    "give refunds. Never say that something was done unless a tool's result says so. Answer "
    "briefly, in the customer's language."
)


def desk_tools(shop: Shop) -> list[BaseTool]:
    def customer() -> str:
        return current_call().user_id or GUEST

    def own_order(order_id: str) -> dict[str, Any]:
        # The customer comes from the call and never from the model, which could be talked round.
        order = shop.order(order_id, customer())
        if order is None:
            raise ToolException(f"This customer has no order {order_id}.")
        return order

    @effect("read")
    def look_up_order(order_id: str) -> dict[str, Any]:
        """Look up one of the customer's orders: its item, price in cents, status and refunds."""
        return own_order(order_id)

    @effect("idempotent")
    def open_ticket(subject: str) -> str:
        """Open a ticket, for a problem that a person should look into."""
        number = shop.open_ticket(current_call().idempotency_key, customer(), subject)
        return f"Opened ticket {number}."

    def find_refund(call: CallInfo) -> Outcome:
        for paid in shop.refunds(call.idempotency_key):
            return Outcome.happened(_receipt(paid))
        return Outcome.did_not_happen()

    @effect("once", approval="operator", reconcile=find_refund)
    def refund(order_id: str, cents: Annotated[int, Field(gt=0)]) -> str:
        """Pay back some or all of an order. The amount is in cents."""
        order = own_order(order_id)
        paid = shop.pay_back(current_call().idempotency_key, order_id, cents)
        if paid is None:
            left = order["cents"] - order["refunded_cents"]
            raise ToolException(f"Only {left} cents of order {order_id} are left to refund.")
        return _receipt(paid)

    return [look_up_order, open_ticket, refund]


def _receipt(paid: dict[str, Any]) -> str:
    return f"Refund {paid['id']}: paid back ${paid['cents'] / 100:.2f} of order {paid['order_id']}."
