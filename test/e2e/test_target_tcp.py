"""The TCP transport with a well-behaved host. The raw host itself checks the framing of every PDU."""

import os
import random
import re
import time
from pathlib import Path

import pytest

from support import KiB, MiB, wait_until
from support.raw import Connection, Host, Identity, Io, Load, Queue, Status, nvme, pdu

DIGESTS = [
    pytest.param({}, id="no digest"),
    pytest.param({"header_digest": True}, id="header digest"),
    pytest.param({"data_digest": True}, id="data digest"),
    pytest.param({"header_digest": True, "data_digest": True}, id="both digests"),
]
BOTH = {"header_digest": True, "data_digest": True}


@pytest.mark.parametrize("digests", DIGESTS)
def test_data_of_every_size_comes_back_under_the_digests_asked_for(target, connect, digests):
    export = target.export()
    io = connect(export, **digests).io
    for size in (512, 4 * KiB, 4 * KiB + 512, 8 * KiB, 100 * KiB, 128 * KiB):
        data = os.urandom(size)
        io.write(3, data)
        assert io.read(3, size // 512) == data
    assert connect(export, discovery=True, **digests).discovery_header().numrec >= 1


@pytest.mark.parametrize("digests", DIGESTS)
def test_data_is_aligned_as_the_host_asks(target, connect, digests):
    export = target.export()
    data = os.urandom(8 * KiB)
    connect(export).io.write(0, data)
    for hpda in (1, 2, 3, 5, 6, 7, 15, 30, 31):
        assert connect(export, hpda=hpda, **digests).io.read(0, 16) == data


def test_a_write_that_fits_the_capsule_needs_no_r2t_and_any_write_may_use_one(target, connect):
    host = connect(target.export())
    assert host.controller.ioccsz == (64 + 16 * KiB) // 16
    for size, in_capsule in ((16 * KiB, True), (16 * KiB + 512, False), (512, False)):
        data = os.urandom(size)
        write = host.io.write(0, data, in_capsule=in_capsule)
        assert len(write.r2ts) == (0 if in_capsule else 1)
        assert host.io.read(0, size // 512) == data


def test_the_largest_transfer_stays_within_maxh2cdata_for_each_r2t(target, connect):
    target.create_transport(max_io_size=MiB)
    host = connect(target.export(), **BOTH)
    assert 4096 << host.controller.mdts == MiB
    data = os.urandom(MiB)
    host.io.write(1, data)
    assert host.io.read(1, MiB // 512) == data


@pytest.mark.parametrize("piece", [4, 1000, 4096])
def test_an_r2t_may_be_answered_in_many_pdus(target, connect, piece):
    io = connect(target.export(), **BOTH).io
    data = os.urandom(16 * KiB)
    write = io.submit_write(0, data, hold=True)
    io.release(write, piece)
    io.wait(write)
    assert io.read(0, 32) == data


def test_r2ts_may_be_answered_in_any_order_while_other_commands_pass(target, connect):
    io = connect(target.export()).io
    writes = [io.submit_write(32 * index, os.urandom(16 * KiB), hold=True) for index in range(8)]
    tags = {io.wait_r2t(write)[0] for write in writes}
    assert len(tags) == len(writes)
    assert io.read(0) == bytes(512)
    for write in reversed(writes):
        io.release(write)
        io.wait(write)
    assert io.read(0, 256) == b"".join(write.outgoing for write in writes)


@pytest.mark.parametrize("c2h_success", [True, False])
@pytest.mark.parametrize("flow_control", [True, False])
def test_read_data_completes_only_with_c2h_success_and_without_flow_control(
    target, connect, c2h_success, flow_control
):
    target.create_transport(c2h_success=c2h_success)
    io = connect(target.export(), attributes=0 if flow_control else 1 << 2).io
    read = io.wait(io.submit_read(0, 8))
    assert (read.sqhd is None) == (c2h_success and not flow_control)
    io.write(0, bytes(512))  # A stray response to the read would arrive first, and fail this.


def test_the_head_pointer_counts_every_command_and_wraps(target, connect):
    io = connect(target.export()).add_queue(sqsize=7)
    for _ in range(20):
        io.read(0)
        assert io.write(0, bytes(512)).sqhd == io.submitted % 8


def test_without_flow_control_the_head_pointer_is_all_ones(target, connect):
    assert connect(target.export(), attributes=1 << 2).io.write(0, bytes(512)).sqhd == 0xFFFF


def test_all_bits_of_the_command_id_are_echoed(target, connect):
    io = connect(target.export()).io
    for cid in (0, 1, 0x0FFF, 0x1000, 0x8000, 0xF001, 0xFFFE):
        io.write(0, bytes(8 * KiB), cid=cid)
        assert io.wait(io.submit_read(0, cid=cid)).cid == cid


def test_connect_data_may_come_by_r2t(target, cleanup):
    export, identity = target.export(), Identity()
    admin = cleanup.enter_context(Queue(export))
    connected = admin.connect(identity, in_capsule=False)
    assert connected.r2ts
    admin.execute(nvme.property_set(0x14, 0x460001))
    io = cleanup.enter_context(Queue(export))
    assert io.connect(identity, 1, connected.result, in_capsule=False).r2ts
    assert io.read(0) == bytes(512)


def test_the_admin_queue_takes_8_kib_in_a_capsule_whatever_ioccsz_says(target, connect):
    target.create_transport(in_capsule_data_size=0)
    host = connect(target.export())
    assert host.controller.ioccsz == 4
    host.admin.execute(nvme.command(0xC1), bytes(8 * KiB), status=Status.INVALID_OPCODE)
    assert host.io.write(0, bytes(512)).r2ts  # Yet the I/O queue's Connect carried its data.


@pytest.mark.parametrize("digests", [{}, BOTH], ids=["no digest", "both digests"])
def test_a_pdu_may_be_cut_at_any_byte(target, connect, digests):
    io = connect(target.export(), **digests).io
    for cut in (*range(1, 90), *range(575, 592)):
        data = os.urandom(512)
        write = io.prepare(nvme.blocks(Io.WRITE, 0, 1), data)
        io.send(write.capsule[:cut])
        time.sleep(0.001)  # Makes it likely that the target reads the parts apart.
        io.send(write.capsule[cut:])
        io.wait(write)
        assert io.read(0) == data


@pytest.mark.parametrize("kind", ["malloc", "aio"])
def test_a_full_queue_of_mixed_commands_keeps_its_data_apart(target, connect, kind):
    host = connect(target.export(kind), **BOTH)
    depth = host.get_property(0) & 0xFFFF
    io = host.add_queue(sqsize=depth)
    generator = random.Random(1)
    for _ in range(2):
        contents = [generator.randbytes(512 * generator.choice((1, 8, 9, 64, 256))) for _ in range(depth)]
        writes = [
            io.prepare(nvme.blocks(Io.WRITE, 256 * n, len(d) // 512), d) for n, d in enumerate(contents)
        ]
        io.send(b"".join(write.capsule for write in writes))
        for write in writes:
            io.wait(write)
        reads = [io.submit_read(256 * slot, len(data) // 512) for slot, data in enumerate(contents)]
        assert [io.wait(read).data for read in reads] == contents


def test_a_host_that_stops_reading_holds_up_nobody_and_loses_nothing(target, connect):
    export = target.export()
    data = os.urandom(128 * KiB)
    stalled = connect(export).io
    stalled.write(1024, data)
    reads = [stalled.submit_read(1024, 256) for _ in range(127)]
    with Load(connect(export).io) as load:
        load.advance()
    assert all(stalled.wait(read).data == data for read in reads)


def test_a_host_that_withholds_its_data_holds_up_nobody(target, connect):
    export = target.export()
    host = connect(export)
    for _ in range(4):
        queue = host.add_queue()
        writes = [queue.submit_write(1024, bytes(128 * KiB), hold=True) for _ in range(127)]
        queue.wait_r2t(writes[0])
    with Load(connect(export).io) as load:
        load.advance()


def test_a_storm_of_connections_may_wait_before_any_connect(target, connect, cleanup):
    export = target.export()
    host = connect(export)
    waiting = [cleanup.enter_context(Connection(export)) for _ in range(400)]
    queues = [host.dial() for _ in range(64)]
    for connection in waiting:
        connection.initialize()
    for queue in queues:
        assert host.add_queue(queue=queue).read(0) == bytes(512)


def test_connections_that_end_at_any_point_leave_nothing_behind(target):
    export = target.export("aio")
    with Host(export) as host:
        host.io.write(0, bytes(128 * KiB))
        descriptors = target.process.open_descriptors() - 2
    for step in range(40):
        with Host(export) as host:
            for index in range(8):
                host.io.submit_read(0, 256)
                host.io.submit_write(0, bytes(64 * KiB), hold=index % 2)
            host.io.send(host.io.prepare(nvme.blocks(Io.WRITE, 0, 8), bytes(4096)).capsule[: step * 7])
            if step % 3 == 0:
                host.io.reset()
            elif step % 3 == 1:
                host.admin.reset()
            else:
                host.io.stop_sending()
        with Connection(export) as connection:
            connection.send(pdu.ic_req()[: step * 3])
    wait_until(lambda: target.process.open_descriptors() <= descriptors, "the sockets to be closed")
    wait_until(lambda: not target.rpc("nvmf_subsystem_get_controllers", nqn=export.nqn), "no controllers")


def ring_submissions(target):
    """Of all the target's rings together."""
    texts = (path.read_text() for path in Path(f"/proc/{target.pid}/fdinfo").iterdir())
    return sum(int(count) for text in texts for count in re.findall(r"^SqTail:\s*(\d+)", text, re.MULTILINE))


@pytest.mark.parametrize("size", [512, 128 * KiB])
def test_answers_to_many_shallow_connections_share_a_ring_and_reach_the_right_host(
    make_target, connect, size
):
    target = make_target(cores=1)
    export = target.export()
    hosts = [connect(export, **BOTH).io for _ in range(20)]
    blocks = size // 512
    for number, host in enumerate(hosts):
        host.write(number * blocks, bytes([number + 1]) * size)
    with target.process.frozen():
        reads = [host.submit_read(number * blocks, blocks) for number, host in enumerate(hosts)]
    for number, (host, read) in enumerate(zip(hosts, reads, strict=True)):
        host.wait(read)
        assert read.data == bytes([number + 1]) * size
    if "anon_inode:[io_uring]" not in [os.readlink(fd) for fd in Path(f"/proc/{target.pid}/fd").iterdir()]:
        pytest.skip("io_uring is forbidden, or not built")
    assert ring_submissions(target) > 0
