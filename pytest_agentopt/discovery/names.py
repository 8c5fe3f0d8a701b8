"""Names a discovered role as a person would, from its prompts, its callers and its tools."""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import chain, count, islice

from pytest_agentopt.core.problem import RESERVED_ROLES
from pytest_agentopt.discovery.matches import functions_in, phrases_in
from pytest_agentopt.runtime.swap.matching import Asked

# This finds what a prompt says that the model is, as in "You are a travel planner".
_IDENTITY = re.compile(
    r"\b(?:you are|you're|act as|role is|role:) (?:an? |the |our |my )?([\w' -]+?)"
    r"(?=[^\w' -]|$| (?:who|that|which|for|of|in|at|with|and|to|on|named|called|\w+ing|\w+ed)\b)",
    re.IGNORECASE,
)
# These words are too common to tell one role from another.
_SAYS_NOTHING = {
    *("agent", "assistant", "ai", "bot", "chatbot", "model", "llm", "language", "large", "expert"),
    *("helpful", "friendly", "careful", "specialist", "not", "very", "part", "given", "a", "an"),
    *("ask", "call", "chat", "complete", "run", "main", "invoke", "send", "query", "node", "step"),
    *("world", "class", "senior", "professional", "skilled", "experienced", "useful", "smart"),
    *("get", "make", "do", "handle", "init", "loop", "async", "sync"),
}
# A role that "writes plans" is named after what it writes.
_WRITES = re.compile(r"\b(writ|draft)\w*\W+(an? |the )?(?=plan|summar|criti|review|translat)", re.I)
_MOST_PHRASES = 3
# Only this many characters of a prompt are read. Later on, "you are" is about a detail of the job
# or an example.
_OPENING = 400
# This maps the words for a job to the name of the role that does it.
_DOERS = {
    r"plan(s|ning|ner)?": "planner",
    r"criti\w+": "critic",
    r"review\w*": "reviewer",
    r"(check|verif)\w*": "checker",
    r"summar\w+": "summarizer",
    r"classif\w+": "classifier",
    r"triage\w*": "triage",
    r"rout(e|es|er|ing)": "router",
    r"translat\w+": "translator",
    r"extract\w*": "extractor",
    r"research\w*": "researcher",
    r"(solv\w+|resolv\w+)": "solver",
    r"rewrit\w+": "rewriter",
    r"(writ(e|es|er|ing)|draft\w*)": "writer",
    r"(answer\w*|repl(y|ies)|respond\w*)": "responder",
}


def name_for(own: Sequence[Asked], others: Sequence[Asked], taken: Container[str]) -> str:
    """Return the best name for the role that is not taken, with a number if all are."""
    names = [name for name in _names(own, others) if name not in RESERVED_ROLES]
    numbered = (f"{names[0]}_{number}" for number in count(2))
    free = [name for name in names if name not in taken]
    return free[0] if free else next(name for name in numbered if name not in taken)


def _names(own: Sequence[Asked], others: Sequence[Asked]) -> Iterator[str]:
    """Yield names for the role whose calls are `own`, the best first.

    They come from what its prompt says that it is, from a job that its functions or prompts name,
    from its functions' names, and from its own tool. The last is a default.
    """
    first = own[0]
    if not first.generates_text:
        yield "embedder"
    prompts = [each.system or each.user for each in own]
    theirs = {each.system or each.user for each in others}
    for found in _IDENTITY.finditer(prompts[0][:_OPENING]):
        if all(found[0] in x for x in prompts) and not any(found[0] in x for x in theirs):
            yield from _telling_words(found[1])[-1:]
    elsewhere = {function for each in others for function in functions_in(each)}
    shared = set.intersection(*(set(functions_in(each)) for each in own)) - elsewhere
    functions = [x for x in functions_in(first) if x in shared]
    said_to_others = {text for each in others for text in (each.system, each.user)}
    shared_phrases = chain(phrases_in(prompts), phrases_in([each.user for each in own]))
    phrases = (x for x in shared_phrases if not any(x in each for each in said_to_others))
    words = [_telling_words(function.partition(".")[2]) for function in functions]
    sentence = re.split(r"[.!?:]", prompts[0][:_OPENING])[0]
    is_telling = all(sentence in x for x in prompts) and not any(sentence in x for x in theirs)
    texts = (*[sentence] * is_telling, *islice(phrases, _MOST_PHRASES))
    for said in (*words, *(_telling_words(_WRITES.sub("", text)) for text in texts)):
        yield from (doer for x in said for stem, doer in _DOERS.items() if re.fullmatch(stem, x))
    yield from ("_".join(each[-2:]) for each in words if each and others)
    tools = [x for x in first.tools if not any(x in each.tools for each in others)]
    yield from ("_".join(x[-2:]) for x in map(_telling_words, tools[:1]) if x and others)
    yield "solver" if first.tools and others else "agent"


def _telling_words(text: str) -> list[str]:
    """Split prose or an identifier into lower-case words, without those that say nothing."""
    words = (word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+\b", text))
    return [word for word in words if word not in _SAYS_NOTHING and len(word) > 1]
