import pytest

from reconcilekit._objects.identity import ref_of
from tests.support import config_map, eventually


@pytest.mark.parametrize("event_is_first", [True, False])
def test_a_set_hears_when_what_we_deleted_has_vanished_at_last(reconciler, other, event_is_first):
    reconciler.reconcile([config_map()], name="set")
    live = other.patch(config_map(), {"metadata": {"finalizers": ["example.com/hold"]}})
    ref, uid = ref_of(live), live["metadata"]["uid"]
    (store,) = [store for store in reconciler._engine.cache.all() if store.get(ref)]
    with store.writing(ref):  # as the executor deletes, with the reply and the event in either order
        if not event_is_first:
            store.forget(ref, uid)
        other.delete(live)
        eventually(lambda: (entry := store.get(ref)) and entry.is_going)
        store.forget(ref, uid)
    assert store.get(ref).is_going
    with reconciler.subscribe() as notices:
        other.patch(live, {"metadata": {"finalizers": None}})
        assert notices.get(60).objects == (ref,)
    assert store.get(ref) is None
