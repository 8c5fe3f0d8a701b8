import asyncio

from prompts import PLANNER, SOLVER, look_up
from pydantic_ai import Agent


async def handle(ticket):
    async with Agent("openai-chat:gpt-4o", instructions=PLANNER) as planner:
        plan = await planner.run(ticket)
    async with Agent("openai-chat:gpt-4o", instructions=SOLVER, tools=[look_up]) as solver:
        return (await solver.run(f"{ticket}: {plan.output}")).output


def support_agent(ticket):
    return asyncio.run(handle(ticket))
