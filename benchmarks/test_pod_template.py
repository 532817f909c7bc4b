"""clone() against deepcopy: pytest benchmarks/test_pod_template.py -s"""

import copy
import statistics
import time

import pytest
from kubernetes import client

import reconcilekit as rk
from tests.pods.samples import web_template

TEMPLATE = rk.PodTemplate(rk.PodTemplate(web_template()).as_pod("web"))
POD, MODEL = TEMPLATE.clone(), TEMPLATE.as_model(client.V1Pod)
COPIERS = {
    "clone": TEMPLATE.clone,
    "deepcopy of the dict": lambda: copy.deepcopy(POD),
    "deepcopy of a V1Pod": lambda: copy.deepcopy(MODEL),
}


@pytest.mark.parametrize("name", COPIERS)
def test_copying_a_pod(benchmark, name):
    benchmark.group = "copying a pod"
    assert rk.PodTemplate(benchmark(COPIERS[name])) == TEMPLATE


def cpu_seconds(copier, calls=100):
    began = time.thread_time()
    for _ in range(calls):
        copier()
    return (time.thread_time() - began) / calls


def test_clone_is_3_times_as_fast_as_deepcopy_of_the_dict_and_6_times_that_of_a_model(benchmark):
    rounds = []  # interleaved, so that a busy machine slows all alike
    benchmark.pedantic(lambda: rounds.append([cpu_seconds(copier) for copier in COPIERS.values()]), rounds=21)
    clone, plain, model = map(statistics.median, zip(*rounds, strict=True))
    benchmark.extra_info.update(dict_ratio=plain / clone, model_ratio=model / clone)
    print(f"\nclone {clone * 1e6:.1f} µs; dict {plain * 1e6:.0f} µs; V1Pod {model * 1e6:.0f} µs")
    print(f"{plain / clone:.1f} and {model / clone:.1f} times as fast")
    assert plain / clone >= 3
    assert model / clone >= 6
