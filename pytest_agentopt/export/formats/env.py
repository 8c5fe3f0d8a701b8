"""Writes a variable for each role, for a shell or a .env file."""

import json
import re
import shlex

from pytest_agentopt.export.choice import Export, Pick, Unfit
from pytest_agentopt.export.section import around_section
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.swap.candidates import Candidate

_ASSIGNMENT = re.compile(
    r"""(?m)^[ \t]*(?P<export>export +)?(?P<name>\w+)[ \t]*=[ \t]*"""
    r"""(?:"(?:[^"\\]|\\(?s:.))*"|'[^']*'|(?P<unclosed>["']))?.*"""
)


def render(export: Export, text: str) -> str:
    values: dict[str, str] = {}
    for role, (pick, _) in export.roles().items():
        stem = "AGENTOPT_" + re.sub(r"[^A-Z0-9]", "_", role.upper())
        for suffix, value in _values(pick).items():
            if stem + suffix in values:
                raise Unfit(f"{pick} and another role would both set {stem}{suffix}. Rename one")
            if not value.isprintable():
                raise Unfit(f"{pick} has a line break or another control character")
            values[stem + suffix] = value
    if any(each.entry.fallbacks for each in export.evals):
        export.notes.append(
            "the fallbacks are left out. failover() and the other formats have them."
        )

    def commented_out(found: re.Match[str]) -> str:
        """Comment out the user's own line for our variable, as readers differ on which wins."""
        if found["name"] not in values:
            return found[0]
        export.notes.append(f"your own line for {found['name']} is now a comment.")
        return re.sub(r"(?m)^", "# ", found[0])

    assignments = list(_ASSIGNMENT.finditer(text))
    if unclosed := next((each for each in assignments if each["unclosed"]), None):
        line = text.count("\n", 0, unclosed.start()) + 1
        raise AgentoptError(f"{export.path}, line {line}: a quote is never closed.")
    prefix = "export " if assignments and assignments[0]["export"] else ""
    before, after = (
        _ASSIGNMENT.sub(commented_out, x) for x in around_section(text, export.path, "# {}")
    )
    return before + "".join(f"{prefix}{x}={_quoted(values[x])}\n" for x in values) + after


def _values(pick: Pick) -> dict[str, str]:
    """Return the values of a role's variables, keyed by the suffix of each one's name."""
    value = pick.value
    if not isinstance(value, Candidate):
        return {"": value if isinstance(value, str) else "" if value is None else json.dumps(value)}
    model = pick.model
    if model.body:
        raise Unfit(f"{pick} has a body. Use apply(), or the litellm or json format")
    values = {"": model.name, "_BASE_URL": model.base_url, "_KEY_ENV": model.key_env}
    return {suffix: value for suffix, value in values.items() if value}


def _quoted(value: str) -> str:
    # A shell's way to put an apostrophe between apostrophes is lost on readers of .env files.
    return (
        f'"{value}"' if "'" in value and not re.search(r'["$`\\!]', value) else shlex.quote(value)
    )
