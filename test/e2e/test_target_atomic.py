"""Compare, fused Compare and Write, and Copy."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import KiB, MiB, wait_until
from support.backends import export_slow, put_in_backend, set_write_latency, statistics
from support.raw import Admin, Io, Status, command, nvme
from support.raw import reservations as r
from support.raw.nvme import FUSED_FIRST, FUSED_SECOND

OLD, NEW, OTHER = (bytes([value]) * 512 for value in (0, 0xAA, 0xBB))
SWAPPED = (Status.SUCCESS, Status.SUCCESS)
MISMATCH = (Status.COMPARE_FAILURE, Status.FAILED_FUSED)
KINDS = ["malloc", "aio"]


def outcome(queue, requests):
    return tuple(queue.wait(request, status=None).status for request in requests)


@pytest.mark.parametrize("kind", KINDS)
def test_compare_notices_any_one_bit(target, connect, kind):
    io = connect(target.export(kind)).io
    for size in (512, 8 * KiB, 128 * KiB):
        data = os.urandom(size)
        io.write(1, data)
        io.write(1, data, opcode=Io.COMPARE)
        for at in (0, size // 2, size - 1):
            changed = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
            io.write(1, changed, opcode=Io.COMPARE, status=Status.COMPARE_FAILURE)
        assert io.read(1, size // 512) == data


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("block_size", [512, 4096])
def test_a_fused_pair_writes_only_if_the_block_matches(target, connect, kind, block_size):
    host = connect(target.export(kind, block_size=block_size))
    assert host.controller.fuses & 1 and host.controller.oncs & 1
    old, new, other = (block * (block_size // 512) for block in (OLD, NEW, OTHER))
    assert outcome(host.io, host.io.submit_pair(5, old, new)) == SWAPPED
    assert outcome(host.io, host.io.submit_pair(5, old, other)) == MISMATCH
    assert host.io.read(4, 3) == old + new + old


@pytest.mark.parametrize(
    "hold", [(True, False), (False, True), (True, True)], ids=["compare", "write", "both"]
)
def test_a_pair_that_is_overtaken_while_it_waits_for_data_stays_a_pair(target, connect, hold):
    io = connect(target.export()).io
    slow = io.submit_pair(0, OTHER, NEW, hold)
    overtaken = io.submit_pair(1, OLD, NEW, hold)
    assert outcome(io, io.submit_pair(2, OLD, OTHER)) == SWAPPED
    io.write(0, OTHER + OTHER)
    assert not any(request.done for request in slow + overtaken)
    for request in reversed(slow + overtaken):
        if request.hold:
            io.release(request)
    assert (outcome(io, slow), outcome(io, overtaken)) == (SWAPPED, MISMATCH)
    assert io.read(0, 3) == NEW + OTHER + OTHER


def test_half_a_pair_is_refused(target, connect):
    io = connect(target.export()).io
    io.write(0, NEW, fuse=FUSED_SECOND, status=Status.MISSING_FUSED)
    lonely = io.submit_write(0, OLD, opcode=Io.COMPARE, fuse=FUSED_FIRST)
    assert io.read(0) == OLD
    io.wait(lonely, Status.MISSING_FUSED)
    lonely = io.submit_write(1, OLD, opcode=Io.COMPARE, fuse=FUSED_FIRST)
    assert outcome(io, (lonely, *io.submit_pair(1, OLD, NEW))) == (Status.MISSING_FUSED, *SWAPPED)
    assert io.read(0, 2) == OLD + NEW
    io.submit_write(0, OLD, opcode=Io.COMPARE, fuse=FUSED_FIRST)  # Still unpaired when the queue ends.


def test_a_pair_that_does_not_fit_together_writes_nothing(target, connect):
    export = target.export()
    target.add_namespace(export.nqn, target.create_bdev()[0])
    host = connect(export)
    end = export.size // 512
    for first, second in (
        ({"lba": 0, "data": OLD}, {"lba": 1, "data": NEW}),
        ({"lba": 0, "data": OLD}, {"lba": 0, "data": NEW * 2}),
        ({"lba": 0, "data": OLD, "nsid": 2}, {"lba": 0, "data": NEW}),
        ({"lba": 0, "data": OLD, "opcode": Io.WRITE}, {"lba": 0, "data": NEW}),
        ({"lba": 0, "data": OLD}, {"lba": 0, "data": OLD, "opcode": Io.COMPARE}),
        ({"lba": end, "data": OLD}, {"lba": end, "data": NEW}),
    ):
        compare = host.io.submit_write(**{"opcode": Io.COMPARE} | first, fuse=FUSED_FIRST)
        write = host.io.submit_write(**second, fuse=FUSED_SECOND)
        assert Status.SUCCESS not in outcome(host.io, (compare, write))
        assert host.io.read(0, 2) == OLD * 2


def test_a_pair_is_a_write_to_a_reservation(target, connect):
    export = target.export()
    holder, other = connect(export).io, connect(export).io
    holder.execute(*r.register(r.REGISTER, new_key=1))
    holder.execute(*r.acquire(r.ACQUIRE, 1, r.WRITE_EXCLUSIVE))
    assert Status.RESERVATION_CONFLICT in outcome(other, other.submit_pair(0, OLD, NEW))
    assert other.read(0) == OLD


def test_a_wrong_digest_on_either_half_writes_nothing(target, connect):
    io = connect(target.export(), data_digest=True).io
    for bad in (0, 1):
        pair = [
            io.prepare(nvme.blocks(Io.COMPARE, 0, 1, fuse=FUSED_FIRST), OLD),
            io.prepare(nvme.blocks(Io.WRITE, 0, 1, fuse=FUSED_SECOND), NEW),
        ]
        for index, request in enumerate(pair):
            io.send(request.capsule[:-1] + bytes([request.capsule[-1] ^ (index == bad)]))
        statuses = outcome(io, pair)
        assert statuses[bad] == Status.TRANSIENT_TRANSPORT_ERROR and Status.SUCCESS not in statuses
        assert io.read(0) == OLD


# Each overwrites block 8, which holds OTHER, and gives what it leaves there. Block 100 holds a copy's source.
RIVALS = {
    "write": lambda queue: (queue.submit_write(0, b"\xcc" * 8 * KiB, in_capsule=True), b"\xcc" * 512),
    "zeroes": lambda queue: (queue.submit(nvme.blocks(Io.WRITE_ZEROES, 0, 16)), bytes(512)),
    "copy": lambda queue: (queue.submit(*nvme.copy(8, [(100, 1)])), b"\xdd" * 512),
}


@pytest.mark.parametrize("rival", RIVALS)
@pytest.mark.parametrize("backend", ["slow", "aio"])
def test_no_other_writer_slips_between_the_compare_and_the_write(make_target, connect, backend, rival):
    """Whichever comes first, the rival's data must stay: after the rival, the pair's compare fails."""
    target = make_target(cores=2)
    target.create_transport(in_capsule_data_size=8 * KiB)
    export = export_slow(target, read=0.02, write=0.01) if backend == "slow" else target.export("aio")
    host = connect(export)
    first, second = host.add_queue(), host.add_queue()
    first.write(100, b"\xdd" * 512)
    for step in range(8 if backend == "slow" else 200):
        first.write(8, OTHER)
        pair = first.submit_pair(8, OTHER, NEW) if step % 2 else None
        request, expected = RIVALS[rival](second)
        assert outcome(first, pair or first.submit_pair(8, OTHER, NEW)) in (SWAPPED, MISMATCH)
        second.wait(request)
        assert first.read(8) == expected


@pytest.mark.parametrize("end", ["abort", "disconnect"])
def test_a_write_that_waits_behind_a_pair_can_be_ended_and_never_lands(target, connect, end):
    export = export_slow(target, write=1000)
    holder, waiter = connect(export), connect(export)
    compared = statistics(target, export)["bytes_read"] + 512
    pair = holder.io.submit_pair(0, OLD, NEW)
    wait_until(lambda: statistics(target, export)["bytes_read"] == compared, "the pair to hold its lock")
    write = put_in_backend(waiter.io)
    if end == "abort":
        assert waiter.admin.execute(command(Admin.ABORT, 0, write.cid << 16 | 1)).result & 1 == 0
        waiter.io.wait(write, Status.ABORT_REQUESTED)
    else:
        waiter.admin.reset()
        waiter.io.expect_end()
    set_write_latency(target, export, 0)
    assert outcome(holder.io, pair) == SWAPPED
    assert holder.io.read(0) == NEW


@pytest.mark.parametrize("kind", KINDS)
def test_four_hosts_on_two_reactors_lose_no_increment(make_target, connect, kind):
    export = make_target(cores=2).export(kind)
    queues = [connect(export).io for _ in range(4)]

    def count(queue):
        done = 0
        while done < 200:
            neighbour = queue.submit_write(1, bytes(64 * KiB))
            seen = queue.read(0)
            new = (int.from_bytes(seen, "little") + 1).to_bytes(512, "little")
            result = outcome(queue, queue.submit_pair(0, seen, new))
            assert result in (SWAPPED, MISMATCH)
            done += result == SWAPPED
            queue.wait(neighbour)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, queues))
    assert int.from_bytes(queues[0].read(0), "little") == 800


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("block_size", [512, 4096])
def test_copy_joins_its_ranges_at_the_destination(target, connect, kind, block_size):
    host = connect(target.export(kind, block_size=block_size))
    limits, step = host.namespace(), 128 * KiB // block_size
    assert host.controller.oncs >> 8 & 1 and host.controller.ocfs & 1 and limits.msrc >= 3
    source = os.urandom(MiB)
    for at in range(0, MiB, 128 * KiB):
        host.io.write(at // block_size, source[at : at + 128 * KiB])
    ranges = [(100, 3), (0, 1), (7, min(3 * step + 1, limits.mssrl, limits.mcl - 6)), (100, 2)]
    expected = b"".join(source[lba * block_size : (lba + count) * block_size] for lba, count in ranges)
    destination = 8 * step
    host.io.execute(*nvme.copy(destination + 1, ranges))
    copied = b"".join(host.io.read(destination + index * step, step) for index in range(4))
    assert copied == (bytes(block_size) + expected).ljust(512 * KiB, b"\0")


def test_a_copy_beyond_a_limit_or_the_namespace_writes_nothing(target, connect):
    host = connect(target.export(size=256 * MiB))
    limits = host.namespace()
    host.io.write(0, NEW)
    far, end = limits.nsze // 2, limits.nsze
    refused = [
        (nvme.copy(far, [(0, 1), (end - 1, 2)]), Status.LBA_OUT_OF_RANGE),
        (nvme.copy(far, [(0, 1), (2**64 - 1, 2)]), Status.LBA_OUT_OF_RANGE),
        (nvme.copy(end - 1, [(0, 1), (0, 1)]), Status.LBA_OUT_OF_RANGE),
        (nvme.copy(2**64 - 1, [(0, 2)]), Status.LBA_OUT_OF_RANGE),
        (nvme.copy(far, [(0, 1)], descriptor_format=0xF), Status.INVALID_FIELD),
        ((nvme.copy(far, [(0, 1)] * 2)[0], nvme.copy_ranges([(0, 1)])), Status.DATA_SGL_LENGTH_INVALID),
        (nvme.copy(far, [(0, limits.mssrl + 1)]), Status.SIZE_LIMIT_EXCEEDED),
    ]
    if limits.msrc < 255:
        refused.append((nvme.copy(far, [(0, 1)] * (limits.msrc + 2)), Status.SIZE_LIMIT_EXCEEDED))
    if limits.mcl < limits.mssrl * (limits.msrc + 1):
        ranges = [(0, limits.mssrl)] * (limits.mcl // limits.mssrl + 1)
        refused.append((nvme.copy(far, ranges), Status.SIZE_LIMIT_EXCEEDED))
    for request, status in refused:
        host.io.execute(*request, status=status)
        assert host.io.read(far) == host.io.read(end - 1) == OLD


def test_a_masked_command_is_neither_advertised_nor_run(target, connect):
    target.create_transport(masked_oncs=["nvmcmps", "nvmcpys", "reservs"], masked_fuses=["fcws"])
    host = connect(target.export())
    assert (host.controller.oncs & 0b1_0010_0001, host.controller.fuses) == (0, 0)
    effects = nvme.dwords(host.get_log(nvme.Log.EFFECTS, 4096))[256:]
    for entry, data in (
        (nvme.blocks(Io.COMPARE, 0, 1), OLD),
        nvme.copy(1, [(0, 1)]),
        r.register(r.REGISTER, 0, 1),
    ):
        host.io.execute(entry, data, status=Status.INVALID_OPCODE)
        assert not effects[entry[0]] & 1
