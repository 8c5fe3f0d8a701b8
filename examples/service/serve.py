"""The service as production runs it, with a task log and a canary: uvicorn serve:app."""

import os
from pathlib import Path

from app import app
from fastapi import Request

from pytest_agentopt import ApplyMiddleware, record_score

HERE = Path(__file__).parent
LOG = HERE / "tasks.jsonl"


@app.middleware("http")
async def name_the_task(request, call_next):
    response = await call_next(request)
    response.headers["x-task-id"] = request.state.agentopt.id
    return response


@app.post("/feedback")
def feedback(task_id: str, is_right: bool):
    record_score(LOG, task_id, is_right)


app.add_middleware(
    ApplyMiddleware,
    name="test_service",
    path=HERE,
    log=LOG,
    canary=float(os.environ.get("CANARY", "0.5")),
    key=lambda scope: Request(scope).headers.get("x-user"),
    text=lambda scope: Request(scope).query_params.get("question"),
)
