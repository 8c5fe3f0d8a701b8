"""Wraps methods of other packages once they are imported, and puts them back."""

import inspect
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Patcher = Callable[[ModuleType, "Patches"], None]


class Patches:
    """Also a `sys.meta_path` finder, so that no HTTP stack is imported just to be patched."""

    def __init__(self, patchers: Mapping[str, Patcher]) -> None:
        self._patchers = patchers
        self._wrapped: dict[tuple[type | ModuleType, str], tuple[Any, Any]] = {}
        self._lock = threading.RLock()
        self._active = False

    def apply(self) -> None:
        self._active = True
        sys.meta_path.insert(0, self)
        for name in self._patchers:
            if module := sys.modules.get(name):
                self.patch(name, module)

    def undo(self) -> None:
        with self._lock:
            self._active = False
            if self in sys.meta_path:
                sys.meta_path.remove(self)
            for (owner, name), (wrapper, own) in self._wrapped.items():
                if vars(owner).get(name) is not wrapper:
                    continue  # Someone has wrapped ours, which from now on only passes calls on.
                if own is None:
                    delattr(owner, name)
                else:
                    setattr(owner, name, own)

    def patch(self, name: str, module: ModuleType) -> None:
        with self._lock:
            if self._active:
                self._patchers[name](module, self)

    def wrap(self, owner: type | ModuleType, name: str, around: Callable[..., Any]) -> None:
        """`around` is called with the original method, and then with its arguments."""
        if (owner, name) in self._wrapped:
            return  # `httpx2.alias_httpx()` gives one class two names.
        original = getattr(owner, name)

        def call(*args: Any, **kwargs: Any) -> Any:
            if self._active:
                return around(original, *args, **kwargs)
            return original(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await call(*args, **kwargs)

        wrapper = wraps(original)(call_async if inspect.iscoroutinefunction(around) else call)
        self._wrapped[owner, name] = wrapper, vars(owner).get(name)
        setattr(owner, name, wrapper)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._patchers or self not in sys.meta_path:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.loader is not None:
                    spec.loader = _PatchingLoader(spec.loader, name, self)  # type: ignore[assignment]
                return spec
        return None


class _PatchingLoader:
    def __init__(self, loader: Any, name: str, patches: Patches) -> None:
        self._loader = loader
        self._name = name
        self._patches = patches

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__ and module.__spec__.loader is self:  # type: ignore[comparison-overlap]
            module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._patches.patch(self._name, sys.modules.get(self._name, module))


class Setting:
    """Sets a context variable inside a `with` block, more cheaply than `contextmanager`."""

    __slots__ = ("_before", "_value", "_variable")

    def __init__(self, variable: ContextVar[Any], value: object) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._before = self._variable.get()
        self._variable.set(self._value)

    def __exit__(self, *exception: object) -> None:
        self._variable.set(self._before)  # Not `reset`: a fixture may end in another context.
