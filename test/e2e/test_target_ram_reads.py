"""Answers to reads that wait for a stalled host, while their RAM disk changes or goes."""

import socket

import pytest

from support import KiB, MiB, wait_until
from support.raw import Io, nvme
from support.sockets import LARGE, fill, poll_groups

BLOCKS = LARGE // 512
HALF = 60  # Of the reads. Their data is more than a socket holds.


def submit_together(target, queue, lbas):
    """In one send, so that one loop pass has them. Returns the reads, by LBA, once the disk has done them."""
    done = sum(group["completed_nvme_io"] for group in poll_groups(target)) + len(lbas)
    reads = {lba: queue.prepare(nvme.blocks(Io.READ, lba, BLOCKS), length=LARGE) for lba in lbas}
    queue.send(b"".join(read.capsule for read in reads.values()))
    wait_until(lambda: sum(group["completed_nvme_io"] for group in poll_groups(target)) == done, "the reads")
    return reads


@pytest.fixture
def stalled(target, connect):
    """A host that does not read its answers. Some were ready before its socket was full, and some after."""
    export = target.export("malloc", 16 * MiB)
    host = connect(export)
    queue = host.add_queue()
    pieces = fill(queue, 2 * HALF)
    queue.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * KiB)
    lbas = list(pieces)
    reads = submit_together(target, queue, lbas[:HALF]) | submit_together(target, queue, lbas[HALF:])
    return export, host, queue, {lba: (reads[lba], data) for lba, data in pieces.items()}


def test_a_stalled_host_holds_up_no_deletion_and_still_gets_its_data(target, stalled):
    export, _, queue, reads = stalled
    target.rpc("bdev_malloc_delete", name=export.bdev)
    assert all(queue.wait(read).data == data for read, data in reads.values())


def test_an_answer_that_waits_for_the_host_is_not_torn_by_a_write(stalled):
    _, host, queue, reads = stalled
    writer = host.add_queue()
    for lba in reads:
        writer.write(lba, bytes(LARGE))
    assert all(queue.wait(read).data == data for read, data in reads.values())


def test_a_host_that_leaves_without_its_answers_holds_up_no_deletion(target, stalled):
    export, _, queue, _ = stalled
    queue.reset()
    target.rpc("bdev_malloc_delete", name=export.bdev)
    assert target.rpc("bdev_get_bdevs") == []
