"""A support agent. It names its own model, and knows nothing of the eval."""

from functools import cache

from openai import OpenAI

INSTRUCTIONS = "You are the shop's support agent. Say when the customer's order will arrive."
client = cache(OpenAI)


def answer(question: str) -> str:
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": question}]
    reply = client().chat.completions.create(model="simulated-large", messages=messages)
    return reply.choices[0].message.content
