"""Reads the Markdown pages: their fenced blocks, links and anchors."""

import re
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("examples/**/*.md")),
]
PAGES = [page for page in PAGES if ".pytest_cache" not in page.parts]

_DIRECTIVE = re.compile(r"<!-- *(file|run|not run|prints): *(.*?) *-->")
_FILE_NAME = re.compile(r"# ([\w./-]+\.\w+)\n")


@dataclass
class Block:
    line: int
    language: str
    text: str
    directives: dict

    @property
    def file_name(self):
        first_line = _FILE_NAME.match(self.text)
        return self.directives.get("file") or (first_line and first_line[1])

    @property
    def has_tests(self):
        return re.search(r"^\s*(async )?def test_", self.text, re.MULTILINE) is not None


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks_of(page):
    blocks, directives = [], {}
    for token in _tokens(page):
        if token.type == "fence":
            blocks.append(Block(token.map[0] + 1, token.info.strip(), token.content, directives))
        is_comment = token.type == "html_block"
        directives = directives | dict(_DIRECTIVE.findall(token.content)) if is_comment else {}
    return blocks


def links_of(page):
    children = (child for token in _tokens(page) for child in token.children or ())
    return [target for each in children if (target := each.attrGet("href") or each.attrGet("src"))]


def anchors_of(page):
    """As GitHub makes them."""
    tokens = _tokens(page)
    titles = (tokens[at + 1].content for at, t in enumerate(tokens) if t.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
