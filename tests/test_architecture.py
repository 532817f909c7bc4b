import inspect
from pathlib import Path

from reconcilekit._controller.visit import visit


def test_the_manual_shows_the_visit_as_it_is():
    assert inspect.getsource(visit) in (Path(__file__).parents[1] / "docs" / "architecture.md").read_text()
