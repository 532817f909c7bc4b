"""Copying a pod with clone(), beside deepcopy."""

import copy
import time

from kubernetes import client

import reconcilekit as rk
from tests.pods.samples import web_template

HEADING = "Pods and clients"
TEMPLATE = rk.PodTemplate(rk.PodTemplate(web_template()).as_pod("web"))
POD, MODEL = TEMPLATE.clone(), TEMPLATE.as_model(client.V1Pod)
COPIERS = {
    "clone": TEMPLATE.clone,
    "deepcopy of the dict": lambda: copy.deepcopy(POD),
    "deepcopy of a V1Pod": lambda: copy.deepcopy(MODEL),
}


def test_copying_a_pod(race, compare):
    assert all(rk.PodTemplate(copier()) == TEMPLATE for copier in COPIERS.values())
    seconds = race(COPIERS, rounds=21, repeats=dict.fromkeys(COPIERS, 100), clock=time.thread_time)
    for peer in ("deepcopy of the dict", "deepcopy of a V1Pod"):
        compare("Copy a pod with `PodTemplate.clone`", peer, seconds["clone"], seconds[peer])
