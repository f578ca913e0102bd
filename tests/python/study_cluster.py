"""A Ray cluster for the fixture `ray_cluster`, whose environment keeps it on the loopback.

It prints its address, and then obeys one JSON list on each line of its input. The answer to each
is "at" and the address of all its nodes, among Ray's own messages.
"""

import json
import os
import sys
import time
from unittest import mock

import ray
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray.autoscaler.v2.sdk import get_cluster_status

STORE_BYTES = 2**27

assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
address = ray.init(
    "local",
    num_cpus=int(sys.argv[1]),
    num_gpus=0,
    include_dashboard=False,
    object_store_memory=STORE_BYTES,
    log_to_driver=False,
).address_info["gcs_address"]
print(address, flush=True)
nodes = {}


def add(name, gpus, environment):
    parameters = RayParams(
        gcs_address=address,
        num_cpus=1,
        num_gpus=gpus,
        object_store_memory=STORE_BYTES,
        include_log_monitor=False,
        node_manager_port=0,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=None,
    )
    with mock.patch.dict(os.environ, environment):
        nodes[name] = Node(parameters, head=False)


def kill(name):
    nodes.pop(name).kill_all_processes(check_alive=False, allow_graceful=False)


def await_demand(bundle, count):
    """As an autoscaler sees it."""
    for _ in range(600):
        demands = get_cluster_status(address).resource_demands.ray_task_actor_demand
        found = [each for demand in demands for each in demand.bundles_by_count]
        if sum(each.count for each in found if each.bundle == bundle) == count:
            return
        time.sleep(0.1)
    raise TimeoutError(demands)


for line in sys.stdin:
    order, *arguments = json.loads(line)
    {"add": add, "kill": kill, "await demand": await_demand}[order](*arguments)
    print("at", *{node["NodeManagerAddress"] for node in ray.nodes()}, flush=True)
