"""A search of the quickstart's models from a plain script. A notebook cell would be the same."""

import json
import sys
from pathlib import Path

from openai import AsyncOpenAI

from pytest_agentopt import ModelSelector

EXAMPLES = Path(__file__).resolve().parent.parent
sys.path.append(str(EXAMPLES / "quickstart"))

from simulated import MODELS, PRICES, provider  # noqa: E402

PLAN = "Plan how to answer. Reply with 'Plan:' and one arithmetic expression."
SOLVE = "Solve it by following the plan. End with 'Answer:' and the digits."


class Agent:
    def __init__(self, models):
        self.models = models

    async def run(self, question):
        plan = await self.ask("planner", PLAN, question)
        return await self.ask("solver", SOLVE, f"{question}\n{plan}")

    async def ask(self, role, instructions, text):
        model = self.models[role]
        response = await client.responses.create(model=model, instructions=instructions, input=text)
        return response.output_text


rows = map(json.loads, (EXAMPLES / "questions.jsonl").read_text().splitlines())

with provider():
    client = AsyncOpenAI()
    results = ModelSelector(
        agent=Agent,
        models={"planner": MODELS, "solver": MODELS},
        eval_fn=lambda expected, actual: actual.endswith(f"Answer: {expected}"),
        dataset=[(row["question"], row["answer"]) for row in rows],
        model_prices=PRICES,
    ).select_best(parallel=True, max_concurrent=4)

results.print_summary()
print(results.get_best_combo())
