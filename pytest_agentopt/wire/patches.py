"""Wraps methods of other packages once they are imported, and puts them back."""

import inspect
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Patcher = Callable[[ModuleType, "Patches"], None]


@dataclass(slots=True)
class _Layer:
    """One wrapper round one method."""

    original: Any
    own: Any  # The owner's own attribute of that name, or None if it was inherited.
    wrapper: Any = None


class Patches:
    """A set of wrappers that are applied, and undone, together.

    It is also a `sys.meta_path` finder, so that no HTTP stack is imported just to be patched. An
    `outer` set stays for good, and its wrappers run before the others, whichever were applied
    first.
    """

    def __init__(self, patchers: Mapping[str, Patcher], *, outer: bool = False) -> None:
        self._patchers = patchers
        self._outer = outer
        self._wrapped: dict[tuple[type | ModuleType, str], _Layer] = {}
        self._lock = threading.RLock()
        self._active = False

    def apply(self) -> None:
        """Patch the modules that are loaded, and watch for the import of the rest."""
        with self._lock:
            self._active = True
            if self not in sys.meta_path:
                sys.meta_path.insert(0, self)
            for name in self._patchers:
                if module := sys.modules.get(name):
                    self.patch(name, module)

    @property
    def is_in_place(self) -> bool:
        """Return whether this outer set is whole. A mock that ends can take a layer with it."""
        return self in sys.meta_path and all(_outer_layer(*key) for key in list(self._wrapped))

    def undo(self) -> None:
        """Take the wrappers off, without disturbing any that others have added since."""
        with self._lock:
            self._active = False
            if self in sys.meta_path:
                sys.meta_path.remove(self)
            for (owner, name), layer in self._wrapped.items():
                if (above := _outer_layer(owner, name)) and above.original is layer.wrapper:
                    above.original = layer.original
                elif vars(owner).get(name) is not layer.wrapper:
                    continue  # Someone has wrapped ours, which from now on only passes calls on.
                elif layer.own is None:
                    delattr(owner, name)
                else:
                    setattr(owner, name, layer.own)

    def patch(self, name: str, module: ModuleType) -> None:
        with self._lock:
            if self._active:
                self._patchers[name](module, self)

    def wrap(self, owner: type | ModuleType, name: str, around: Callable[..., Any]) -> None:
        """Wrap a method. `around` is called with the original method, and then its arguments."""
        above = _outer_layer(owner, name)
        if above if self._outer else (owner, name) in self._wrapped:
            return  # `httpx2.alias_httpx()` gives one class two names.
        layer = _Layer(above.original if above else getattr(owner, name), vars(owner).get(name))

        def call(*args: Any, **kwargs: Any) -> Any:
            if self._active:
                return around(layer.original, *args, **kwargs)
            return layer.original(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await call(*args, **kwargs)

        is_async = inspect.iscoroutinefunction(around)
        layer.wrapper = wraps(layer.original)(call_async if is_async else call)
        self._wrapped[owner, name] = layer
        if self._outer:
            layer.wrapper.agentopt_layer = layer
        if above:
            above.original = layer.wrapper
        else:
            setattr(owner, name, layer.wrapper)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Find a module as Python would, and have it patched once it has been loaded."""
        if name not in self._patchers or self not in sys.meta_path:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.loader is not None:
                    spec.loader = _PatchingLoader(spec.loader, name, self)  # type: ignore[assignment]
                return spec
        return None


def _outer_layer(owner: type | ModuleType, name: str) -> _Layer | None:
    """Return the layer of an outer set, if its wrapper is what the method now is."""
    method = vars(owner).get(name)
    layer: _Layer | None = getattr(method, "agentopt_layer", None)
    return layer if layer and layer.wrapper is method else None  # `wraps` copies attributes.


class _PatchingLoader:
    """Stands in for a module's loader, and patches the module after it has run."""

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
        self._variable.set(self._before)  # `reset` fails if a fixture ends in another context.
