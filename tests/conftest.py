import contextlib
import gc
import logging

import hypothesis
import pytest
import structlog
import structlog.testing

import reconcilekit as rk
from tests.connections import Listener
from tests.shops import install_kind
from tests.support import Other, manifest, unique

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

# These start first, the longest at the top, so that no file is left to run alone at the end.
SLOW_FILES = """
    examples/test_converge watch/test_cache watch/test_watch rollout/test_bad_releases cli/test_demo
    cli/test_preview test_database_lives testing/test_converges_with_pods ownership/test_cases cli/test_sets
    rollout/test_rules testing/test_converges ownership/test_random_edits rollout/test_orders cli/test_manifests
    test_manual process/test_replicas test_lifecycle test_promises reconciler/test_crashes
    controller/test_bad_owners runs/test_runner runs/test_volume_recycler reconciler/test_breaker plan/test_plan
    doctor/test_children controller/test_context controller/test_what_is_stated doctor/test_corpus
    doctor/test_writes test_soak process/test_run examples/test_database controller/test_hot_loops
    controller/test_deletion pool/test_multi_cluster_example reconciler/test_apply controller/test_status
""".split()  # noqa: SIM905


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    rank = {f"tests/{name}.py": place for place, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: rank.get(item.nodeid.partition("::")[0], len(rank)))


def pytest_collection_finish():
    gc.freeze()  # so that the garbage collector does not keep walking every imported module


@pytest.fixture(autouse=True)
def process_settings():
    """Undo what a test sets for the whole process.

    `capture_logs` leaves structlog configured, which takes our events away from `logging`. The command and the
    manual's code change our logger, and the command tunes the garbage collector.
    """
    logger = logging.getLogger("reconcilekit")
    level, filters, thresholds = logger.level, list(logger.filters), gc.get_threshold()
    yield
    structlog.reset_defaults()
    structlog.contextvars.clear_contextvars()
    logger.setLevel(level)
    logger.filters = filters
    gc.set_threshold(*thresholds)


@pytest.fixture
def plane(control_plane):
    """The cluster under test. Override it with `control_plane_with_controllers` where those matter."""
    return control_plane


@pytest.fixture
def other(plane):
    """Someone else, at work in this test's own namespace."""
    someone = Other(plane)
    someone.namespace = someone.new_namespace()
    yield someone
    someone.close()


@pytest.fixture
def namespace(other):
    return other.namespace


@pytest.fixture
def user():
    return unique("operator")


@pytest.fixture
def kubeconfig(plane, user, namespace):
    """For a user of this test alone, whose default namespace is the test's."""
    config = plane.kubeconfig_for(user)
    config["contexts"][0]["context"]["namespace"] = namespace
    return config


@pytest.fixture
def credentials(kubeconfig):
    return rk.Credentials.from_kubeconfig(kubeconfig)


@pytest.fixture
def audit(plane, user):
    """The requests made with `credentials`."""
    return plane.audit(user)


@pytest.fixture
def new_reconciler(credentials):
    """Makes Reconcilers that know nothing of each other, as after a restart."""
    with contextlib.ExitStack() as stack:
        yield lambda manager="operator", using=credentials, **options: stack.enter_context(
            rk.Reconciler(using, manager=manager, **options)
        )


@pytest.fixture
def reconciler(new_reconciler):
    return new_reconciler()


@pytest.fixture
def direct(new_reconciler):
    """With no cache, it sees another manager's edit at once."""
    return new_reconciler(cache=False)


@pytest.fixture
def pool():
    with rk.ClientPool() as pool:
        yield pool


@pytest.fixture
def token_of(other):
    """A real token for a new service account of that name."""

    def issue(name):
        account = other.create(manifest("v1", "ServiceAccount", name))
        status, reply = other.send("POST", f"{other.path(account)}/token", {"spec": {}})
        assert status == 201, reply
        return reply["status"]["token"]

    return issue


@pytest.fixture
def listen():
    """Starts servers on loopback, each of which passes its connections to a function."""
    listeners = []

    def start(handle):
        listeners.append(Listener(handle))
        return listeners[-1]

    yield start
    for listener in listeners:
        listener.close()


@pytest.fixture
def new_owner(other):
    """Makes a custom resource. `shape` is how its CRD declares the status."""

    def create(name="shop", shape="keyed", subresource=True, **spec):
        api_version, kind = install_kind(other, shape, subresource)
        return other.create(manifest(api_version, kind, name, spec=spec or {"colour": "blue"}))

    return create


@pytest.fixture
def logs():
    with structlog.testing.capture_logs() as captured:
        yield captured


@pytest.fixture
def start(reconciler, other, namespace):
    with contextlib.ExitStack() as stack:

        def started(children, using=reconciler, subresource=True, **options):
            kind = install_kind(other, subresource=subresource)
            return stack.enter_context(rk.Controller(using, *kind, children, namespace=namespace, **options))

        yield started
