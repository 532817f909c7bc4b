"""Running an operator: status, Events, a work queue, and the loop around a Reconciler."""
