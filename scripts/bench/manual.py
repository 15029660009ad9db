"""Puts the tables of a run into the manual. A table's place is the one that has the same column headings."""

import re
from collections.abc import Sequence
from pathlib import Path


def update(folder: Path, tables: Sequence[Sequence[str]]) -> list[str]:
    """Takes each table as its lines. Returns the headings of those that have no place, or more than one."""
    pages = {page: page.read_text(encoding="utf-8") for page in sorted(folder.glob("*.md"))}
    homeless = []
    for lines in tables:
        old = re.compile(rf"^{re.escape(lines[0])}\n(?:\|.*\n)+", re.MULTILINE)
        places = [(page, found) for page, text in pages.items() for found in old.finditer(text)]
        if len(places) != 1:
            homeless.append(lines[0])
            continue
        page, found = places[0]
        pages[page] = pages[page][: found.start()] + "\n".join(lines) + "\n" + pages[page][found.end() :]
        page.write_text(pages[page], encoding="utf-8")
    return homeless
