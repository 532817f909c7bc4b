"""What is known of one pod or Job so far. It makes no request and reads no clock."""

import math

from reconcilekit._objects.identity import controller_of
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._runs import outcome
from reconcilekit._runs.outcome import Diagnosis


class Progress:
    def __init__(self, live: Obj, patience: float, now: float) -> None:
        self.uid: str = live["metadata"]["uid"]
        self.live = live
        self.ending: Diagnosis | None = None  # the first counts: a finished pod may be deleted afterwards
        self._patience = patience
        self._obstacles: dict[str, tuple[Diagnosis, float]] = {}  # by pod, with when we give up on it
        self._last_failure: Diagnosis | None = None
        self._last_success: Diagnosis | None = None
        self.see(live, now)

    def see(self, obj: Obj, now: float, *, deleted: bool = False) -> None:
        """Take in the object itself, or a pod of this Job. Any other is ignored."""
        is_itself = obj["metadata"]["uid"] == self.uid
        if is_itself and (self.ending or _version(obj) < _version(self.live)):
            return
        if is_itself:
            self.live = obj
            self.ending = (outcome.job_ending if obj["kind"] == "Job" else outcome.pod_ending)(obj)
        if obj["kind"] == "Pod" and (is_itself or dig(controller_of(obj), "uid") == self.uid):
            self._see_pod(obj, now, deleted)

    def see_all_pods(self, pods: list[Obj], now: float) -> None:
        present = {pod["metadata"]["uid"] for pod in pods}
        self._obstacles = {uid: obstacle for uid, obstacle in self._obstacles.items() if uid in present}
        for pod in sorted(pods, key=_version):
            self.see(pod, now)

    def _see_pod(self, pod: Obj, now: float, deleted: bool) -> None:
        uid, obstacle = pod["metadata"]["uid"], None if deleted else outcome.pod_obstacle(pod)
        earlier = self._obstacles.pop(uid, None)
        if obstacle:
            moment = now if obstacle.reason in outcome.HOPELESS else now + self._patience
            if earlier and earlier[0].status == obstacle.status:
                moment = min(moment, earlier[1])
            self._obstacles[uid] = obstacle, moment
        ending = outcome.pod_ending(pod) or outcome.last_exit(pod, "failed")
        if ending.status == "succeeded":
            self._last_success = ending
        elif ending.status == "evicted" or ending.exit_code:
            self._last_failure = ending

    @property
    def gives_up_at(self) -> float:
        return min((moment for _, moment in self._obstacles.values()), default=math.inf)

    def diagnosis(self) -> Diagnosis:
        """How the run ended, or else why it has not. For a Job, the details are its last pod's."""
        if self.ending is None and self._obstacles:
            return min(self._obstacles.values(), key=lambda obstacle: obstacle[1])[0]
        ending = self.ending or Diagnosis("timed_out", "DeadlineExceeded")
        is_job = self.live["kind"] == "Job"
        if is_job and ending.status == "succeeded":
            return self._last_success or ending
        pod = self._last_failure
        if pod and (ending.status == "timed_out" or (is_job and ending.status == "failed")):
            status = pod.status if ending.status == "failed" else ending.status
            return pod._replace(status=status, reason=ending.reason, message=pod.message or ending.message)
        return ending


def _version(obj: Obj) -> int:
    """The versions of a built-in kind are whole numbers that only grow."""
    return int(obj["metadata"]["resourceVersion"])
