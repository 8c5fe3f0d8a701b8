"""Plays the service's users, who each ask a question and say whether the answer was right."""

import argparse
import asyncio
import random
from dataclasses import replace

import httpx
import simulated
from serve import app


async def use(client, user):
    a, b = random.Random(user).sample(range(10, 1000), 2)
    question = {"question": f"What is {a} * {b}?"}
    reply = await client.get("/ask", params=question, headers={"x-user": str(user)})
    is_right = reply.text.endswith(f"Answer: {a * b}")
    verdict = {"task_id": reply.headers["x-task-id"], "is_right": is_right}
    (await client.post("/feedback", params=verdict)).raise_for_status()


async def main(users):
    transport = httpx.ASGITransport(app)
    async with httpx.AsyncClient(transport=transport, base_url="http://app") as client:
        for user in users:  # They take turns, so that every run logs the same tasks in one order.
            await use(client, user)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("users", type=int)
    parser.add_argument("--spoil", action="store_true", help="the cheaper models plan badly today")
    args = parser.parse_args()
    for name in list(simulated.SIMULATED)[:-1] if args.spoil else ():
        simulated.SIMULATED[name] = replace(simulated.SIMULATED[name], plans=0.05)
    with simulated.provider():
        asyncio.run(main(range(args.users)))
