import anthropic
from prompts import PLANNER, SOLVER, look_up

client = anthropic.Anthropic()
SETTINGS = {"model": "claude-sonnet-4-5", "max_tokens": 500}
TOOLS = [{"name": "look_up", "input_schema": {"type": "object", "required": ["order"]}}]


def support_agent(ticket):
    messages = [{"role": "user", "content": ticket}]
    plan = client.messages.create(system=PLANNER, messages=messages, **SETTINGS)
    messages.append({"role": "user", "content": plan.content[0].text})
    while True:
        with client.messages.stream(system=SOLVER, messages=messages, tools=TOOLS, **SETTINGS) as s:
            [block] = s.get_final_message().content
        if block.type == "text":
            return block.text
        result = {"type": "tool_result", "tool_use_id": block.id, "content": look_up(**block.input)}
        messages += [
            {"role": "assistant", "content": [block.model_dump(exclude_none=True)]},
            {"role": "user", "content": [result]},
        ]
