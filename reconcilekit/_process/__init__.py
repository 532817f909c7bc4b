"""An operator's process: `run` starts controllers and ends them on a signal.

It lets them work while it holds the `lease`, whose `fence` refuses every write at any other time. `probes` answers
the kubelet and Prometheus.
"""
