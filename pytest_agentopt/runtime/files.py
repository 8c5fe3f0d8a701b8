"""Writes a file whole or not at all."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from pytest_agentopt.runtime.errors import AgentoptError


def write_atomically(path: Path, text: str | Iterable[str]) -> None:
    """A reader sees the old text or the new, never a part."""
    target = path.resolve()  # Replace the file that a link points to, not the link.
    draft = target.with_name(f".{target.name}.{uuid4().hex}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Model output can hold lone surrogates, which UTF-8 cannot.
        with draft.open("w", encoding="utf-8", errors="replace", newline="") as file:
            file.writelines([text] if isinstance(text, str) else text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise AgentoptError(f"cannot write {path}: {error.strerror}") from error
    finally:
        with suppress(OSError):
            draft.unlink()
