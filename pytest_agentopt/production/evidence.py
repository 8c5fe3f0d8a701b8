"""Keeps each canary's latest status beside the lockfile, for `--agentopt-accept` to record."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_agentopt.production.status import ProductionStatus
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.files import write_atomically
from pytest_agentopt.runtime.lockfile import LockedChoice


def keep_evidence(lock_path: Path, status: ProductionStatus) -> None:
    """Write the file if that can be done. A cron job may run where the lockfile is read-only."""
    latest = {
        each.name: {
            "combos": [canary.locked, canary.challenger],
            "evidence": {
                "canary": canary.advice.value,
                "until": each.last.isoformat(timespec="seconds"),
                "graded": canary.graded,
                "score_change": canary.score_change and round(canary.score_change, 4),
                "worst_loss": canary.worst_loss,
            },
        }
        for each in status.evals
        if each.locked and (canary := each.canary)
    }
    path = _path(lock_path)
    with suppress(AgentoptError):
        if latest and not path.parent.exists():
            write_atomically(path.with_name(".gitignore"), "*\n")
        if latest:
            write_atomically(path, json.dumps(_read(path) | latest))


def evidence_for(lock_path: Path, name: str, choice: LockedChoice) -> Mapping[str, Any] | None:
    """Return what `agentopt status` last said of this very challenger, if it has said anything."""
    kept = _read(_path(lock_path)).get(name)
    is_of_it = isinstance(kept, dict) and kept.get("combos") == [choice.combo, choice.challenger]
    return kept.get("evidence") if kept and is_of_it else None


def _path(lock_path: Path) -> Path:
    return lock_path.parent / ".agentopt" / f"{lock_path.stem}.canary.json"


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}
