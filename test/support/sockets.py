"""Targets with socket options, and what their statistics say of those."""

import os
import random
import socket
from collections import Counter

from support.process import wait_until
from support.units import KiB

LARGE = 128 * KiB


def tune(target, **options):
    """Finish the start of a target that waits for RPC, with these sock_impl_set_options."""
    target.rpc("sock_impl_set_options", impl_name="posix", **options)
    target.rpc("framework_start_init")
    return target


def without(*capabilities):
    """A prefix for a command, which then lacks these as an ordinary user does."""
    names = ",".join(f"-{name}" for name in capabilities)
    return ["setpriv", "--bounding-set", names, "--inh-caps", names] if os.geteuid() == 0 else []


def poll_groups(target):
    return target.rpc("nvmf_get_stats")["poll_groups"]


def totals(target, section):
    """A section of the TCP transport's statistics, added up over the reactors."""
    sums = Counter()
    for group in poll_groups(target):
        sums.update(group["transports"][0].get(section, {}))
    return sums


def dial_in_turn(target, host_end, count):
    """Make connections with host_end(), one at a time. Returns how many each reactor then has."""
    for _ in range(count):
        host_end()
    return [group["current_unassociated_qpairs"] for group in poll_groups(target)]


def fill(queue, count, first=0):
    """Write `count` large pieces that all differ, and return them by LBA."""
    pieces = {i * LARGE // 512: random.Random(i).randbytes(LARGE) for i in range(first, first + count)}
    for lba, data in pieces.items():
        queue.write(lba, data)
    return pieces


def stall_reads(target, queue, pieces):
    """Ask for more than the host's socket takes, until the kernel sits on the target's buffers."""
    # What the admin queue has sent may still wait for a delayed ACK, and is counted with the rest.
    wait_until(lambda: totals(target, "zerocopy")["outstanding"] == 0, "the notices of earlier sends")
    queue.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 * KiB)
    done = sum(group["completed_nvme_io"] for group in poll_groups(target)) + len(pieces)
    reads = {lba: queue.submit_read(lba, LARGE // 512) for lba in pieces}
    wait_until(lambda: sum(group["completed_nvme_io"] for group in poll_groups(target)) == done, "the reads")
    wait_until(lambda: totals(target, "zerocopy")["outstanding"], "a send without a copy")
    return reads
