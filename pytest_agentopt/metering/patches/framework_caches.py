"""Keeps a framework's own cache from giving one trial what another paid for.

It may answer only a request that the same trial has made before. Our cache replays the others, and
knows what they cost.
"""

from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from pytest_agentopt.metering.ledger import OWNER
from pytest_agentopt.wire.patches import Patches, Setting

# One lookup may go through several methods: an async one, then a sync one, then a parent's.
_LOOKING: ContextVar[bool] = ContextVar("agentopt_looking", default=False)


def patch_dspy(module: ModuleType, patches: Patches) -> None:
    _confine(patches, module.Cache, "get", None, module.Cache.cache_key)


def patch_litellm(module: ModuleType, patches: Patches) -> None:
    def key(cache: Any, dynamic_cache_object: object = None, **request: Any) -> object:
        return request.get("cache_key") or cache.get_cache_key(**request)

    _confine(patches, module.Cache, "get_cache", "async_get_cache", key)


def patch_langchain(module: ModuleType, patches: Patches) -> None:
    """Confine a model's cache as the model is called, since each kind has its own methods."""

    def generate(original: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
        for cache in (model.cache, module.get_llm_cache()):
            if isinstance(cache, module.BaseCache):
                _confine(patches, type(cache), "lookup", "alookup", lambda _, *a, **kw: (a, kw))
        return original(model, *args, **kwargs)

    model_type = getattr(module, "BaseChatModel", None) or module.BaseLLM
    patches.wrap(model_type, "generate", generate)
    patches.wrap(model_type, "agenerate", generate)


def _confine(
    patches: Patches, kind: type, name: str, async_name: str | None, key: Callable[..., object]
) -> None:
    """Make a cache's lookup methods miss the first time that a trial asks for each `key`."""

    def is_new(*args: Any, **kwargs: Any) -> bool:
        owner = OWNER.get()
        if owner is None or _LOOKING.get() or owner.ledger is owner.ledger.nobody:
            return False
        try:
            request = hash(repr(key(*args, **kwargs)))
        except Exception:  # The framework cannot look up such a request either.
            return True
        return owner.ledger.first_asks(request)

    def look(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if is_new(*args, **kwargs):
            return None
        with Setting(_LOOKING, True):
            return original(*args, **kwargs)

    async def look_async(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if is_new(*args, **kwargs):
            return None
        with Setting(_LOOKING, True):
            return await original(*args, **kwargs)

    patches.wrap(kind, name, look)
    if async_name:
        patches.wrap(kind, async_name, look_async)
