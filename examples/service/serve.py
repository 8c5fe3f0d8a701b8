"""The service as production runs it: uvicorn serve:app."""

from pathlib import Path

from app import app

from pytest_agentopt import ApplyMiddleware

app.add_middleware(ApplyMiddleware, name="test_service", path=Path(__file__).parent)
