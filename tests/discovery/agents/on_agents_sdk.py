import asyncio

from agents import Agent, OpenAIProvider, RunConfig, Runner, function_tool
from openai import AsyncOpenAI
from prompts import PLANNER, SOLVER, look_up

planner = Agent(name="Planner", instructions=PLANNER, model="gpt-4o")
solver = Agent(name="Solver", instructions=SOLVER, model="gpt-4o", tools=[function_tool(look_up)])


async def handle(ticket):
    async with AsyncOpenAI() as client:
        provider = OpenAIProvider(openai_client=client)
        config = RunConfig(model_provider=provider, tracing_disabled=True)
        plan = await Runner.run(planner, ticket, run_config=config)
        result = Runner.run_streamed(solver, f"{ticket}: {plan.final_output}", run_config=config)
        async for _ in result.stream_events():
            pass
        return result.final_output


def support_agent(ticket):
    return asyncio.run(handle(ticket))
