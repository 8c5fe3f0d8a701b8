"""Reads and checks the options of one run, and makes the meter that they ask for."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from pytest_agentopt.commands.spec import CommandSettings
from pytest_agentopt.core.calls import Call
from pytest_agentopt.metering.budget import Budget
from pytest_agentopt.metering.cache.responses import CACHE_MODES
from pytest_agentopt.metering.meter import Meter
from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.metering.rate_limits import InFlight
from pytest_agentopt.policies.fit import KINDS
from pytest_agentopt.report.views.registry import VIEWS
from pytest_agentopt.runner.options import PREFIX, key_of, mode_of
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name

MAX_CONCURRENCY = 1000
_RATE = re.compile(r"[\s,;]+(\w+)\s*=\s*\$?([^\s;]*[^\s,;])")
_SETTINGS = pytest.StashKey["Settings"]()


@dataclass(frozen=True, kw_only=True)
class Settings(CommandSettings):
    """These are the options of a pytest run. The command line wins over the ini file."""

    lock_path: Path
    selector: str
    selector_options: Mapping[str, str]
    pins: Mapping[str, str]
    max_in_flight: Mapping[str, int]
    budget_usd: float | None
    report_paths: Mapping[str, Path]
    prices: Mapping[str, Mapping[str, float]]


def settings_of(config: pytest.Config) -> Settings:
    if _SETTINGS not in config.stash:
        try:
            config.stash[_SETTINGS] = _read(config)
        except AgentoptError as error:
            raise pytest.UsageError(str(error)) from None
    return config.stash[_SETTINGS]


def _read(config: pytest.Config) -> Settings:
    def given(name: str) -> Any:
        return config.getoption(key_of(name))

    def value(name: str) -> Any:
        return config.getini(key_of(name)) or None if given(name) is None else given(name)

    def path(name: str) -> Path | None:
        if not value(name):
            return None
        base = config.invocation_params.dir if given(name) else config.rootpath
        return Path(os.path.normpath(base / Path(value(name)).expanduser()))

    def pairs(name: str) -> dict[str, str]:
        return _pairs(name, config.getini(key_of(name))) | _pairs(name, given(name) or ())

    policy, budget = value("policy"), value("budget")
    return Settings(
        mode=mode_of(config),
        accepts_a_fall=bool(given("accept")),
        selector="auto" if given("selector") is None else given("selector"),
        selector_options=pairs("option"),
        pins=_pairs("combo", given("combo") or ()),
        policy=policy and _choice("policy", policy, KINDS),
        policy_log=path("policy-log"),
        seed=_whole("seed", value("seed") or "0", 0, 2**63 - 1),
        concurrency=_whole("concurrency", value("concurrency") or "1", 1, MAX_CONCURRENCY),
        max_in_flight={
            name: _whole("max-in-flight", most, 1, 100_000)
            for name, most in pairs("max-in-flight").items()
        },
        budget_usd=None if budget is None else _dollars(f"{PREFIX}budget", budget),
        cache=_choice("cache", value("cache") or "on", CACHE_MODES),
        store_dir=path("dir") or config.rootpath / ".agentopt",
        lock_path=path("lock") or config.rootpath / "agentopt.lock.yaml",
        report_paths={kind: found for kind in VIEWS if (found := path(kind))},
        include_outputs=not value("no-outputs"),
        prices=_prices(config.getini(key_of("prices"))),
    )


def _pairs(name: str, texts: Iterable[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals and value):
            raise AgentoptError(f"{PREFIX}{name} takes NAME=VALUE, not {text!r}")
        if pairs.setdefault(key, value) != value:
            raise AgentoptError(f"{PREFIX}{name} gives {key!r} twice. Keep one.")
    return pairs


def _choice(name: str, text: str, choices: Sequence[str]) -> str:
    if text.lower() not in choices:
        raise AgentoptError(f"{PREFIX}{name}: {unknown_name('value', text, choices)}")
    return text.lower()


def _whole(name: str, text: str, least: int, most: int) -> int:
    if not (text.isdecimal() and least <= int(text) <= most):
        raise AgentoptError(
            f"{PREFIX}{name} takes a whole number from {least} to {most:,}, not {text!r}"
        )
    return int(text)


def _dollars(where: str, text: str) -> float:
    try:
        amount = float(text.removeprefix("$"))
    except ValueError:
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise AgentoptError(f"{where} takes an amount in USD, such as 2.50, not {text!r}")
    return amount


def _prices(lines: Iterable[str]) -> dict[str, dict[str, float]]:
    """Parse the ini file's prices, which are lines such as "MODEL input=1.5 output=6"."""
    prices: dict[str, dict[str, float]] = {}
    for line in lines:
        where = f"{key_of('prices')}, line {line!r}:"
        model, *rest = _RATE.split(line)
        if not rest or any(between.strip(" ,;") for between in rest[2::3]):
            raise AgentoptError(f"{where} write it as MODEL input=1.5 output=6")
        model = model.rstrip(" :=")
        if model in prices:
            raise AgentoptError(f"{where} {model} is priced twice. Keep one.")
        prices[model] = {
            rate.lower(): _dollars(f"{where} {rate}", amount)
            for rate, amount in zip(rest[0::3], rest[1::3], strict=True)
        }
    try:
        PriceBook(prices)
    except AgentoptError as error:
        raise AgentoptError(f"{key_of('prices')}: {error}") from None
    return prices


def make_meter(
    config: pytest.Config,
    budget: Budget | None = None,
    on_unowned: Callable[[Call], None] | None = None,
    in_flight: InFlight | None = None,
) -> Meter:
    settings, hook = settings_of(config), config.hook

    def price(provider: str, model: str) -> Any:
        return hook.pytest_agentopt_price(provider=provider, model=model)

    return Meter(
        settings.store_dir,
        cache=settings.cache,
        budget=budget or Budget(settings.budget_usd),
        max_in_flight=in_flight or settings.max_in_flight,
        formats=[each for added in hook.pytest_agentopt_formats() for each in added],
        price_hooks=[price],
        on_unowned=on_unowned,
    )
