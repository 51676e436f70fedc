"""A real Ray cluster that speaks only to this machine: a head without cores, and two worker nodes."""

import contextlib
import os
import secrets
import signal
import tempfile
from unittest import mock

# Ray reads these on import, and its processes inherit them.
os.environ |= {
    # Otherwise Ray finds its address by connecting a socket to a public name server, and listens everywhere.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}

import ray  # noqa: E402
from ray._private import accelerators, node  # noqa: E402
from ray.cluster_utils import Cluster  # noqa: E402


@contextlib.contextmanager
def as_in_the_background():
    """A script's background jobs ignore SIGINT, and so do all that they start."""
    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


@contextlib.contextmanager
def ray_cluster():
    # Ray looks only for the accelerators that it is not told about; for a TPU it asks Google's metadata server.
    none = {name: 0 for name in accelerators.get_all_accelerator_resource_names() if name != "GPU"}
    options = {"node_ip_address": "127.0.0.1", "num_gpus": 0, "memory": 4 << 30, "object_store_memory": 80 << 20}
    with (
        tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as folder,  # short, as it holds sockets
        mock.patch.dict(os.environ, RAY_TMPDIR=folder),
        # Even without the dashboard and usage statistics, the API server asks three clouds' metadata
        # servers where it is, and reports that statistics are off. No option turns that off.
        mock.patch.object(node.Node, "start_api_server"),
    ):
        cluster = Cluster()
        try:
            config = {"enable_metrics_collection": False, "memory_monitor_refresh_ms": 0}
            head = {"include_dashboard": False, "no_monitor": True, "_system_config": config}
            cluster.add_node(num_cpus=0, resources=dict(none), **options, **head)
            with as_in_the_background():
                for _ in range(2):
                    cluster.add_node(num_cpus=1, resources=dict(none), **options)
            ray.init(address=cluster.address)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()
