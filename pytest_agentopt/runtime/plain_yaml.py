"""Reads and writes the lockfile's YAML, in which labels stay text and errors name their line."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import yaml

from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.runtime.yaml_limits import LOADER, check_yaml_size

T = TypeVar("T")

MAX_BYTES = 50_000_000
RESTORE = "Mend it, or restore the file from version control."

CONFLICT = re.compile(r"^(<{7}|={7}|>{7})( |$)", re.MULTILINE)
_UNSEEN = re.compile(r"[\t\xa0]")  # These look like spaces, but YAML does not indent with them.
_WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,99})")
_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+(e[-+][0-9]+)?")
_WORDS = {
    **dict.fromkeys(["", "~", "null"]),
    **dict.fromkeys(["true", "True"], True),
    **dict.fromkeys(["false", "False"], False),
    ".nan": float("nan"),
    ".inf": float("inf"),
    "-.inf": float("-inf"),
}
# PyYAML reads these as text, but other parsers read a number or a truth value, so we quote them.
_RETYPED_ELSEWHERE = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?|0o[0-7]+|[yYnN]")
_KINDS = {str: "text", int: "a whole number", list: "a list"}


class Section(dict[str, Any]):
    """A mapping that was read from a file, and that knows the line of each of its keys."""

    def __init__(self, path: Path, line: int) -> None:
        self.path = path
        self.line = line
        self.lines: dict[str, int] = {}
        self.blank: set[str] = set()  # Keys with nothing after them, not even `null`.
        self.is_one_line = False

    def error(self, key: str, message: str) -> AgentoptError:
        return AgentoptError(f"{self.path}, line {self.lines.get(key, self.line)}: {message}")

    def need(self, key: str, kind: type[T]) -> T:
        """Return the value of `key`, or raise if it is missing or is not of this kind."""
        if key not in self:
            raise self.error(key, f"{key!r} is missing. {RESTORE}")
        value = self[key]
        if not isinstance(value, kind) or isinstance(value, bool):
            what = _KINDS.get(kind, "a mapping")
            raise self.error(key, f"{key!r} must be {what}, not {value!r:.60}. {RESTORE}")
        return value

    def part(self, key: str) -> "Section":
        """Return the mapping under `key`, or an empty one if there is none."""
        if self.get(key) is None:
            return Section(self.path, self.lines.get(key, self.line))
        return self.need(key, Section)

    def parts(self, key: str) -> list["Section"]:
        """Return the list of mappings under `key`, or an empty list if there is none."""
        items = [] if self.get(key) is None else self.need(key, list)
        if not all(isinstance(item, Section) for item in items):
            raise self.error(key, f"{key!r} must be a list of mappings. {RESTORE}")
        return items

    def refuse_misspelt(self, known: Iterable[str]) -> None:
        """Raise for a key that is nearly a known one. Other keys may be a later release's."""
        names = list(known)
        for key in self:
            if key not in names and "Did you mean" in (message := unknown_name("key", key, names)):
                raise self.error(key, message)


class OneLine(dict[str, Any]):
    """A mapping that is written on one line."""

    is_one_line = True


def parse(text: str, path: Path) -> Section:
    if conflict := CONFLICT.search(text):
        line = text.count("\n", 0, conflict.start()) + 1
        raise AgentoptError(
            f"{path}, line {line}: an unresolved merge conflict. "
            "To resolve it, run: pytest --agentopt-rebase"
        )
    try:
        check_yaml_size(text, path)
        node = yaml.compose(text, Loader=LOADER)
        document = Section(path, 1) if node is None else _data(node, path, {})
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        unseen = _UNSEEN.search("\n".join(text.split("\n")[max(0, line - 2) : line]))
        problem = "a tab or a no-break space stands for a space" if unseen else error.problem
        raise AgentoptError(f"{path}, line {line}: not YAML: {problem}. {RESTORE}") from None
    except yaml.YAMLError as error:
        raise AgentoptError(f"{path}: not YAML: {str(error).splitlines()[0]}. {RESTORE}") from None
    if not isinstance(document, Section):
        raise AgentoptError(f"{path}, line 1: not a lockfile, which has 'version' and 'evals'.")
    return document


def dump(document: dict[str, Any]) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise AgentoptError(f"{path} is over a lockfile's limit of {MAX_BYTES // 10**6} MB.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise AgentoptError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise AgentoptError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _data(node: yaml.Node, path: Path, aliased: dict[int, Any]) -> Any:
    """Return a node's value. `aliased` keeps those built so far, so each alias is built once."""
    if isinstance(node, yaml.ScalarNode):
        return node.value if node.style else _plain_scalar(node.value)
    if id(node) not in aliased:
        aliased[id(node)] = (
            _section(node, path, aliased)
            if isinstance(node, yaml.MappingNode)
            else [_data(item, path, aliased) for item in node.value]
        )
    return aliased[id(node)]


def _section(node: yaml.MappingNode, path: Path, aliased: dict[int, Any]) -> Section:
    section = Section(path, node.start_mark.line + 1)
    section.is_one_line = bool(node.flow_style)
    for key, value in node.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise AgentoptError(f"{path}, line {line}: a key must be text. {RESTORE}")
        if key.value in section:
            raise AgentoptError(
                f"{path}, line {line}: {key.value!r} is already on line "
                f"{section.lines[key.value]}. Remove one of them."
            )
        section[key.value] = _data(value, path, aliased)
        section.lines[key.value] = line
        if isinstance(value, yaml.ScalarNode) and not (value.value or value.style):
            section.blank.add(key.value)
    return section


def _plain_scalar(text: str) -> object:
    """Return an unquoted value, typed about as JSON would, so `no`, `007` and `1e3` stay labels."""
    if _WHOLE.fullmatch(text):
        return int(text)
    return float(text) if _FRACTION.fullmatch(text) else _WORDS.get(text, text)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.Node:
    text = text.encode(errors="backslashreplace").decode()  # No parser reads a lone surrogate.
    style = '"' if not text.isprintable() else "'" if _RETYPED_ELSEWHERE.fullmatch(text) else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _represent_mapping(dumper: _Dumper, mapping: dict[str, Any]) -> yaml.Node:
    is_one_line = getattr(mapping, "is_one_line", False)
    return dumper.represent_mapping("tag:yaml.org,2002:map", mapping, is_one_line)


_Dumper.add_multi_representer(str, _represent_text)
_Dumper.add_representer(str, _represent_text)
_Dumper.add_multi_representer(dict, _represent_mapping)
