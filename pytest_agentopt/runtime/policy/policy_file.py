"""Reads and writes a policy's JSON file. The lockfile beside it holds its name and its digest."""

import json
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.files import write_atomically
from pytest_agentopt.runtime.lockfile import PolicyRef
from pytest_agentopt.runtime.policy.plan import Plan, from_document


def policy_reference(
    document: Mapping[str, Any], eval_name: str, lock_path: Path, *, is_challenger: bool = False
) -> PolicyRef:
    """Return what the lockfile should say of this policy: its kind, file name and digest."""
    # A quoted name has no "+", so a challenger's file is never another eval's.
    suffix = "+challenger" if is_challenger else ""
    file = f"{lock_path.stem}.{quote(eval_name, safe='')}{suffix}.policy.json"
    return PolicyRef(document["kind"], file, _digest(document))


def write_policy(reference: PolicyRef, document: Mapping[str, Any], lock_path: Path) -> None:
    write_atomically(lock_path.with_name(reference.file), json.dumps(document) + "\n")


def read_policy(reference: PolicyRef, lock_path: Path) -> Plan:
    return read_locked_policy(reference, lock_path)[0]


def read_locked_policy(reference: PolicyRef, lock_path: Path) -> tuple[Plan, Mapping[str, Any]]:
    """Return the plan and the file's content, after checking them against the lockfile's digest."""
    path = lock_path.with_name(reference.file)
    document = read_document(path)
    plan = from_document(document, str(path))
    if _digest(document) != reference.sha256:
        raise AgentoptError(
            f"{path} is not the policy that {lock_path.name} locked. Restore both from one "
            f"commit, or search again with --agentopt-policy={reference.kind}."
        )
    return plan, document


def read_document(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise AgentoptError(
            f"cannot read the policy {path}: {error.strerror}. A locked policy's file is "
            "committed and deployed together with the lockfile."
        ) from error
    except (ValueError, RecursionError) as error:
        raise AgentoptError(
            f"{path} is not a policy file ({error}). Restore it, or fit the policy again."
        ) from error


def _digest(document: Mapping[str, Any]) -> str:
    """Hash the data and not the bytes, so that line endings or a formatter change nothing."""
    return sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()
