"""An NVMe/TCP host that shares no code with Heddle, can send anything, and checks all that it receives.

`pdu` is the connection and its framing, `queue` runs commands on it, `host` makes a controller of queues, and
`nvme` holds the commands, status codes and data structures.
"""

from support.raw.host import Host, Identity
from support.raw.load import Load
from support.raw.nvme import Admin, Feature, Io, Log, Property, Status, command
from support.raw.pdu import Closed, Connection, Fes, Terminated
from support.raw.queue import Queue

__all__ = [
    "Admin",
    "Closed",
    "Connection",
    "Feature",
    "Fes",
    "Host",
    "Identity",
    "Io",
    "Load",
    "Log",
    "Property",
    "Queue",
    "Status",
    "Terminated",
    "command",
]
