"""The reader's own agent, as the pages imagine it."""

from functools import cache

from openai import AsyncOpenAI, OpenAI

PLAN = "Plan how to answer."
SOLVE = "Solve the question."

_client = cache(OpenAI)


def ask(model, text, system=""):
    response = _client().chat.completions.create(model=model, messages=_messages(system, text))
    return response.choices[0].message.content


def my_agent(question, **model_by_role):
    for model, system in _steps(model_by_role):
        reply = ask(model, question, system)
        question = f"{question}\n{reply}"
    return reply


def support_agent(question):
    return my_agent(question, planner="gpt-5.6-sol", solver="gpt-5.6-sol")


async def my_async_agent(question, **model_by_role):
    async with AsyncOpenAI() as client:
        for model, system in _steps(model_by_role):
            messages = _messages(system, question)
            response = await client.chat.completions.create(model=model, messages=messages)
            reply = response.choices[0].message.content
            question = f"{question}\n{reply}"
    return reply


def _steps(model_by_role):
    return [(model, PLAN if role == "planner" else SOLVE) for role, model in model_by_role.items()]


def _messages(system, text):
    return [{"role": "system", "content": system}, {"role": "user", "content": text}]
