"""Works out where a child process would have sent its calls, had we left its base URLs alone.

If a variable was not set, the child may have meant to set it itself, as `load_dotenv()` does. Ours
then wins. So a call goes to the default host only with a key that is plainly that provider's own.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pytest_agentopt.wire.credentials import PLACEHOLDER

# The keys that each variable's own provider issues start like this.
_OWN_KEYS = {
    "OPENAI_BASE_URL": re.compile(r"sk-(proj|svcacct|admin|None)-|sk-\w+T3BlbkFJ"),
    "ANTHROPIC_BASE_URL": re.compile(r"sk-ant-"),
    "GOOGLE_GEMINI_BASE_URL": re.compile(r"AIza|AQ\.|ya29\."),
}
_OLDER_NAMES = {"OPENAI_BASE_URL": "OPENAI_API_BASE"}  # Ours would win over these too.
# LiteLLM has a variable of the first kind for each provider.
_REDIRECTED_IF_SET = re.compile(
    r"\w+_API_BASE|AZURE_OPENAI_ENDPOINT|(ANTHROPIC|GOOGLE)_VERTEX_BASE_URL"
)
_ASSIGNMENT = re.compile(r"""(?m)^[ \t]*(?:export +)?(\w+) *= *["']?([^\s"']+)""")


class Upstream(NamedTuple):
    """A base-URL variable, and the address that it stood for before the gateway replaced it."""

    variable: str
    url: str
    is_default: bool = False  # The variable was not set, so `url` is the SDK's default.
    # If a .env file sets the variable, these are that URL and all of the file's values.
    dotenv_url: str = ""
    dotenv_values: frozenset[str] = frozenset()

    def url_for(self, keys: list[str]) -> str | None:
        """Return the base URL that a request with these keys was meant for, or None if unsure."""
        if not self.is_default:
            return self.url
        if self.dotenv_url:
            return self.dotenv_url if self.dotenv_values.intersection(keys) else None
        own = _OWN_KEYS[self.variable]
        return self.url if all(own.match(key) or key == PLACEHOLDER for key in keys) else None


def upstreams_of(
    environment: Mapping[str, str], defaults: Mapping[str, str], folders: Iterable[Path]
) -> Iterator[Upstream]:
    """Yield an upstream for each base-URL variable that the gateway must replace.

    The child may look for a .env file in any of `folders`, or above them.
    """
    files = list(_dotenv_files(folders))
    for name, default in defaults.items():
        if url := _url_in(environment, name):
            yield Upstream(name, url)
        elif file := next((each for each in files if _url_in(each, name)), None):
            yield Upstream(name, default, True, _url_in(file, name), frozenset(file.values()))
        else:
            yield Upstream(name, default, is_default=True)
    for name, url in environment.items():
        if _REDIRECTED_IF_SET.fullmatch(name) and url.startswith(("http://", "https://")):
            yield Upstream(name, url.rstrip("/"))


def for_gemini_cli(environment: Mapping[str, str]) -> dict[str, str]:
    """Return what keeps Gemini CLI signing in with its key, where that is what it would have done.

    With no way chosen in its settings, it takes our base URL for a way of its own, and exits.
    """
    other_ways = ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI")
    if "GEMINI_API_KEY" not in environment or any(map(environment.get, other_ways)):
        return {}
    home = environment.get("GEMINI_CLI_HOME") or environment.get("HOME") or "~"
    with suppress(OSError, RuntimeError):
        if b"selectedType" in Path(home, ".gemini", "settings.json").expanduser().read_bytes():
            return {}
    return {"GEMINI_CLI_AUTH_OVERRIDE": "gemini-api-key"}


def _url_in(variables: Mapping[str, str], name: str) -> str:
    return (variables.get(name) or variables.get(_OLDER_NAMES.get(name, name), "")).rstrip("/")


def _dotenv_files(folders: Iterable[Path]) -> Iterator[dict[str, str]]:
    """Yield the variables of each .env file in or above `folders`, the nearest first."""
    for folder in dict.fromkeys(x for each in folders for x in (each, *each.parents)):
        for name in (".env.local", ".env"):
            with suppress(OSError):
                if (folder / name).is_file():
                    text = (folder / name).read_text(encoding="utf-8-sig", errors="replace")
                    yield dict(_ASSIGNMENT.findall(text))
