"""Reads a user's file within a size limit."""

import gzip
import io
import json
import zlib
from pathlib import Path

from pytest_agentopt.runtime.errors import AgentoptError


def read_bytes(path: Path, most: int) -> bytes:
    """Return a file's content, unpacked if its name ends in .gz. Refuse more than `most` bytes."""
    too_large = AgentoptError(f"{path} is over {most // 10**6} MB, the limit. Use a sample of it.")
    try:
        if path.stat().st_size > most:
            raise too_large
        data = path.read_bytes()
        if data.startswith(b"version https://git-lfs."):
            raise AgentoptError(f"{path} is a Git LFS pointer, not the data. Run: git lfs pull")
        if path.suffix.lower() == ".gz":
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(most + 1)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise AgentoptError(f"cannot read {path}: {cause}") from None
    if len(data) > most:
        raise too_large
    return data


def format_of(path: Path) -> str:
    """Return the file's suffix in lower case, looking past a last .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def text_of(data: bytes, path: Path, errors: str = "strict") -> str:
    """Decode UTF-8, or UTF-16 as Excel and PowerShell write it."""
    try:
        return data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise AgentoptError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None
