from tests.support import config_map, deployment


def test_an_apply_goes_on_without_a_progress_callback_that_raises(direct):
    result = direct.reconcile([config_map(), deployment()], name="set", progress=lambda *_: 1 / 0)
    assert [outcome.status for outcome in result.outcomes] == ["done", "done"]
    assert result.warnings == ("the progress callback raised ZeroDivisionError, and got no further outcomes",)
