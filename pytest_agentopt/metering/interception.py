"""Installs the process's one set of patches, and leads each patched call to the right meter."""

import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import urlsplit

from pytest_agentopt.metering.exchange.exchange import SENDING, MeteredCall
from pytest_agentopt.metering.exchange.polls import Poll
from pytest_agentopt.metering.ledger import OWNER, Ledger, Owner, not_metered
from pytest_agentopt.metering.patches import children, framework_caches, threads
from pytest_agentopt.metering.patches.imports import patch_imports
from pytest_agentopt.metering.pricing.price_list import provider_at
from pytest_agentopt.metering.stops import CacheMiss, Stop
from pytest_agentopt.metering.worker_calls import count_a_call
from pytest_agentopt.runtime.swap.matching import Written
from pytest_agentopt.wire.children import patch_children
from pytest_agentopt.wire.formats.registry import (
    BUILT_IN,
    EMBEDDINGS,
    FREE,
    PAID_ON_ANY_HOST,
    recognise,
)
from pytest_agentopt.wire.patches import Patches
from pytest_agentopt.wire.transports.registry import listening_patchers
from pytest_agentopt.wire.workers import process_patchers

_PATCHERS = {
    "importlib": patch_imports,
    "threading": threads.patch_threads,
    "concurrent.futures.thread": threads.patch_executors,
    "subprocess": patch_children(children.redirect_of_trial),
    "dspy.clients.cache": framework_caches.patch_dspy,
    "litellm.caching.caching": framework_caches.patch_litellm,
    "langchain_core.language_models.chat_models": framework_caches.patch_langchain,
    "langchain_core.language_models.llms": framework_caches.patch_langchain,
}


class _ActiveMeter(Protocol):
    """What this module needs of a `Meter`, which it cannot import without a circle."""

    nobody: Ledger

    def note_stray(self, stray: Written) -> None: ...


_lock = threading.RLock()
_meters: list[_ActiveMeter] = []
_abandoned: set[Ledger] = set()
_patches: Patches | None = None
_parents_count = ""  # In a `multiprocessing` worker, calls are counted in this file.


def attach(meter: _ActiveMeter) -> None:
    """Send calls with no owner to this meter, and install the patches if they are off."""
    with _lock:
        _meters.append(meter)
        _update_patches()


def detach(meter: _ActiveMeter) -> None:
    with _lock:
        if meter in _meters:
            _meters.remove(meter)
        _update_patches()


def watch_while_running(ledger: Ledger) -> None:
    """Keep the patches on for an abandoned trial's thread, which could otherwise spend again."""
    with _lock:
        if ledger.is_running:
            _abandoned.add(ledger)
        else:
            _abandoned.discard(ledger)
        _update_patches()


class _MeteringListener:
    """The meter's side of `wire.transports.base.Listener`, which describes its methods."""

    being_sent = staticmethod(SENDING.get)

    def watches(self, method: str, url: str) -> bool:
        owner = _current_owner()
        if owner and _polled_job(owner, url):
            return True
        if method != "POST":
            return False
        formats = owner.ledger.run.formats if owner else (*BUILT_IN, *EMBEDDINGS)
        is_a_call = any(each.path.search(url) for each in formats)
        if owner and not is_a_call:
            _note_other_post(owner, url)
        elif owner is None and (is_a_call or _is_paid(url)):
            self.notice(url)
        return is_a_call and owner is not None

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
            _note_other_post(owner, url.partition("?")[0])
            return None
        if front := SENDING.get():
            front.dissolve()
        run.credentials.learn(found.request)
        run.credentials.allow(found.model)
        run.model_hosts.add(found.request.host)
        for meter in _meters[-1:] if owner.is_stray else ():
            meter.note_stray(Written(found, content))
        return MeteredCall(owner, found, content, mock)

    def notice(self, endpoint: str) -> None:
        if (owner := OWNER.get()) and not owner.ledger.closed:
            _note_unmetered(owner, endpoint)
        elif _parents_count:
            count_a_call(_parents_count)


