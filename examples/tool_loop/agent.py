"""A refund agent. It names its own model, and knows nothing of the eval."""

import json

from openai import OpenAI
from shop import TOOLS, Shop

INSTRUCTIONS = (
    "You are the refund agent. Check the order, its delivery and the policy. Then refund."
)


def handle(order: int, shop: Shop):
    """Returns the model's last reply."""
    messages = [
        {"role": "system", "content": INSTRUCTIONS},
        {"role": "user", "content": f"Order {order} was late."},
    ]
    with OpenAI() as client:
        while True:
            reply = client.chat.completions.create(
                model="simulated-large", messages=messages, tools=TOOLS
            )
            message = reply.choices[0].message
            if not message.tool_calls:
                return reply
            messages.append(message)
            for call in message.tool_calls:
                result = getattr(shop, call.function.name)(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})
