"""Changes some values of a user's YAML file, and leaves its other lines as they are.

ruamel.yaml's round trip writes the new lines, but it is not enough alone. In ruamel.yaml 0.19,
deleting a key also deletes the comment on the lines below it, and an item appended to a list lands
below the next section's comment. It also rewrites lines that did not change: `~` and `null` become
blank, `True` becomes `true`, and the whole file gets one indentation. So its output is merged into
the user's text line by line.

LiteLLM and Hermes read the file with PyYAML, so an edit is accepted only if PyYAML reads the
intended data from it.
"""

import io
import json
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.plain_yaml import dump
from pytest_agentopt.runtime.yaml_limits import LOADER, check_yaml_size

Owned = dict[str, list[str]]
"""What an export put in the file, so that the next can tell its stale entries from the user's."""

_RECORD = "# agentopt export keeps these up to date: "
_RECORD_LINE = re.compile(rf"(?m)^{_RECORD}(.*)\n?")
# This captures the comment at the end of a line, and skips any # inside quotes or a word.
_COMMENT = re.compile(r"""(?:"(?:[^"\\]|\\.)*"|'[^']*'|[^#]|(?<=\S)#)*+(#.*)""")
# This finds an API key that is written out, and not named by its variable.
_HOLDS_A_KEY = re.compile(r"""\bapi(_key)?: +["']?(?!os\.environ/|\$\{|none\b)[^\s"']""")


class _YamlLine(NamedTuple):
    """A line of the file that holds data."""

    above: str  # The comments and blank lines that come before it.
    text: str


def edited(text: str, path: Path, change: Callable[[dict[str, Any], Owned], Owned]) -> str:
    """Return `text` with the changes that `change` makes to its data.

    `change` edits the data in place. It gets the record of what the last export wrote, and returns
    the new record, which is kept in a comment on the last line.
    """
    try:
        check_yaml_size(text, path)
        old = _data(text)
        with warnings.catch_warnings(action="ignore"):  # A warning could quote a secret.
            document = _editor("").load(text)
    except (yaml.YAMLError, YAMLError, ValueError) as error:
        # Only the line is named, because the parser's message could quote a secret.
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise AgentoptError(f"{where}: not valid YAML. Mend it, and export again.") from None
    if not isinstance(old, dict):
        raise AgentoptError(f"{path} must be a YAML mapping, of keys and their values.")
    new = _unshared(old)
    owned = change(new, _recorded(text, path))
    _drop_emptied(new, old)
    if new == old:
        return text
    body = _RECORD_LINE.sub("", text).removesuffix("\n") + "\n" if text else ""
    keys = [key for key in old | new if old.get(key) != new.get(key)]
    with warnings.catch_warnings(action="ignore"):
        versions = document, _updated_node(_editor("").load(text), old, new)
    for result in _edited_texts(body, keys, versions):
        with suppress(yaml.YAMLError):
            if _data(result) == new:  # The record is last, as a first line may be for an editor.
                return f"{result}{_RECORD}{json.dumps(owned)}\n"
    raise AgentoptError(
        f"{path}: a setting to change is shared with another, through an anchor or a merge key. "
        "Write it out in full, and export again."
    )


def part(data: dict[str, Any], key: str, kind: type[Any], path: Path) -> Any:
    """Return the list or mapping under `key`, and add one if it is absent or empty."""
    if not data.get(key):
        data[key] = kind()
    if not isinstance(data[key], kind):
        raise AgentoptError(f"{path}: {key} must be a {'list' if kind is list else 'mapping'}.")
    return data[key]


def _drop_emptied(new: dict[str, Any], old: Any) -> None:
    """Remove each empty list or mapping from `new`, unless it was empty in `old` too.

    Such a one was added by `part` and not filled, or it held only our entries.
    """
    old = old if isinstance(old, dict) else {}
    for key, value in list(new.items()):
        if isinstance(value, dict):
            _drop_emptied(value, old.get(key))
        if value in ({}, []):
            if key in old and not old[key]:
                new[key] = old[key]
            else:
                del new[key]


def _data(text: str) -> Any:
    """Return the file's data as PyYAML reads it."""
    data = yaml.load(text, Loader=LOADER)
    return {} if data is None else data


def _recorded(text: str, path: Path) -> Owned:
    """Return the record that the last export left in the file."""
    found = _RECORD_LINE.search(text)
    try:
        return {
            key: list(map(str, x)) for key, x in json.loads(found[1] if found else "{}").items()
        }
    except (ValueError, TypeError, AttributeError):
        raise AgentoptError(f"{path}: the line {_RECORD!r} is damaged. Delete it.") from None


def _unshared(data: Any) -> Any:
    """Return a deep copy in which aliases share nothing, so that a change stays in one place."""
    if isinstance(data, dict):
        return {key: _unshared(value) for key, value in data.items()}
    return list(map(_unshared, data)) if isinstance(data, list) else data


