"""The cache with 10,000 objects, and the watch under faults, in real time."""

import gc
import json
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil

import reconcilekit as rk
from reconcilekit.testing import ControlPlane, FaultyProxy
from tests.generated import application
from tests.support import Other, config_map, eventually

SETS, NAMESPACES = 1000, 100


def members(number):
    return [*application(number), config_map(f"extra-{number}"), config_map(f"more-{number}")]


def test_ten_thousand_objects(race, compare):
    with ControlPlane() as plane:
        other = Other(plane)
        namespaces = [other.new_namespace() for _ in range(NAMESPACES)]
        other.close()

        def reconcile(reconciler, number):
            home = namespaces[number % NAMESPACES]
            return reconciler.reconcile(
                members(number + SETS * (reconciler.manager == "small")), name=f"set-{number}", namespace=home
            )

        for manager, sets in (("large", SETS), ("small", 10)):
            with (
                rk.Reconciler(plane.credentials, manager=manager, cache=False) as writer,
                ThreadPoolExecutor(2) as threads,
            ):
                list(threads.map(reconcile, [writer] * sets, range(sets)))

        def usage():
            return threading.active_count(), len(psutil.Process().net_connections())

        with rk.Reconciler(plane.credentials, manager="large") as large:
            gc.collect()
            tracemalloc.start()
            eventually(
                lambda: (
                    not reconcile(large, 0).changed and all(s.is_current() for s in large._engine.cache.all())
                ),
                300,
            )
            after_one_set, audit = usage(), plane.audit("admin")
            assert not any(reconcile(large, number).changed for number in range(SETS))
            gc.collect()
            memory = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
            after_all = usage()
            assert [request for request in audit.requests if request.verb != "watch"] == []

            with rk.Reconciler(plane.credentials, manager="small") as small:
                desired = {large: members(0), small: members(SETS)}
                where = {"name": "set-0", "namespace": namespaces[0]}
                ways = {
                    (size, verb): lambda r=reconciler, verb=verb: getattr(r, verb)(desired[r], **where)
                    for size, reconciler in (("large", large), ("small", small))
                    for verb in ("reconcile", "plan")
                }
                ways = {" ".join(name): way for name, way in ways.items()}
                assert not ways["small reconcile"]().changed
                seconds = race(ways, rounds=41, repeats=dict.fromkeys(ways, 50), clock=time.thread_time)

    for index, unit in enumerate(("threads", "sockets")):
        compare(
            "1,000 sets in 100 namespaces",
            "1 set",
            after_all[index],
            after_one_set[index],
            at_most=1,
            unit=unit,
        )
    compare("Memory for each of 10,000 objects", "4 KiB", memory / (10 * SETS), 4096, at_most=1, unit="B")
    for verb in ("reconcile", "plan"):
        compare(
            f"One set's {verb}, 10,000 objects cached",
            "100 cached",
            seconds[f"large {verb}"],
            seconds[f"small {verb}"],
            at_most=1.2,
        )


FOLLOW = """
import json, logging, sys
import reconcilekit as rk
logging.disable()
kubeconfig, namespace = json.loads(sys.argv[1])
watch = rk.Watch(rk.Credentials.from_kubeconfig(kubeconfig), "v1", "ConfigMap", namespace=namespace)
print("started", flush=True)
while True:
    try:
        for event in watch:
            print(event.object["metadata"]["name"], flush=True)
    except rk.ApiError:
        pass
"""


class Follower:
    """A process that does nothing but watch, so that its CPU time is the watch's."""

    def __init__(self, stack, kubeconfig, namespace):
        command = [sys.executable, "-c", FOLLOW, json.dumps([kubeconfig, namespace])]
        self.process = stack.enter_context(psutil.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(self.process.kill)
        self.process.stdout.readline()
        self.seen, self._start = set(), self._cpu()
        threading.Thread(
            target=lambda: self.seen.update(map(str.strip, self.process.stdout)), daemon=True
        ).start()

    def _cpu(self):
        return sum(self.process.cpu_times()[:2])

    @property
    def cpu_seconds(self):
        return self._cpu() - self._start


def test_a_minute_under_each_fault(compare):
    faults = ["close", "one_event", "cut_line", "stall", 403, 410, 429, 500]
    with ExitStack() as stack:
        plane, restarted = (stack.enter_context(ControlPlane()) for _ in range(2))
        proxies = {fault: stack.enter_context(FaultyProxy(plane)) for fault in faults}
        others = [Other(plane), Other(restarted)]
        for fault, proxy in proxies.items():
            proxy.watch_fault = fault
        # Through a proxy too, because an attempt on a server that is down reaches no audit log.
        proxies["restart"] = stack.enter_context(FaultyProxy(restarted))
        followers, attempts, cpu = {}, {}, {}

        def measure(fault):
            attempts[fault] = sum("/configmaps" in request.uri for request in proxies[fault].requests)
            cpu[fault] = followers[fault].cpu_seconds

        def one_minute():
            timers = []
            for fault, proxy in proxies.items():
                followers[fault] = Follower(stack, proxy.kubeconfig, "default")
                timers.append(threading.Timer(60, measure, [fault]))
                timers[-1].start()
            for number in range(20):
                if number == 5:
                    others[1].close()
                    restarted.restart_api_server()
                for other in others:
                    other.create(config_map(f"c{number}"))
                time.sleep(2.5)
            for timer in timers:
                timer.join()

        one_minute()
        for proxy in proxies.values():
            proxy.watch_fault = None
        eventually(
            lambda: all(each.seen == {f"c{number}" for number in range(20)} for each in followers.values()),
            180,
        )

    print(attempts, cpu)
    compare(
        "A faulty watch's first minute, worst of 9 faults",
        "10 attempts",
        max(attempts.values()),
        10,
        at_most=1,
        unit="attempts",
    )
    compare("The same, in CPU time", "1% of a core", max(cpu.values()), 0.6, at_most=1)
