"""Reading a report without a browser."""

import base64
import html
import re
import zlib

import numpy as np

from salvage.report.page import attempt_page


def words(attempt, has_ended=True):
    """The text of an attempt's page, which must have no sentences run together and no wrong plural."""
    text = text_of(attempt_page(attempt, has_ended))
    assert not re.search(r"[a-z]\.[A-Z][a-z ]|(?<![\d.,-])(?<!set )\b1 (sensor|row|column|cell|file|check)s", text), (
        text
    )
    return text


def text_of(page):
    page = re.sub(r"<(script|style).*?</\1>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def grid(gap_map, name):
    content = zlib.decompress(base64.b64decode(getattr(gap_map, name)))
    return np.frombuffer(content, np.uint8).reshape(-1, gap_map.bins)
