"""The agent's tools. Three only read, and `refund` pays."""


class Shop:
    def __init__(self):
        self.refunds = []

    def get_price(self, order):
        return 20 + order * 37 % 180

    def get_days_late(self, order):
        return 1 + order % 6

    def get_percent_a_day(self, order):
        return 5 if order % 2 else 10

    def refund(self, order, usd):
        self.refunds.append((order, usd))
        return "paid"

    def owed(self, order):
        return (
            self.get_price(order) * self.get_days_late(order) * self.get_percent_a_day(order) / 100
        )


def _tool(name, *arguments):
    properties = {each: {"type": "number"} for each in arguments}
    parameters = {"type": "object", "properties": properties, "required": list(arguments)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


LOOKUPS = ["get_price", "get_days_late", "get_percent_a_day"]
TOOLS = [*(_tool(name, "order") for name in LOOKUPS), _tool("refund", "order", "usd")]
