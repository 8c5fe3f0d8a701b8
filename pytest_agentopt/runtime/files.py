"""Writes a file whole or not at all."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from uuid import uuid4

from pytest_agentopt.runtime.errors import AgentoptError


def write_atomically(path: Path, text: str | Iterable[str]) -> None:
    """Write a file so that a reader sees the old text or the new, and never a part.

    The file keeps its permissions and, where that is allowed, its owner.
    """
    target = path.resolve()  # Replace the file that a link points to, not the link.
    draft = target.with_name(f".{target.name}.{uuid4().hex}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        old = target.stat() if target.exists() else None
        # The old file may hold keys, so nobody else may open its draft in the meantime.
        opener = partial(os.open, mode=0o600 if old else 0o666)
        # Model output can hold lone surrogates, which UTF-8 cannot.
        with open(
            draft, "x", encoding="utf-8", errors="replace", newline="", opener=opener
        ) as file:
            file.writelines([text] if isinstance(text, str) else text)
            file.flush()
            os.fsync(file.fileno())
        if old:
            with suppress(OSError, AttributeError):  # Not allowed, or Windows.
                os.chown(draft, old.st_uid, old.st_gid)
            with suppress(OSError):  # Some file systems have no modes.
                draft.chmod(old.st_mode & 0o777)
        draft.replace(target)
    except OSError as error:
        raise AgentoptError(f"cannot write {path}: {error.strerror}") from error
    finally:
        with suppress(OSError):
            draft.unlink()