def _editor(text: str) -> YAML:
    """Return a ruamel.yaml editor that indents as `text` does."""
    content = "".join(line.text for line in _lines(text)[0])
    nested = re.search(r"(?m)^\w.*:\s*(#.*)?\n( +)[^- ]", content)
    item = re.search(r"(?m)^( *)\w.*:\s*(?:#.*)?\n\1( *)(- +)", content)
    offset, dash = (len(item[2]), len(item[3])) if item else (2, 2)
    editor = YAML()
    editor.indent(mapping=len(nested[2]) if nested else 2, sequence=offset + dash, offset=offset)
    editor.preserve_quotes, editor.width = True, 2**30
    return editor


def _edited_texts(text: str, keys: list[str], versions: tuple[Any, Any]) -> Iterator[str]:
    """Yield ways to write the edit, from the one that disturbs the file least to most.

    `versions` are ruamel.yaml's document before and after. The first two ways rewrite only the
    top-level `keys`, with and then without the user's spelling. The last rewrites the whole file.
    """
    for keeps_spelling in (True, False):
        result = text
        for key in keys:
            section = re.compile(rf"(?m)^{key} *:.*\n(?:(?:(?:[ #\]}}]|-(?!--)).*|\r?)\n)*|\Z")
            found = next(section.finditer(result))
            base, new = (next(section.finditer(_dumped(x, found[0] or text)))[0] for x in versions)
            merged = "".join(_merge_lines(found[0], base, new, keeps_spelling))
            result = result[: found.start()] + merged + result[found.end() :]
        yield result
    yield "".join(_merge_lines(text, "", _dumped(versions[1], text), keeps_spelling=False))


def _dumped(document: Any, like: str) -> str:
    _editor(like).dump(document, text := io.StringIO())
    return text.getvalue()


def _updated_node(node: Any, old: Any, new: Any) -> Any:
    """Change ruamel.yaml's `node` from the data `old` to the data `new`, and return it.

    The parts that are equal in both keep their styles and comments.
    """
    if old == new and type(old) is type(new):
        return node
    if old and isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() - new.keys():
            node.pop(key, None)
        for key, value in new.items():
            if key not in old or old[key] != value:
                node[key] = _updated_node(node.get(key), old.get(key), value)
        return node
    if old and isinstance(old, list) and isinstance(new, list):
        matcher = SequenceMatcher(None, list(map(repr, old)), list(map(repr, new)), autojunk=False)
        for _, start, end, first, last in reversed(matcher.get_opcodes()):
            paired = min(end - start, last - first)
            for n in range(paired):
                node[start + n] = _updated_node(node[start + n], old[start + n], new[first + n])
            for index in reversed(range(start + paired, end)):
                del node[index]
            for value in reversed(new[first + paired : last]):
                node.insert(end, _updated_node(None, (), value))
        return node
    # Our own writer quotes any text that some parser might take for another type.
    return _editor("").load(dump({"value": new}))["value"]


def _lines(text: str) -> tuple[list[_YamlLine], str]:
    """Return the lines that hold data, and the comments that follow the last of them."""
    lines, above = [], ""
    for line in text.removesuffix("\n").split("\n") if text else ():
        if line.lstrip().startswith("#") or not line.strip():
            above += f"{line}\n"
        else:
            lines.append(_YamlLine(above, f"{line}\n"))
            above = ""
    return lines, above


def _merge_lines(
    original: str, untouched: str, changed: str, keeps_spelling: bool
) -> Iterator[str]:
    """Yield the lines of `changed`, with each comment of `original` where it was.

    `untouched` is what ruamel.yaml writes without the edit. A line that differs from the original
    in the same way in both was only respelt, and with `keeps_spelling` it stays as the user wrote
    it. A removed line that holds an API key becomes a comment.
    """
    (old, last_comments), base, new = _lines(original), _lines(untouched)[0], _lines(changed)[0]
    respelt = {(i, j): [x.text for x in base[k:m]] for _, i, j, k, m in _differences(old, base)}
    for kind, start, end, first, last in _differences(old, new):
        was, now = old[start:end], [line.text for line in new[first:last]]
        if keeps_spelling and (kind == "equal" or respelt.get((start, end)) == now):
            now = [line.text for line in was]
        unclaimed = "".join(now)
        for index, (above, text) in enumerate(was):
            yield above
            indent = text[: len(text) - len(text.lstrip())]
            comment = _COMMENT.match(text.rstrip())
            if kind != "equal" and _HOLDS_A_KEY.search(text) and text.strip() not in unclaimed:
                yield f"{indent}# {text.lstrip()}"  # It may be the user's only copy.
            elif comment and comment[1] not in unclaimed:
                yield f"{indent}{comment[1]}\n"
            yield from now[index : index + 1]
        yield from now[len(was) :]
    yield last_comments


def _differences(one: list[_YamlLine], other: list[_YamlLine]) -> list[Any]:
    """Return difflib's opcodes between two lists of lines, ignoring white space."""
    a, b = (["".join(line.text.split()) for line in lines] for lines in (one, other))
    return SequenceMatcher(None, a, b, autojunk=False).get_opcodes()
