"""A block that is read holds one write's data, whatever meets it on whichever thread."""

import tempfile
from pathlib import Path

import pytest

from support import KiB, MiB
from support.raw import Io, nvme

BLOCK = 64 * KiB  # The largest, so that a copy of one takes long enough to be met.
ROUNDS = 150


def is_whole(block):
    return block == block[:1] * len(block)


@pytest.fixture
def in_memory():
    """A file whose reads and writes are copies that the kernel does not keep apart."""
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        file.truncate(4 * MiB)
        yield Path(file.name)


@pytest.mark.parametrize("kind", ["malloc", "aio", "uring"])
def test_reads_that_meet_writes_return_whole_blocks(make_target, connect, in_memory, kind):
    target = make_target(cores=2)
    target.create_transport(in_capsule_data_size=BLOCK)
    options = {"size": 4 * MiB} if kind == "malloc" else {"path": in_memory, "force": True}
    host = connect(target.export_bdev(target.create_bdev(kind, block_size=BLOCK, **options)[0]))
    writer, reader = host.add_queue(), host.add_queue()
    writer.write(1, b"a" * BLOCK)
    writer.write(2, b"b" * BLOCK)
    for _ in range(ROUNDS):
        # Copies carry no data, so the target gets a dense run of them.
        writes = [writer.prepare(*nvme.copy(0, [(1 + step % 2, 1)])) for step in range(32)]
        reads = [reader.prepare(nvme.blocks(Io.READ, 0, 1), length=BLOCK) for _ in range(8)]
        writer.send(b"".join(write.capsule for write in writes))
        reader.send(b"".join(read.capsule for read in reads))
        assert [is_whole(reader.wait(read).data) for read in reads] == [True] * len(reads)
        for write in writes:
            writer.wait(write)


@pytest.mark.parametrize("rival", ["copy", "zeroes"])
def test_a_long_command_tears_no_block_of_a_ram_disk_with_one_reactor(target, connect, rival):
    io = connect(target.export("malloc", 16 * MiB, block_size=BLOCK)).io
    for block in range(64, 128):
        io.write(block, bytes([1 + block // 96]) * BLOCK)
    for step in range(ROUNDS):
        fill = nvme.copy(0, [(64 + step % 2 * 32, 32)])
        if rival == "zeroes":
            io.execute(*fill)
        long = io.prepare(*fill) if rival == "copy" else io.prepare(nvme.blocks(Io.WRITE_ZEROES, 0, 32))
        reads = [io.prepare(nvme.blocks(Io.READ, block, 1), length=BLOCK) for block in range(0, 32, 2)]
        io.send(long.capsule + b"".join(read.capsule for read in reads))
        assert [is_whole(io.wait(read).data) for read in reads] == [True] * len(reads)
        io.wait(long)
