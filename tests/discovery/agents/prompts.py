"""What the four agents share. Each has a planner and a solver on one model, and takes none."""

from datetime import date

PLANNER = f"Today is {date.today():%A %d %B %Y}. You write plans for support tickets."
SOLVER = "You are the refund agent of a shop. Look the order up, and then answer."


def look_up(order: int) -> str:
    """Gives an order's state."""
    return f"order {order} is late"
