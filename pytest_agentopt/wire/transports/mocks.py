"""Tells when an in-process mock may answer a request, so that the cache stays out of its way."""

import sys
from typing import Any

_MOCKING_PACKAGES = {"respx", "pytest_httpx", "pytest_httpx2", "responses", "aioresponses"}


def mock_in_force(*methods: Any) -> str:
    """The name of the library that has replaced the network or one of `methods`, or ""."""
    if "vcr" in sys.modules and hasattr(sys.modules["http.client"].HTTPConnection, "cassette"):
        return "vcrpy"
    for method in methods:
        # Not `__module__`, which a wrapper copies from what it wraps.
        package = getattr(method, "__globals__", {}).get("__name__", "").partition(".")[0]
        if package in _MOCKING_PACKAGES:
            return str(package)
    return ""
