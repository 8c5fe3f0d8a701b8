"""Reads a dataset from YAML."""

from pathlib import Path
from typing import Any

import yaml

from pytest_agentopt.core.datasets.base import NOT_A_LIST, Lines, bad_line, fold, name_of_the_list
from pytest_agentopt.core.readers.files import text_of
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.yaml_limits import LOADER, check_yaml_size


def read(path: Path, data: bytes) -> Lines:
    text = text_of(data, path)
    line = 1
    try:
        check_yaml_size(text, path)
        loader = LOADER(text)
        root = loader.get_single_node()
        if root is None or root.tag.endswith(":null"):
            return
        if isinstance(root, yaml.MappingNode):
            name = name_of_the_list([str(key.value) for key, _ in root.value])
            root = next((held for key, held in root.value if key.value == name), None)
        if not isinstance(root, yaml.SequenceNode):
            raise ValueError(f"{NOT_A_LIST}, each starting with '- '")
        for node in root.value:
            line = node.start_mark.line + 1
            if isinstance(node, yaml.MappingNode):
                _prepare_yaml_row(path, node)
            yield line, loader.construct_object(node, deep=True)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else line
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise bad_line(path, line, f"not valid YAML ({cause})") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise bad_line(path, line, f"not valid YAML ({error.reason})") from None
    except AgentoptError:
        raise
    except ValueError as error:
        raise bad_line(path, line, str(error)) from None


def _prepare_yaml_row(path: Path, row: Any) -> None:
    """Refuse a row with a repeated field, and keep its id as text if YAML would change it."""
    names = set()
    for key, value in row.value:
        if not isinstance(key, yaml.ScalarNode):
            continue
        if key.value in names:  # YAML would let the second silently replace the first.
            cause = f"the field {key.value!r} appears twice in one datapoint. Add the missing '- '"
            raise bad_line(path, key.start_mark.line + 1, cause)
        names.add(key.value)
        is_id = fold(key.value) == "id" and isinstance(value, yaml.ScalarNode)
        if is_id and value.tag.endswith((":int", ":float", ":bool")):
            read = yaml.safe_load(value.value)
            if str(read) != value.value:  # YAML reads 010 as 8, 1.10 as 1.1, and no as False.
                value.tag = "tag:yaml.org,2002:str"
