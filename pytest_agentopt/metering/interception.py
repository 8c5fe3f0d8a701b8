"""The process's one set of patches, and the way from a patched method to the right meter."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from pytest_agentopt.core.calls import CacheMiss, Stop
from pytest_agentopt.metering.patches import framework_caches, threads
from pytest_agentopt.metering.patches.imports import patch_imports
from pytest_agentopt.metering.patches.threads import OWNER, SENDING, Owner
from pytest_agentopt.wire.formats.registry import PAID_BUT_UNREAD, recognise
from pytest_agentopt.wire.patches import Patcher, Patches

if TYPE_CHECKING:
    from pytest_agentopt.metering.exchange.exchange import Exchange
    from pytest_agentopt.metering.exchange.polls import Poll
    from pytest_agentopt.metering.ledger import Ledger
    from pytest_agentopt.metering.meter import Meter


def _transport(name: str, home: str = "wire.transports") -> Patcher:
    def patch(module: ModuleType, patches: Patches) -> None:
        import_module(f"pytest_agentopt.{home}.{name}").patch(module, patches)

    return patch


_PATCHERS = {
    "importlib": patch_imports,
    "threading": threads.patch_threads,
    "concurrent.futures.thread": threads.patch_executors,
    "multiprocessing.pool": threads.patch_thread_pools,
    "subprocess": _transport("children", "metering.patches"),
    "multiprocessing.process": _transport("children", "metering.patches"),
    "socket": _transport("sockets"),
    "ssl": _transport("sockets"),
    "httpx": _transport("httpx"),
    "httpx2": _transport("httpx"),
    "botocore.httpsession": _transport("botocore"),
    "aiohttp": _transport("aiohttp"),
    "requests.adapters": _transport("requests"),
    **{
        f"{package}.transports.{module}": _transport("lm15")
        for package in ("lm15", "dspy._vendor.lm15")
        for module in ("_sync", "_async")
    },
    "litellm.rust_bridge.runtime": _transport("litellm_native"),
    "dspy.clients.cache": framework_caches.patch_dspy,
    "litellm.caching.caching": framework_caches.patch_litellm,
    "langchain_core.language_models.chat_models": framework_caches.patch_langchain,
    "langchain_core.language_models.llms": framework_caches.patch_langchain,
}

_lock = threading.RLock()
_meters: list[Meter] = []
_abandoned: set[Ledger] = set()
_patches: Patches | None = None


def attach(meter: Meter) -> None:
    with _lock:
        _meters.append(meter)
        _update_patches()


def detach(meter: Meter) -> None:
    with _lock:
        if meter in _meters:
            _meters.remove(meter)
        _update_patches()


def watch_while_running(ledger: Ledger) -> None:
    """Keeps the patches on for an abandoned trial's thread, which could otherwise spend again."""
    with _lock:
        if ledger.is_running:
            _abandoned.add(ledger)
        else:
            _abandoned.discard(ledger)
        _update_patches()


def watches(method: str, path: str) -> bool:
    """Whether a request could be a call to a model, so that its body is worth reading."""
    owner = _current_owner()
    if owner is None:
        return False
    if _polled_job(owner, path):
        return True
    if method != "POST":
        return False
    if any(each.path.search(path) for each in owner.ledger.meter.formats):
        return True
    if unread := PAID_BUT_UNREAD.search(path):
        note_unmetered(owner, unread[0])
    return False


def begin(url: str, headers: Mapping[str, str], content: bytes, mock: str) -> Exchange | None:
    """None if the request is not a call to a model. `headers` has its names in lower case."""
    owner = _current_owner()
    if owner is None:
        return None
    meter, (exchange, poll) = owner.ledger.meter, _kinds_of_call()
    if job := _polled_job(owner, url.partition("?")[0]):
        return poll(owner, *job, url, headers)
    found = recognise(meter.formats, url, headers, content)
    if found is None:
        return None
    if front := SENDING.get():
        front.dissolve()
    meter.credentials.learn(found.request)
    meter.credentials.allow(found.model)
    if owner.is_stray:
        meter.warn_of_stray(found.model)
    return exchange(owner, found, content, mock)


@cache
def _kinds_of_call() -> tuple[type[Exchange], type[Poll]]:
    """Imported late, as they import this module."""
    from pytest_agentopt.metering.exchange.exchange import Exchange
    from pytest_agentopt.metering.exchange.polls import Poll

    return Exchange, Poll


def _current_owner() -> Owner | None:
    owner = OWNER.get()
    # What a finished trial left running is no longer its own, unless the trial was stopped.
    if owner and (owner.ledger.stop or (not owner.ledger.closed and owner.ledger.meter in _meters)):
        return owner
    innermost = _meters[-1:]
    return Owner(innermost[0].nobody, is_stray=True) if innermost else None


def _polled_job(owner: Owner, path: str) -> tuple[str, Exchange] | None:
    background = owner.ledger.meter.background
    job_id = path.removesuffix("/cancel").rpartition("/")[2] if background else ""
    job = background.get(job_id)
    return (job_id, job) if job else None


def note_unmetered(owner: Owner, endpoint: str) -> None:
    ledger = owner.ledger
    ledger.check()
    if ledger.scope.replay_only or ledger.meter.cache.mode == "only":
        ledger.halt(CacheMiss(f"calls to {endpoint} are never cached, so cannot be replayed."))
    try:
        ledger.meter.check_spending()
    except Stop as stop:
        ledger.halt(stop)
    note = f"calls to {endpoint} are not metered. Report their cost with trial.add_cost(usd)."
    ledger.unmetered[owner.purpose] = note


def _update_patches() -> None:
    global _patches
    if (_meters or _abandoned) and _patches is None:
        _kinds_of_call()  # Now, and not in a trial's time.
        _patches = Patches(_PATCHERS)
        _patches.apply()
    elif not (_meters or _abandoned) and _patches is not None:
        _patches.undo()
        _patches = None


def _leave_to_parent() -> None:
    """A forked child must not use its parent's SQLite connection, locks or ledgers."""
    global _lock
    _lock = threading.RLock()
    _meters.clear()
    _abandoned.clear()
    OWNER.set(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
