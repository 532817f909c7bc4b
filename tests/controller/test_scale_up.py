import runpy
from pathlib import Path

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "scale_up.py"))


def test_it_has_the_hosts_that_it_claims():
    assert len(set(EXAMPLE["hosts"](39))) == 156


def test_a_plan_rendered_once_is_stored_once(plane, capsys):
    fault, ordered, once, stored = EXAMPLE["compare"](plane, EXAMPLE["FAULT"] + EXAMPLE["FIX"], shards=(1, 2))
    updates, new_hosts = 8 * 3, 4
    needed = updates + new_hosts * 4  # three objects and the record of their set
    assert fault.writes - fault.conflicts >= needed + updates - 1
    assert once.conflicts < EXAMPLE["WORKERS"]
    assert ordered.writes - ordered.conflicts == once.writes - once.conflicts == stored.writes == needed + 1
    assert stored.conflicts == 0
    assert capsys.readouterr().out.count("conflicts") == 4
