"""A LangGraph agent behind FastAPI. It names its own model, and knows nothing of the plugin."""

from functools import cache

from fastapi import BackgroundTasks, FastAPI
from fastapi.responses import StreamingResponse
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from simulated import MODELS

PLAN = "Plan how to answer. Reply with 'Plan:' and one arithmetic expression."
SOLVE = "Solve it by following the plan. End with 'Answer:' and the digits."
CHECK = "Check the answer for our records. Reply OK if it is right."


@cache
def model():
    return ChatOpenAI(model=MODELS[-1])


async def plan(state):
    reply = await model().ainvoke([("system", PLAN), *state["messages"]])
    return {"messages": [("user", reply.text)]}


async def solve(state):
    return {"messages": [await model().ainvoke([("system", SOLVE), *state["messages"]])]}


graph = StateGraph(MessagesState).add_sequence([plan, solve]).add_edge(START, "plan").compile()
app = FastAPI()


def audit(question, pieces):
    model().invoke([("system", CHECK), ("user", f"{question}\n{''.join(pieces)}")])


@app.get("/ask")
def ask(question: str, later: BackgroundTasks):
    pieces = []

    async def reply():
        start = {"messages": [("user", question)]}
        async for piece, about in graph.astream(start, stream_mode="messages"):
            if about["langgraph_node"] == "solve":
                pieces.append(piece.text)
                yield piece.text

    later.add_task(audit, question, pieces)
    return StreamingResponse(reply(), media_type="text/plain")
