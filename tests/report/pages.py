"""Reading a page as its user would."""

import re

_FIGURE = re.compile(r"\d(?:\u00d7|x\b| ms\b)")
_STATEMENTS = """(root) => Array.from(
    root.querySelectorAll("h1, h2, p, li, output, figcaption, dd:not(:has(p)), svg title"),
    (each) => (each.tagName === "DD" ? each.previousSibling.textContent + ": " : "") + each.textContent,
)"""


def node(place, id):
    return place.locator(f".om-node[data-id='{id}']")


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def code_lines(place, selector):
    return place.locator(selector).evaluate_all("(rows) => rows.map((row) => row.textContent)")


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_role("link", name=f"Download {name}", exact=True).click()
    return download.value.path().read_bytes()


def statements(place):
    return place.evaluate(_STATEMENTS)


def unlabelled(lines, label="≈|predicted|forecast"):
    """The lines that hold a time or a speedup, and do not say how it was come by."""
    figures = [line for line in lines if _FIGURE.search(line)]
    assert figures
    return [line for line in figures if not re.search(label, line, re.IGNORECASE)]
