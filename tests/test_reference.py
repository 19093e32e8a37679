"""The generated pages of the manual."""

import runpy


def test_the_reference_pages_are_current(pytestconfig):
    pages = runpy.run_path(str(pytestconfig.rootpath / "docs/reference/generate.py"))["pages"]()
    assert [page.name for page, text in pages.items() if page.read_text() != text] == [], (
        "run `make docs`"
    )
