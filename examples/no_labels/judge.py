"""Asks a model whether two answers agree."""

from functools import cache

from openai import OpenAI

INSTRUCTIONS = "Do the two answers tell the customer the same thing? Reply SAME or DIFFERENT."
VERDICTS = {"SAME": 1, "DIFFERENT": 0}
client = cache(OpenAI)


def agrees(question: str, first: str, second: str) -> int:
    """Raises on any other reply, which leaves the trial ungraded rather than wrong."""
    case = f"Question: {question}\nFirst answer: {first}\nSecond answer: {second}"
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": case}]
    reply = client().chat.completions.create(model="simulated-judge", messages=messages)
    return VERDICTS[reply.choices[0].message.content.strip(" .\n").upper()]
