from pathlib import Path

from tests.release.surface import surface


def test_the_public_names_and_signatures_are_the_pinned_ones():
    """A released line may gain optional arguments. It may never go, or change otherwise."""
    pinned = Path(__file__).with_name("surface.txt").read_text(encoding="utf-8")
    assert list(surface()) == pinned.splitlines()
