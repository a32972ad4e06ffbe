"""Values stay as they were last written, in the file or after --set."""

import pytest

from batchwright import registry
from batchwright.specs.documents.loading import load
from batchwright.specs.documents.overriding import override


def validated(tmp_path, text, *settings):
    (tmp_path / "spec.yaml").write_text(text)
    document = load(tmp_path / "spec.yaml")
    for setting in settings:
        override(document, setting)
    return registry.validate(document).spec


@pytest.mark.parametrize(
    ("written", "settings", "expected"),
    [
        ("007", [], "007"),
        ("007", ["where.site=8"], 8),
        ("8", ["where.site=007"], "007"),
        ("[007, 008]", ["where.site=[x, 9]"], ["x", 9]),
        ("007", ["where={site: north}"], "north"),
    ],
)
def test_leading_zeros_in_where(tmp_path, written, settings, expected):
    assert validated(tmp_path, f"where: {{site: {written}}}", *settings).where == {"site": expected}


def test_a_name_that_looks_like_a_number_keeps_its_spelling(tmp_path):
    text = """
splits:
  a: &a {classes: &names [1.10, TRUE]}
  b: {classes: *names}
  c: {<<: *a}
  d: {<<: [*a]}
"""
    splits = validated(tmp_path, text, "splits.d.classes.0=2.50").splits
    assert [it.classes for it in splits.values()] == [["1.10", "TRUE"]] * 3 + [["2.50", "TRUE"]]
