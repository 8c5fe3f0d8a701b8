"""A two-role agent on the `openai` SDK. It knows nothing of pytest-agentopt."""

from openai import OpenAI

PLAN = "Plan how to answer. Reply with 'Plan:' and one arithmetic expression."
SOLVE = "Solve the question by following the plan. End with 'Answer:' and the number in digits."


class Agent:
    def __init__(self, model):
        self.client = OpenAI()
        self.model = model

    def answer(self, question):
        plan = self.ask(PLAN, question)
        reply = self.ask(SOLVE, f"{question}\n{plan}")
        return reply.rpartition("Answer:")[2].strip(" *.\n").replace(",", "")

    def ask(self, instructions, text):
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": text}]
        response = self.client.chat.completions.create(model=self.model, messages=messages)
        return response.choices[0].message.content
