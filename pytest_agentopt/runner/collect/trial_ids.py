"""Writes and reads the text in the brackets of a trial's id, such as `q1-planner=m7-solver=m2`."""

import hashlib
import re
from collections.abc import Iterable
from functools import lru_cache

from pytest_agentopt.core.problem import Combo, Space
from pytest_agentopt.core.trial import Job
from pytest_agentopt.runner.collect.items import VERDICT_ID
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name

_AS_IS = "-as-is"
_LONGEST_PART = 80
_REPEAT = re.compile(r"#([1-9]\d*)$")


@lru_cache(maxsize=4096)
def id_part(text: str) -> str:
    """Return the text itself if a shell and pytest can carry it, or else its start and a hash."""
    plain = text.isascii() and text.isprintable() and "::" not in text
    if plain and len(text) <= _LONGEST_PART and text != VERDICT_ID:
        return text
    start = re.sub(r"[^A-Za-z0-9.]+", "_", text)[:24]
    return f"{start}~{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}"


def trial_id(space: Space, job: Job) -> str:
    roles = "".join(map(_role_part, space.roles, job.combo)) or _AS_IS
    repeat = f"#{job.repeat + 1}" if job.repeat else ""
    return id_part(job.datapoint) + roles + repeat


def parse_trial_id(text: str, space: Space, datapoints: Iterable[str]) -> Job:
    """Return the job that an id names. It tries the declared names, which may hold `-` and `=`."""
    by_part = {id_part(datapoint): datapoint for datapoint in datapoints}
    readings = [(text, 0)]
    if repeat := _REPEAT.search(text):
        readings.append((text[: repeat.start()], int(repeat[1]) - 1))
    for rest, number in readings:
        if rest.endswith(_AS_IS) and rest.removesuffix(_AS_IS) in by_part:
            return Job((), by_part[rest.removesuffix(_AS_IS)], number)
        for split in re.finditer(_separators(space.roles[:1]), rest):
            datapoint = by_part.get(rest[: split.start()])
            combo = _parse_combo(rest[split.start() :], space, ())
            if datapoint is not None and combo:
                return Job(combo, datapoint, number)
    raise AgentoptError(f"no trial has the id [{text}]: {_what_is_off(text, space, by_part)}")


def _separators(roles: Iterable[str]) -> str:
    return "|".join(re.escape(f"-{id_part(role)}=") for role in roles) or _AS_IS


def _role_part(role: str, label: str) -> str:
    return f"-{id_part(role)}={id_part(label)}"


def _parse_combo(text: str, space: Space, start: Combo) -> Combo | None:
    """Return the combo that continues `start` and spells `text`, by backtracking."""
    if len(start) == len(space.roles):
        return start if not text and start in space else None
    role = space.roles[len(start)]
    for label in space.candidates[role]:
        part = _role_part(role, label)
        if text.startswith(part) and (
            combo := _parse_combo(text[len(part) :], space, (*start, label))
        ):
            return combo
    return None


def _what_is_off(text: str, space: Space, datapoints: Iterable[str]) -> str:
    datapoint, *labels = re.split(_separators(space.roles), _REPEAT.sub("", text))
    if datapoint not in datapoints:
        return unknown_name("datapoint", datapoint, datapoints)
    for role, label in zip(space.roles, labels, strict=False):
        if label not in (parts := [id_part(each) for each in space.candidates[role]]):
            return unknown_name(role, label, parts)
    example = trial_id(space, Job(space.combos[0], datapoint))
    return f"an id names a combo that the marker allows, as in [{example}]"
