"""The process's one set of patches, and the way from a patched method to the right meter."""

import os
import threading
from collections.abc import Mapping
from typing import Protocol

from pytest_agentopt.metering.exchange.exchange import SENDING, MeteredCall
from pytest_agentopt.metering.exchange.polls import Poll
from pytest_agentopt.metering.ledger import OWNER, Ledger, Owner
from pytest_agentopt.metering.patches import children, framework_caches, threads
from pytest_agentopt.metering.patches.imports import patch_imports
from pytest_agentopt.metering.stops import CacheMiss, Stop
from pytest_agentopt.wire.children import patch_children
from pytest_agentopt.wire.formats.registry import PAID_BUT_UNREAD, recognise
from pytest_agentopt.wire.patches import Patches
from pytest_agentopt.wire.transports.registry import listening_patchers

_PATCHERS = {
    "importlib": patch_imports,
    "threading": threads.patch_threads,
    "concurrent.futures.thread": threads.patch_executors,
    "multiprocessing.pool": threads.patch_thread_pools,
    "subprocess": patch_children(children.redirect_of_trial),
    "multiprocessing.process": children.patch_multiprocessing,
    "dspy.clients.cache": framework_caches.patch_dspy,
    "litellm.caching.caching": framework_caches.patch_litellm,
    "langchain_core.language_models.chat_models": framework_caches.patch_langchain,
    "langchain_core.language_models.llms": framework_caches.patch_langchain,
}


class _Meter(Protocol):
    nobody: Ledger

    def warn_of_stray(self, model: str) -> None: ...


_lock = threading.RLock()
_meters: list[_Meter] = []
_abandoned: set[Ledger] = set()
_patches: Patches | None = None


def attach(meter: _Meter) -> None:
    with _lock:
        _meters.append(meter)
        _update_patches()


def detach(meter: _Meter) -> None:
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


class _Listener:
    being_sent = staticmethod(SENDING.get)

    def watches(self, method: str, path: str) -> bool:
        owner = _current_owner()
        if owner is None:
            return False
        if _polled_job(owner, path):
            return True
        if method != "POST":
            return False
        if any(each.path.search(path) for each in owner.ledger.run.formats):
            return True
        if unread := PAID_BUT_UNREAD.search(path):
            _note_unmetered(owner, unread[0])
        return False

    def begin(
        self, url: str, headers: Mapping[str, str], content: bytes, mock: str
    ) -> MeteredCall | None:
        owner = _current_owner()
        if owner is None:
            return None
        if job := _polled_job(owner, url.partition("?")[0]):
            return Poll(owner, *job, url, headers)
        run = owner.ledger.run
        found = recognise(run.formats, url, headers, content)
        if found is None:
            return None
        if front := SENDING.get():
            front.dissolve()
        run.credentials.learn(found.request)
        run.credentials.allow(found.model)
        for meter in _meters[-1:] if owner.is_stray else ():
            meter.warn_of_stray(found.model)
        return MeteredCall(owner, found, content, mock)

    def notice(self, endpoint: str) -> None:
        if (owner := OWNER.get()) and not owner.ledger.closed:
            _note_unmetered(owner, endpoint)


def _polled_job(owner: Owner, path: str) -> tuple[str, MeteredCall] | None:
    background = owner.ledger.run.background
    job_id = path.removesuffix("/cancel").rpartition("/")[2] if background else ""
    job = background.get(job_id)
    return (job_id, job) if isinstance(job, MeteredCall) else None


def _current_owner() -> Owner | None:
    owner = OWNER.get()
    # What a finished trial left running is no longer its own, unless the trial was stopped.
    if owner and (owner.ledger.stop or (not owner.ledger.closed and _is_on(owner.ledger.run))):
        return owner
    innermost = _meters[-1:]
    return Owner(innermost[0].nobody, is_stray=True) if innermost else None


def _is_on(run: object) -> bool:
    return run in _meters


def _note_unmetered(owner: Owner, endpoint: str) -> None:
    ledger = owner.ledger
    ledger.check()
    if ledger.scope.replay_only or ledger.run.cache.mode == "only":
        ledger.halt(CacheMiss(f"calls to {endpoint} are never cached, so cannot be replayed."))
    try:
        ledger.run.check_spending()
    except Stop as stop:
        ledger.halt(stop)
    note = f"calls to {endpoint} are not metered. Report their cost with trial.add_cost(usd)."
    ledger.unmetered[owner.purpose] = note


def _update_patches() -> None:
    global _patches
    if (_meters or _abandoned) and _patches is None:
        _patches = Patches(_PATCHERS | listening_patchers(_Listener()))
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
