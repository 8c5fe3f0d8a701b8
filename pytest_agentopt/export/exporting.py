"""Renders a format, alone or into a user's file."""

from importlib import import_module
from pathlib import Path

from pytest_agentopt.export.choice import Export, Unfit
from pytest_agentopt.export.formats import registry
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.plain_yaml import read_text

_BOM = "\ufeff"


def render(kind: str, export: Export, text: str = "") -> str:
    """Return the file's `text` with our part up to date.

    The file keeps its byte order mark and its line endings, so that no format has to handle them.
    """
    module = import_module(f"{registry.__package__}.{registry.FORMATS[kind]}")
    bom = _BOM if text.startswith(_BOM) else ""
    newline = "\r\n" if 0 < text.count("\r\n") == text.count("\n") else "\n"
    if "\r" in text and "\n" not in text:
        newline = "\r"
    if "\n<<<<<<< " in f"\n{text}":
        raise AgentoptError(f"{export.path} has an unresolved merge conflict. Resolve it first.")
    try:
        rendered: str = module.render(export, text.removeprefix(bom).replace(newline, "\n"))
    except Unfit as error:
        raise AgentoptError(f"cannot export as {kind}: {error}.") from None
    if kind != "litellm":  # No other format can change a request.
        chosen = (x for each in export.evals for x in each.picks(each.entry.combo).values())
        export.notes += (pick.needs(mend) for pick in chosen for mend in pick.mends)
    return bom + rendered.replace("\n", newline)


def text_in(path: Path) -> str:
    """Return the file's text with its line endings as saved, or "" if it does not exist."""
    if not path.exists():
        return ""
    if not path.is_file():
        raise AgentoptError(f"{path} is not a file. Without --to, the export is printed.")
    if "\0" in read_text(path):  # This also refuses a file that cannot be read.
        raise AgentoptError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return path.read_bytes().decode()
