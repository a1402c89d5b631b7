"""Attaches and detaches with os-brick: a line of JSON in, a line out."""

import json
import sys

from os_brick import privileged
from os_brick.initiator.connectors.iscsi import ISCSIConnector
from oslo_concurrency import lockutils

# As root it needs no helper process, which is its fastest case.
privileged.default.set_client_mode(False)
lockutils.set_defaults("/run/lock/os-brick")
connector = ISCSIConnector(None, use_multipath=True)
devices = {}

print("ready", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    name, portals = request["Name"], request["Portals"]
    properties = {
        "target_portals": portals,
        "target_iqns": [request["Target"]] * len(portals),
        "target_luns": [request["LUN"]] * len(portals),
    }
    if request["Attach"]:
        devices[name] = connector.connect_volume(properties)
    else:
        connector.disconnect_volume(properties, devices[name])
    print(devices[name]["path"], flush=True)
