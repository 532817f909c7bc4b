"""Pickles that 0.2.0 wrote still open, and new ones name public paths alone."""

import copy
import dataclasses
import enum
import inspect
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import pytest

import reconcilekit as rk
from reconcilekit import admission, testing
from tests.pickled import cluster_values, offline_values, other_values
from tests.public_api import public_names
from tests.support import config_map, manifest

STORED = sorted((Path(__file__).parent / "stored" / "v1" / "pickles").iterdir())
API_ERROR = rk.ApiError("invalid", 422, "Invalid", [rk.Cause("spec", "bad")], 1.0)
PUBLIC = dict(public_names())


def content(value):
    """What to compare, since errors are equal only to themselves. It includes every type."""
    if isinstance(value, Exception):
        return type(value), value.args, content(vars(value))
    if isinstance(value, admission.Review | admission.Seal):
        return type(value), value.__reduce__()[1]
    if dataclasses.is_dataclass(value):
        return type(value), [content(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, dict):
        return {key: content(item) for key, item in value.items()}
    return type(value), [content(item) for item in value] if isinstance(value, tuple) else value


def subclasses(cls):
    return {cls}.union(*map(subclasses, cls.__subclasses__()))


def reopened(value, protocol):
    data = pickle.dumps(value, protocol)
    for _, argument, _ in pickletools.genops(data):
        if isinstance(argument, str) and argument.startswith("reconcilekit"):
            assert argument.replace(":", ".") in PUBLIC
    return pickle.loads(data)


@pytest.fixture(scope="module")
def stored_values(control_plane):
    return offline_values() | cluster_values(control_plane.credentials) | {"api error": API_ERROR}


@pytest.fixture(scope="module")
def values(stored_values):
    ref = rk.ObjectRef("", "Pod", "shop", "web")
    request = {"uid": "1", "operation": "CREATE"}
    return [
        *stored_values.values(),
        *(stored_values["result"].outcomes[0], stored_values["result"].waiting[0], API_ERROR.causes[0]),
        *(stored_values["plan"].actions[0], rk.Change("a", "add", after=[{}]), ref),
        *other_values(),
        admission.Review(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
        ),
        admission.Seal("example.com/seal", "spec.size"),
        rk.Rollout(at_once=2, first="tier=canary"),
        testing.render(lambda _: [config_map()], manifest("example.com/v1", "Shop", "corner")),
        testing.Fate.exit(1),
        testing.KeyPair(b"certificate", b"key"),
        testing.ProxiedRequest("GET", "/api"),
        testing.Request("admin", "get", "/api", "pods", "", "shop", "web", 200),
    ]


@pytest.mark.parametrize("file", STORED, ids=lambda file: file.stem)
def test_stored_pickles_equal_new_values(file, stored_values):
    assert content(pickle.loads(file.read_bytes())) == content(stored_values)


def test_other_stored_values_open_before_anything_is_imported():
    data = (STORED[0].parents[1] / "other-values.pickle").read_bytes()
    code = "import pickle, sys; pickle.dump(pickle.load(sys.stdin.buffer), sys.stdout.buffer)"
    opened = subprocess.run([sys.executable, "-c", code], input=data, capture_output=True, check=True)
    assert content(pickle.loads(opened.stdout)) == content(other_values())


def test_a_stored_action_still_says_that_it_rolls_pods():
    action = pickle.loads((STORED[0].parents[1] / "rolling-action.pickle").read_bytes())
    assert (action.verb, action.ref.name, action.rolls_pods) == ("update", "web", True)


def test_old_and_new_pickles_open_before_anything_is_imported():
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)['between'])"
    for data in (STORED[-1].read_bytes(), pickle.dumps(offline_values())):
        opened = subprocess.run([sys.executable, "-c", code], input=data, capture_output=True, check=True)
        assert b"1 to create" in opened.stdout


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_new_pickles_name_public_paths_alone(values, protocol):
    for value in values:
        assert content(reopened(value, protocol)) == content(value)


def test_every_public_class_of_values_is_sampled(values):
    classes = {cls for cls in PUBLIC.values() if inspect.isclass(cls)}
    wanted = {cls for cls in classes if dataclasses.is_dataclass(cls) or issubclass(cls, tuple | enum.Enum)}
    assert wanted <= set(map(type, values))


def test_an_error_opens_as_its_nearest_public_class_and_is_copied_as_it_is(stored_values):
    for cls in subclasses(rk.ReconcileKitError):
        if cls.__module__.startswith("reconcilekit."):
            holds_result = "result" in inspect.signature(cls.__init__).parameters
            error = cls("why", stored_values["result"]) if holds_result else cls("why")
            if cls.__name__ != "_WithResult":
                opened = reopened(error, pickle.HIGHEST_PROTOCOL)
                assert type(opened) is next(base for base in cls.__mro__ if base in PUBLIC.values())
                assert str(opened) == "why"
            assert type(copy.copy(error)) is cls


class OwnError(rk.InputError):
    pass


def test_a_users_subclass_stays_itself():
    assert OwnError("why").__reduce__() == (OwnError, ("why",))


def test_values_can_be_copied_and_their_source_found(values):
    for value in values:
        assert content(copy.copy(value)) == content(copy.deepcopy(value)) == content(value)
        assert f"class {type(value).__name__}" in inspect.getsource(type(value))
