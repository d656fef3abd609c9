"""Reservation commands and their data structures."""

import struct
from dataclasses import dataclass

from support.raw.nvme import Io, Layout, Log, command

REGISTER, UNREGISTER, REPLACE = 0, 1, 2
ACQUIRE, PREEMPT, PREEMPT_AND_ABORT = 0, 1, 2
RELEASE, CLEAR = 0, 1
WRITE_EXCLUSIVE, EXCLUSIVE_ACCESS = 1, 2
WRITE_EXCLUSIVE_REGISTRANTS_ONLY, EXCLUSIVE_ACCESS_REGISTRANTS_ONLY = 3, 4
WRITE_EXCLUSIVE_ALL_REGISTRANTS, EXCLUSIVE_ACCESS_ALL_REGISTRANTS = 5, 6
REGISTRATION_PREEMPTED, RESERVATION_RELEASED, RESERVATION_PREEMPTED = 1, 2, 3
FORGET, PERSIST = 0b10, 0b11

_HEADER = Layout(generation=(0, 4), type=(4, 1), count=(5, 2), persists=(9, 1))
_REGISTRANT = Layout(cntlid=(0, 2), status=(2, 1), key=(8, 8), hostid=(16, "16"))
_NOTIFICATION = Layout(count=(0, 8), type=(8, 1), more=(9, 1), nsid=(12, 4))


def register(action, key=0, new_key=0, ignore_key=False, persistence=0, nsid=1):
    """These three give a command and its data, for Queue.execute()."""
    cdw10 = action | ignore_key << 3 | persistence << 30
    return command(Io.RESERVATION_REGISTER, nsid, cdw10), struct.pack("<QQ", key, new_key)


def acquire(action, key, kind, victim=0, ignore_key=False, nsid=1):
    cdw10 = action | ignore_key << 3 | kind << 8
    return command(Io.RESERVATION_ACQUIRE, nsid, cdw10), struct.pack("<QQ", key, victim)


def release(action, key, kind=0, ignore_key=False, nsid=1):
    return command(Io.RESERVATION_RELEASE, nsid, action | ignore_key << 3 | kind << 8), struct.pack("<Q", key)


@dataclass
class Report:
    generation: int
    type: int
    persists: bool
    keys: dict  # These are by host identifier.
    controllers: dict
    holders: set


def report(queue, nsid=1):
    data = queue.execute(command(Io.RESERVATION_REPORT, nsid, 1023, 1), length=4096).data
    header = _HEADER(data)
    entries = [_REGISTRANT(data[64 * index :]) for index in range(1, header.count + 1)]
    return Report(
        header.generation,
        header.type,
        bool(header.persists),
        {entry.hostid: entry.key for entry in entries},
        {entry.hostid: entry.cntlid for entry in entries},
        {entry.hostid for entry in entries if entry.status & 1},
    )


def notifications(host):
    """Read the notification log until it is empty."""
    found = []
    while (entry := _NOTIFICATION(host.get_log(Log.RESERVATION, 64))).type:
        found.append(entry)
    return found
