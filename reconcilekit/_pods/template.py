"""A pod template that any number of threads can share, and the read-only views of its parts."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import getitem
from typing import Any, Self, TypeVar, cast

import orjson

from reconcilekit._objects.errors import InputError
from reconcilekit._objects.frozen import FrozenMap, Immutable, thaw
from reconcilekit._objects.identity import check_text
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.pickling import Call, by_name, public_class
from reconcilekit._objects.plain import canonical, to_plain
from reconcilekit._pods import convert, env, mutations

_Model = TypeVar("_Model")
ADVICE = "Derive a new template with a with_...() method, or edit the plain dict that clone() returns."


class TemplateMap(FrozenMap):
    __slots__ = ()
    _advice = ADVICE
    __ior__ = Immutable._refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return _reduce_part(self)


class TemplateList(Immutable, tuple[Any, ...]):
    """It equals the list that it was made from."""

    __slots__ = ()
    _advice = ADVICE
    append = extend = insert = pop = remove = clear = sort = reverse = Immutable._refuse
    __iadd__ = __imul__ = Immutable._refuse

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return _reduce_part(self)


def _reduce_part(part: TemplateMap | TemplateList) -> tuple[Any, ...]:
    """Views have no public name, so a part is pickled as an item of the smallest template."""
    pod = {"spec": {"containers": [{"name": "part"}]}, "part": thaw(part)}
    return getitem, (Call(by_name("reconcilekit:PodTemplate"), (pod,)), "part")


def view(value: Any) -> Any:
    if type(value) is dict:
        return TemplateMap({key: view(item) for key, item in value.items()})
    return TemplateList(map(view, value)) if type(value) is list else value


class PodTemplate(Immutable, Mapping[str, Any]):
    """A deeply immutable, hashable pod, detached from its source.

    The source is a Pod, a pod template, a pod spec or a workload: a dict, a model, YAML text or the
    Path of a file. Each `with_...` method returns a new template: keep the result. `container` may be left
    out when there is one container, or an annotation kubectl.kubernetes.io/default-container.

    A pod that was read from a cluster loses its status, its node, its owners and its controller's labels. A
    template is a picklable, read-only mapping, and changing any part raises FrozenError. It checks the fields that
    it works on, and leaves the rest to the server. `container` may also name an init container.

    The labels of a workload's pods stay in `as_template`, and are left out of a Pod or a Job, which would otherwise
    get the workload's traffic or be adopted by it. To keep one, state it with `with_labels`.
    """

    __slots__ = ("_json", "_view", "_workload_labels")
    _workload_labels: Obj
    _json: bytes
    _view: Mapping[str, Any] | None
    _advice = ADVICE
    update = pop = popitem = clear = setdefault = __ior__ = Immutable._refuse

    def __init__(self, source: Any) -> None:
        if hasattr(self, "_json"):
            self._refuse()
        if isinstance(source, PodTemplate):
            pod, labels = source.clone(), source._workload_labels
        else:
            pod, labels = convert.read_pod(source)
        self._set(_json=orjson.dumps(pod), _view=None, _workload_labels=labels)

    def clone(self) -> dict[str, Any]:
        """A plain dict in which nothing is shared: a Pod if the source was one, or else a pod template."""
        pod: Obj = orjson.loads(self._json)
        return pod

    def with_image(self, image: str, *, container: str | None = None) -> Self:
        """Set the image of a container."""
        check_text("image", image)
        return self._in(container, lambda found: found.update(image=image))

    def with_command(
        self,
        command: Sequence[str] | None = None,
        *,
        args: Sequence[str] | None = None,
        container: str | None = None,
    ) -> Self:
        """Set the command and `args`, each a list of words. None keeps what is there, and [] removes it.

        Kubernetes expands $(NAME) in both. Write $$ for a plain $.
        """
        pod = self.clone()
        found = mutations.container_in(pod, container)
        for field, words in (("command", command), ("args", args)):
            if words is not None:
                mutations.set_words(found, field, words)
        return self._of(pod)

    def with_env(self, variables: Mapping[str, Any], *, container: str | None = None) -> Self:
        """Each value is text, a `valueFrom` such as {"secretKeyRef": ...}, or None to remove the variable.

        A variable moves behind those that it uses as $(NAME). Its own name stands for its old value.
        """
        return self._in(container, lambda found: env.set_env(found, variables))

    def with_resources(
        self,
        *,
        requests: Mapping[str, Any] | None = None,
        limits: Mapping[str, Any] | None = None,
        container: str | None = None,
    ) -> Self:
        """Set requests and limits, such as {"cpu": "100m"}. Other resources stay, and None removes one."""
        pod = self.clone()
        for field, amounts in (("requests", requests), ("limits", limits)):
            mutations.set_quantities(mutations.container_in(pod, container), field, amounts or {})
        return self._of(pod)

    def with_labels(self, labels: Mapping[str, str | None]) -> Self:
        """Add or replace the pod's labels. A value of None removes the label."""
        labels = mutations.as_map("labels", labels)
        derived = self._with_texts("labels", labels)
        derived._set(_workload_labels={k: v for k, v in self._workload_labels.items() if k not in labels})
        return derived

    def with_annotations(self, annotations: Mapping[str, str | None]) -> Self:
        """Add or replace the pod's annotations. A value of None removes the annotation."""
        return self._with_texts("annotations", annotations)

    def with_volume(self, name: str, source: Any) -> Self:
        """Add a volume, with a `source` such as {"emptyDir": {}}. A volume of the same name is replaced whole."""
        check_text("name", name)
        pod = self.clone()
        mutations.put(pod["spec"], "volumes", mutations.as_map("source", source) | {"name": name})
        return self._of(pod)

    def with_mount(
        self,
        volume: str,
        path: str,
        *,
        read_only: bool = False,
        sub_path: str = "",
        container: str | None = None,
    ) -> Self:
        """Mount one of the template's volumes at `path`. A mount at the same path is replaced."""
        pod = self.clone()
        mutations.mount(pod, container, volume, path, read_only, sub_path)
        return self._of(pod)

    def with_sidecar(self, container: Any, *, native: bool = True) -> Self:
        """Add a sidecar, by default as an init container that keeps running, which still lets the pod complete.

        With `native=False` it is a plain container, and the pod runs for as long as it does.
        """
        pod, added = self.clone(), mutations.as_map("container", container)
        if native:
            added["restartPolicy"] = "Always"
        mutations.add_container(pod, "initContainers" if native else "containers", added)
        return self._of(pod)

    def with_init_container(self, container: Any, *, first: bool = False) -> Self:
        """Add an init container, after the others or `first`. One of the same name is replaced where it stands."""
        pod = self.clone()
        mutations.add_container(pod, "initContainers", mutations.as_map("container", container), first=first)
        return self._of(pod)

    def with_scheduling(
        self,
        *,
        node_selector: Mapping[str, str | None] | None = None,
        tolerations: Sequence[Any] = (),
        affinity: Any = None,
        topology_spread: Sequence[Any] = (),
        priority_class: str | None = None,
        node_name: str | None = None,
    ) -> Self:
        """Adds to what is there. Each part of `affinity`, such as nodeAffinity, replaces that part."""
        pod = self.clone()
        spec = pod["spec"]
        mutations.set_texts(spec, "nodeSelector", node_selector or {})
        mutations.add_new(spec, "tolerations", mutations.as_maps("tolerations", tolerations))
        mutations.update(spec, "affinity", mutations.as_map("affinity", affinity or {}))
        mutations.set_spread(spec, mutations.as_maps("topology_spread", topology_spread))
        for field, name in (("priorityClassName", priority_class), ("nodeName", node_name)):
            if name is not None:
                check_text(field, name or "-")  # "" removes it
                mutations.store(spec, field, name)
        return self._of(pod)

    def with_deadline(self, seconds: float | None) -> Self:
        """Sets activeDeadlineSeconds, which only a Pod or a Job may have. None removes it."""
        pod = self.clone()
        limit = None if seconds is None else mutations.whole_seconds("seconds", seconds)
        mutations.store(pod["spec"], "activeDeadlineSeconds", limit)
        return self._of(pod)

    def with_overlay(self, overlay: Any, *, allow: Iterable[str] | None = None) -> Self:
        """Merge a partial pod template as `kubectl patch` would. None changes nothing.

        `allow` lists the only paths that it may change, such as "spec.containers[*].resources". Without it, the
        overlay may not change the service account, nor add what Pod Security's baseline forbids. Its author can
        still run any image, with the privileges that the template has and any Secret of the namespace.
        """
        if overlay is None:
            return self
        return self._of(mutations.overlaid(self.clone(), mutations.as_map("overlay", overlay), allow))

    def with_checksum(
        self, *objects: Any, key: str | bytes | None = None, namespace: str | None = None
    ) -> Self:
        """Annotate the pod so that it rolls when the content of these ConfigMaps and Secrets changes.

        A Secret needs a `key` of at least 16 random bytes that readers of the pod cannot get, and a namespace:
        its own or `namespace`. A new key rolls the pods. Pass a `generated_secret` as read from the cluster.

        Only the key's length is checked. Metadata, the order of keys and `data` versus `stringData` make no
        difference. A salt would not stop a reader from testing guesses, and a slow hash would only delay it.
        """
        return self.with_annotations(mutations.checksums(objects, key, namespace))

    def as_template(self) -> dict[str, Any]:
        """A dict for a workload's `spec.template`, with only the labels, the annotations and the spec."""
        return convert.template_of(self.clone())

    def as_pod(self, name: str | None = None, *, namespace: str | None = None) -> dict[str, Any]:
        """A Pod, as a dict. A `name` that is no DNS label of up to 63 characters is cut to one, with a stable hash."""
        return convert.pod_of(self._standalone(), name, namespace)

    def as_job(
        self, name: str | None = None, *, namespace: str | None = None, spec: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """A Job, as a dict. `spec` has further fields of the Job's spec, such as {"backoffLimit": 0}.

        restartPolicy Always becomes Never. The name is cut as by `as_pod`, or to 52 characters for an indexed Job.
        """
        return convert.job_of(self._standalone(), name, namespace, mutations.as_map("spec", spec or {}))

    def as_model(
        self, model: type[_Model], name: str | None = None, *, namespace: str | None = None
    ) -> _Model:
        """`model` is the official client's V1Pod, V1Job, V1PodTemplateSpec or V1PodSpec.

        Use it inside another official model: it also spells quantities as text. A field that the installed client
        lacks is an error.
        """
        shapes: dict[str, Callable[[], Obj]] = {
            "V1Pod": lambda: self.as_pod(name, namespace=namespace),
            "V1Job": lambda: self.as_job(name, namespace=namespace),
            "V1PodTemplateSpec": self.as_template,
            "V1PodSpec": lambda: self.clone()["spec"],
        }
        if not (isinstance(model, type) and model.__name__ in shapes and hasattr(model, "openapi_types")):
            raise InputError(f"model: must be one of the official client's classes {', '.join(shapes)}")
        return cast(_Model, convert.model_of(shapes[model.__name__](), model))

    def _of(self, pod: Obj) -> Self:
        pod = to_plain(pod)
        convert.check_shape(pod)
        derived = object.__new__(type(self))
        derived._set(_json=orjson.dumps(pod), _view=None, _workload_labels=self._workload_labels)
        return derived

    def _standalone(self) -> Obj:
        """A clone without the workload's labels. A Service may select any of them, not only the selector's."""
        pod = self.clone()
        for key, value in self._workload_labels.items():
            if value is not None and dig(pod, "metadata", "labels", key) == value:
                del pod["metadata"]["labels"][key]
        return pod

    def _in(self, container: str | None, edit: Callable[[Obj], None]) -> Self:
        pod = self.clone()
        edit(mutations.container_in(pod, container))
        return self._of(pod)

    def _with_texts(self, field: str, texts: Mapping[str, str | None]) -> Self:
        pod = self.clone()
        mutations.set_texts(mutations.child(pod, "metadata"), field, texts)
        mutations.store(pod, "metadata", pod["metadata"])
        return self._of(pod)

    @property
    def _parts(self) -> Mapping[str, Any]:
        parts: Mapping[str, Any] = self._view or view(self.clone())
        self._set(_view=parts)
        return parts

    def __getitem__(self, key: str) -> Any:
        return self._parts[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, PodTemplate):
            return canonical(self.clone()) == canonical(other.clone())
        return isinstance(other, dict) and self.clone() == other

    def __hash__(self) -> int:
        return hash(canonical(self.clone()))

    def __reduce__(self) -> tuple[Any, ...]:
        return public_class(type(self)), (self.clone(),), self._workload_labels or None

    def __setstate__(self, workload_labels: Obj) -> None:
        self._set(_workload_labels=workload_labels)

    def __repr__(self) -> str:
        """Names alone: a command or a variable may hold a password."""
        return f"<PodTemplate of {mutations.listed(mutations.containers_of(self.clone()))}>"