def _is_paid(url: str) -> bool:
    """Return whether a POST costs money. At a provider it does, unless it is known to be free."""
    # These two patterns in the price list also take the hosts of storage and of users' own apps.
    is_shared = provider_at(url) in (None, "modal") or (
        ".googleapis.com" in url and "generativelanguage." not in url and "aiplatform." not in url
    )
    return bool(PAID_ON_ANY_HOST.search(url)) or not (is_shared or FREE.search(url))


def _note_other_post(owner: Owner, url: str) -> None:
    """Note a POST that is no model call that we can read, in case it is paid for."""
    parts = urlsplit(url)
    host, path = parts.netloc.rpartition("@")[2], owner.ledger.run.redact(parts.path)
    if _is_paid(url):
        _note_unmetered(owner, path)
    elif not FREE.search(url):
        owner.ledger.other_posts[host, owner.purpose] = path


@dataclass
class _CountingJob:
    """A job that has its worker count model calls, from the moment that the job is unpickled."""

    path: str
    job: Callable[..., Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _count_calls, (self.path, self.job)


def _count_calls(path: str, job: Callable[..., Any] | None) -> Callable[..., Any] | None:
    """Start counting this worker's model calls in `path`, and return `job` unchanged."""
    global _parents_count
    with _lock:
        _parents_count = path
        _update_patches()
    return job


def _count_path() -> str:
    return _meters[-1].nobody.run.workers.path if _meters else _parents_count


def _on_job(job: Any) -> Any:
    return _CountingJob(path, job) if (path := _count_path()) else job


def _on_process(process: Any) -> None:
    """Have a new process count its model calls, and note that the trial started a child.

    A spawned process unpickles the attribute. A fork learns the path in `_leave_to_parent`.
    """
    if path := _count_path():
        process.agentopt_counted = _CountingJob(path)
    if owner := OWNER.get():
        owner.ledger.started_child = True


def _polled_job(owner: Owner, path: str) -> tuple[str, MeteredCall] | None:
    """Return the id and the call of the background response that this URL asks about, if any."""
    background = owner.ledger.run.background
    job_id = path.removesuffix("/cancel").rpartition("/")[2] if background else ""
    job = background.get(job_id)
    return (job_id, job) if isinstance(job, MeteredCall) else None


def _current_owner() -> Owner | None:
    """Return the owner of a call made here and now, or None if no meter is on."""
    owner = OWNER.get()
    # What a finished trial left running is no longer its own, unless the trial was stopped.
    if owner and (owner.ledger.stop or (not owner.ledger.closed and _is_on(owner.ledger.run))):
        return owner
    innermost = _meters[-1:]
    return Owner(innermost[0].nobody, is_stray=True) if innermost else None


def _is_on(run: object) -> bool:
    return run in _meters


def _note_unmetered(owner: Owner, endpoint: str) -> None:
    """Note a paid call whose cost cannot be read, or stop the trial if it may not spend."""
    ledger = owner.ledger
    ledger.check()
    if ledger.scope.replay_only or ledger.run.cache.mode == "only":
        ledger.halt(CacheMiss(f"calls to {endpoint} are never cached, so cannot be replayed."))
    try:
        ledger.run.check_spending()
    except Stop as stop:
        ledger.halt(stop)
    ledger.unmetered[owner.purpose] = not_metered(endpoint)


def _update_patches() -> None:
    """Install or remove the patches, according to whether anything still needs them."""
    global _patches
    is_needed = _meters or _abandoned or _parents_count
    if is_needed and _patches is None:
        workers = process_patchers(_on_process, _on_job, threads.patch_thread_pools)
        _patches = Patches(_PATCHERS | workers | listening_patchers(_MeteringListener()))
        _patches.apply()
    elif not is_needed and _patches is not None:
        _patches.undo()
        _patches = None


def _leave_to_parent() -> None:
    """Reset a forked child, which must not use its parent's SQLite connection, locks or ledgers."""
    global _lock, _parents_count
    _lock = threading.RLock()
    _parents_count = _meters[-1].nobody.run.workers.path_so_far if _meters else _parents_count
    _meters.clear()
    _abandoned.clear()
    OWNER.set(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
