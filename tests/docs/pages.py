"""Parse the manual's Markdown pages into code blocks, links and anchors."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
MARKER_PATTERN = re.compile(r"<!-- (not run|save as): (.+?) -->", re.DOTALL)


@dataclass(frozen=True)
class CodeBlock:
    page: Path
    line_number: int
    """One-based line number of the opening fence."""
    language: str
    text: str
    skip_reason: str | None
    """The value of a `not run` marker."""
    save_path: str | None
    """The value of a `save as` marker."""

    def __str__(self):
        return f"{self.page.name}:{self.line_number}"


def parse_tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def parse_inline_tokens(page):
    return [child for token in parse_tokens(page) for child in token.children or ()]


def parse_code_blocks(page):
    blocks, markers = [], {}
    for token in parse_tokens(page):
        if token.type == "fence":
            line_number, language = token.map[0] + 1, token.info.strip()
            skip_reason, save_path = markers.get("not run"), markers.get("save as")
            blocks.append(CodeBlock(page, line_number, language, token.content, skip_reason, save_path))
        markers = markers | dict(MARKER_PATTERN.findall(token.content)) if token.type == "html_block" else {}
    return blocks


def list_links(page):
    """Return the targets of the links and images in `page`."""
    return [target for token in parse_inline_tokens(page) if (target := token.attrGet("href") or token.attrGet("src"))]


def generate_anchors(page):
    """Yield the anchor that GitHub and GitLab assign to each heading of `page`."""
    slug_counts = Counter()
    for opening_token, heading in pairwise(parse_tokens(page)):
        if opening_token.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            yield f"{slug}-{slug_counts[slug]}" if slug_counts[slug] else slug
            slug_counts[slug] += 1


def collect_code_words(page):
    """Return the set of words in the inline code and code blocks of `page`."""
    spans = [token.content for token in parse_inline_tokens(page) if token.type == "code_inline"]
    return set(re.findall(r"\w+", " ".join([*spans, *(block.text for block in parse_code_blocks(page))])))
