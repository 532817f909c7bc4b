import ast
import re
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry, generate_latest

import reconcilekit as rk
from reconcilekit import metrics
from reconcilekit._telemetry import measure
from tests.shops import await_reason, events, install_kind
from tests.support import config_map, eventually, secret

PAGE = Path(__file__).parents[2] / "docs" / "observability.md"


@pytest.fixture
def registry():
    registry = CollectorRegistry()
    with metrics.Metrics(registry):
        yield registry


def names_given_to(function, position):
    """Every constant name that the source passes to `log` or `measure`."""
    for path in Path(rk.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            is_call = isinstance(node, ast.Call) and len(node.args) > position
            if is_call and ast.unparse(node.func) in (function, f"_telemetry.{function}"):
                parts = ast.walk(node.args[position])
                yield from (part.value for part in parts if isinstance(part, ast.Constant))


def test_every_measurement_is_a_metric_and_every_metric_and_log_event_is_documented():
    measured, documented = set(names_given_to("measure", 0)), set(re.findall(r"`([\w.]+)`", PAGE.read_text()))
    assert measured == metrics._FAMILIES.keys()
    assert measured <= {name.removesuffix("_total") for name in documented}
    assert {"action.done"} <= set(names_given_to("log", 1)) <= documented


def test_an_operators_work_is_counted_and_logged_with_its_owner(
    registry, credentials, new_owner, other, namespace, logs
):
    def value(name, **labels):
        return registry.get_sample_value(f"reconcilekit_{name}", labels)

    kind, desired = install_kind(other), [config_map(), secret(password="hunter2")]
    with (
        rk.Reconciler(credentials, manager="operator") as reconciler,
        rk.Controller(reconciler, *kind, lambda _: desired, namespace=namespace),
    ):
        owner = await_reason(other, new_owner())
        eventually(lambda: value("controller_visits_total", kind="KeyedShop", result="ready"))
        assert value("writes_total", verb="create", kind="Secret", result="done") == 1
        assert value("reconcile_seconds_count", result="changed") == 1
        assert value("status_writes_total", kind="KeyedShop") == 1
        assert value("events_total", result="written") == len(events(other, owner)) == 1
        assert value("controller_owners", kind="KeyedShop") == value("pool_builds_total") == 1
        assert value("watches") == 2
    assert value("controller_owners", kind="KeyedShop") == 0
    eventually(lambda: value("watches") == value("cache_objects") == value("pool_clients") == 0)
    done = [log for log in logs if log["event"] in ("action.done", "status.written")]
    assert [log["set"] for log in done] == [f"KeyedShop {namespace}/shop"] * 3
    assert "hunter2" not in str(logs)


def test_cardinality_is_bounded_and_no_count_is_lost(registry):
    for index in range(5000):
        field = f"{index % 71}\ud800\n" + "x" * 1000
        measure("breaker_trips", loop="fight", kind=f"Kind{index % 67}", field=field, manager=str(index))
    (family,) = [family for family in registry.collect() if family.name == "reconcilekit_breaker_trips"]
    series = [sample for sample in family.samples if sample.name.endswith("_total")]
    assert len(series) == 251
    assert len({sample.labels["manager"] for sample in series}) == 51
    assert sum(sample.value for sample in series) == 5000
    assert len(generate_latest(registry)) < 200_000


def test_a_registry_takes_the_metrics_once_and_gives_them_up_on_close():
    registry = CollectorRegistry()
    with metrics.Metrics(registry):
        with pytest.raises(rk.InputError, match="already"):
            metrics.Metrics(registry)
        measure("pool_leases")
        assert registry.get_sample_value("reconcilekit_pool_leases_total") >= 1
    assert list(registry.collect()) == []
