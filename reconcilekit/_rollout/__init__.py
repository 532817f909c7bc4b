"""Paced rollouts: a release reaches a few owners at a time, and stops at the first that it breaks.

`options` has the public Rollout. `plans` says which plans are paced, and what is left of one that is held. `fleet`
decides who may go, as a pure function. `pacer` keeps what that function needs to know of a Controller's owners,
and `note` is the part of that which outlasts a process.
"""
