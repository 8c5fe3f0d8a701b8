"""Declares the command-line options and ini settings. Every pytest run loads it, so it is light."""

from typing import NamedTuple

import pytest

from pytest_agentopt.report.views.registry import VIEWS
from pytest_agentopt.runtime.errors import unknown_name
from pytest_agentopt.search.selectors.registry import BUILT_IN

PREFIX = "--agentopt-"
_COMMANDS = ("estimate", "selector", "gate", "rebase", "accept", "discover")


class _CommandLineOption(NamedTuple):
    name: str
    metavar: str | None  # A switch has none.
    help: str
    many: bool = False
    # What starts spending is never an ini setting: plain `pytest` must stay free.
    ini: bool = True


_OPTIONS = (
    _CommandLineOption(
        "selector",
        "NAME",
        "search for the best combo, print the report and write the lockfile. auto is recommended;"
        f" also {', '.join(name for name in BUILT_IN if name != 'auto')}",
        ini=False,
    ),
    _CommandLineOption("gate", None, "run each locked combo and fail on a regression", ini=False),
    _CommandLineOption(
        "rebase", None, "run each locked combo and accept it as the baseline", ini=False
    ),
    _CommandLineOption(
        "accept",
        None,
        "lock the challenger that a search left unproven, and measure its baseline. With "
        "--agentopt-rebase, accept a fall in score that small losses have added up to",
        ini=False,
    ),
    _CommandLineOption(
        "estimate", None, "print a search's trials, dollars and time, and stop", ini=False
    ),
    _CommandLineOption(
        "discover",
        None,
        "run the agent as it stands on a few datapoints, and print its roles and a marker to paste",
        ini=False,
    ),
    _CommandLineOption("option", "KEY=VALUE", "a setting of the selector (repeatable)", many=True),
    _CommandLineOption(
        "combo",
        "ROLE=CANDIDATE",
        "pin a role; the lockfile is then left alone (repeatable)",
        many=True,
        ini=False,
    ),
    _CommandLineOption(
        "policy", "KIND", "after a search, fit a router or a cascade; lock it if it pays"
    ),
    _CommandLineOption(
        "policy-log", "PATH", "a task log from production to fit the policy on as well"
    ),
    _CommandLineOption("seed", "N", "seeds the datapoint order and the selector (default: 0)"),
    _CommandLineOption("concurrency", "N", "trials in flight in each process (default: 1)"),
    _CommandLineOption(
        "max-in-flight",
        "NAME=N",
        "most calls at once to a provider or model, over all workers (repeatable)",
        many=True,
    ),
    _CommandLineOption(
        "budget", "USD", "stop the run when it has spent this much, judges included"
    ),
    _CommandLineOption(
        "cache",
        "MODE",
        "on (default): replay stored responses; off; refresh: pay again and store;"
        " only: replay, and fail on a miss",
    ),
    _CommandLineOption(
        "dir", "PATH", "the folder of the store (default: .agentopt in the rootdir)"
    ),
    _CommandLineOption("lock", "PATH", "the lockfile (default: agentopt.lock.yaml in the rootdir)"),
    *(_CommandLineOption(name, "PATH", f"write {view.what}") for name, view in VIEWS.items()),
    _CommandLineOption(
        "no-outputs",
        None,
        "keep no transcripts, and leave outputs and failure messages out of reports",
    ),
)


def key_of(name: str) -> str:
    """Return the option's ini key, which is also its name in `config.option`."""
    return f"agentopt_{name.replace('-', '_')}"


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("agentopt", "agentopt: search, lock and gate an agent's models")
    for name, metavar, help, many, ini in _OPTIONS:
        flag, key = PREFIX + name, key_of(name)
        if metavar is None:
            group.addoption(flag, dest=key, help=help, action="store_true", default=None)
        else:
            action = "append" if many else "store"
            group.addoption(flag, dest=key, help=help, action=action, metavar=metavar)
        if ini and metavar is None:
            parser.addini(key, f"default for {flag}", type="bool", default=False)
        elif ini and many:
            parser.addini(key, f"default for {flag}, one to a line", type="linelist")
        elif ini:
            parser.addini(key, f"default for {flag}")
    parser.addini(
        key_of("prices"),
        "prices for every eval in USD per million tokens, one model to a line:"
        " MODEL input=1.5 output=6",
        type="linelist",
    )


def refuse_misspelt_flags(args: list[str]) -> None:
    """Stop at an unknown `--agentopt-` flag with a suggestion, which pytest would not give."""
    flags = [PREFIX + option.name for option in _OPTIONS]
    for arg in args:
        flag = arg.partition("=")[0]
        if flag.replace("_", "-").startswith(PREFIX) and flag not in flags:
            names = (option.name for option in _OPTIONS)
            hint = unknown_name("option", flag[len(PREFIX) :], names).partition(". ")[2]
            hint = hint.replace("mean '", f"mean '{PREFIX}")
            raise pytest.UsageError(f"unknown option {flag!r}. {hint}")


def mode_of(config: pytest.Config) -> str | None:
    """Return the command that was given, if any. Giving a selector is the command "search"."""
    given = [name for name in _COMMANDS if config.getoption(key_of(name)) is not None]
    if given == ["estimate", "selector"]:
        return "estimate"
    if given == ["rebase", "accept"]:
        return "rebase"
    if len(given) > 1:
        flags = " and ".join(PREFIX + name for name in given)
        raise pytest.UsageError(f"{flags} are separate commands. Give one of them.")
    if config.getoption(key_of("policy")) and given != ["selector"]:
        raise pytest.UsageError(
            f"{PREFIX}policy follows a search. Give it with {PREFIX}selector alone."
        )
    if not given:
        return None
    return "search" if given == ["selector"] else given[0]


def needs_no_key(early_config: pytest.Config) -> bool:
    """Return whether evals are to run from the cache alone."""
    given = vars(early_config.known_args_namespace)
    commands = (given.get(key_of(name)) for name in _COMMANDS)
    named = any("[" in arg for arg in given.get("file_or_dir") or ())
    cache = given.get(key_of("cache")) or early_config.getini(key_of("cache"))
    return (named or any(commands)) and cache.lower() == "only"
