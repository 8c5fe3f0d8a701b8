"""Where each model is called, for the formats that must say so."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from pytest_agentopt.export.choice import Export, ExportedRole, Pick, Unfit
from pytest_agentopt.export.providers import PROVIDERS, key_variable
from pytest_agentopt.metering.pricing import price_list

T = TypeVar("T")

NO_KEY = "none"  # With nothing in its place, both tools would send OpenAI's key to any host.


class Endpoint(NamedTuple):
    name: str
    provider: str | None  # With `base_url`, whose format it speaks. None: nothing tells.
    base_url: str | None
    key_env: str | None


def endpoint_of(pick: Pick, export: Export) -> Endpoint:
    model = pick.model
    if model.base_url:
        url = urlsplit(model.base_url)
        if url.query:
            raise Unfit(f"{pick} has a query in its base_url, which only apply() sends")
        # The lockfile lacks the call's format. Anthropic's own /v1 speaks OpenAI's too.
        is_anthropic = f"{url.netloc}{url.path}".rstrip("/").endswith(
            ("/anthropic", "anthropic.com")
        )
        host = PROVIDERS.get(price_list.provider_at(model.base_url) or "")
        key_env = model.key_env or (key_variable(host) if host else None)
        return Endpoint(
            model.name, "anthropic" if is_anthropic else "openai", model.base_url, key_env
        )
    if (served := pick.served) is None:
        return Endpoint(model.name, None, None, model.key_env)
    if served.is_a_guess:
        export.notes.append(
            f"{model.name} is taken to be served by {served.provider}. If it is not, name the "
            "candidate PROVIDER/MODEL, or give it a base_url."
        )
    return Endpoint(served.name, served.provider, None, model.key_env)


def chain_of(role: ExportedRole, export: Export, express: Callable[[Pick], T]) -> list[T]:
    """The chosen candidate, then each fallback that fits: a search adds those unasked."""
    chain = [express(role.chosen)]
    for pick in role.fallbacks:
        try:
            chain.append(express(pick))
        except Unfit as error:
            export.notes.append(f"a fallback is left out: {error}.")
    return chain


def replace_settings(
    settings: dict[str, Any], ours: Mapping[str, Any], stale: Iterable[str]
) -> list[str]:
    """Gives the names of those that held something, and are gone."""
    gone = [name for name in stale if name not in ours and settings.get(name)]
    for name in gone:
        del settings[name]
    settings.update(ours)
    return gone
