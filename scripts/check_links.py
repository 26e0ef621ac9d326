"""Fails if a page of the built site links to a file or a heading that is not there."""

import re
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

SITE = Path(__file__).parents[1] / "_docs"


def dead_links(page: Path) -> set[str]:
    dead = set()
    for link in set(re.findall(r'<(?:a|img)\b[^>]*?\b(?:href|src)="([^"]+)"', page.read_text(encoding="utf-8"))):
        scheme, host, path, _, heading = urlsplit(link)
        if not (scheme or host):
            target = (SITE if path.startswith("/") else page.parent) / unquote(path).lstrip("/") if path else page
            if not target.exists() or (
                heading and f'id="{unquote(heading)}"' not in target.read_text(encoding="utf-8")
            ):
                dead.add(f"{page.relative_to(SITE)}: {link}")
    return dead


if __name__ == "__main__":
    sys.exit("\n".join(sorted(link for page in SITE.rglob("*.html") for link in dead_links(page))) or None)
