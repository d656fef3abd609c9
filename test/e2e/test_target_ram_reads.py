"""Reads that are sent from a RAM disk's own memory, while that changes or goes."""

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
    # The pool has to grow first, because a read that waits for its buffer is always copied.
    for read in submit_together(target, queue, lbas).values():
        queue.wait(read)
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


@pytest.mark.parametrize(
    ("cores", "data_digest", "is_copied"),
    [(1, False, False), (1, True, True), (2, False, True)],
    ids=["plain", "digest", "two reactors"],
)
def test_data_is_copied_first_where_a_write_could_spoil_it(
    make_target, connect, cores, data_digest, is_copied
):
    """A write right behind the read shows when the data was taken. The specification allows either."""
    io = connect(make_target(cores=cores).export("malloc"), data_digest=data_digest).io
    old, new = b"o" * 4 * KiB, b"n" * 4 * KiB
    io.write(0, old)
    assert io.read(0, 8) == old
    read = io.prepare(nvme.blocks(Io.READ, 0, 8), length=4 * KiB)
    write = io.prepare(nvme.blocks(Io.WRITE, 0, 8), new)
    io.send(read.capsule + write.capsule)
    assert io.wait(read).data == (old if is_copied else new)
    io.wait(write)
