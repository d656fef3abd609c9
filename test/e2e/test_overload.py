"""More than the target has room for: commands, connections, descriptors and memory."""

import contextlib
import json
import os
import random
import resource
import socket
import time

import pytest

from support import SANITIZED, KiB, MiB, RpcClient, free_port, wait_until
from support.backends import export_slow
from support.control import entry, write_config
from support.crowd import (
    connect_crowd,
    descriptors_left,
    finish_all,
    memory_left,
    soft_limit,
    write_at_full_depth,
)
from support.initiator import Op
from support.perf import perf_json
from support.process import DEADLINE
from support.raw import Closed, Host, Load, nvme, pdu

IDLE_QUEUE_BYTES = 256 * KiB


def sizes(short, full):
    return [short, pytest.param(full, marks=pytest.mark.full)]


@pytest.fixture
def make_cramped(make_target, tmp_path):
    """A target whose pools hold one I/O of `max_io_size` and no more."""

    def make(max_io_size):
        pools = entry("iobuf_set_options", small_pool_count=1, large_pool_count=1)
        target = make_target("-c", write_config(tmp_path / "pools.json", pools))
        target.create_transport(max_io_size=max_io_size)
        return target

    return make


def buffer_use(target):
    """The bytes of buffers that are held, and how many reads have ended."""
    (reactor,) = target.rpc("heddle_get_counters")["reactors"]
    (group,) = target.rpc("nvmf_get_stats")["poll_groups"]
    return reactor["buffer_bytes_in_use"], group["completed_nvme_io"]


def wait_until_all_is_returned(target):
    wait_until(lambda: buffer_use(target)[0] == 0, "every buffer to return")


def wait_until_calm(target):
    """It may wake to try again, but one that spins is always running or waiting for a processor."""

    def is_calm():
        before = target.process.cpu_seconds(with_waits=True)
        time.sleep(0.2)
        return target.process.cpu_seconds(with_waits=True) - before < 0.02

    wait_until(is_calm, "the target to stop spinning")


def is_served(port, request):
    """False if the target ends the connection unanswered. Leaving it waiting is a failure."""
    try:
        with socket.create_connection(("127.0.0.1", port), DEADLINE) as connection:
            connection.sendall(request)
            return bool(connection.recv(1))
    except ConnectionError:
        return False


def admits_hosts(export):
    return is_served(export.port, pdu.ic_req())


def serves_metrics(port):
    return is_served(port, b"GET /metrics HTTP/1.0\r\n\r\n")


def test_a_pool_for_one_io_serves_200_connections_past_a_peer_that_never_reads(make_cramped, cleanup):
    target = make_cramped(256 * KiB)
    export = target.export(size=64 * MiB)
    hosts, queues = connect_crowd(cleanup, export, 200)
    deaf = cleanup.enter_context(Host(export)).io
    deaf.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    for _ in range(127):
        deaf.submit_read(0, 512)

    def is_stuck():
        before = buffer_use(target)
        wait_until_calm(target)
        return before == buffer_use(target) and before[0] == 256 * KiB

    wait_until(is_stuck, "the deaf peer to hold the whole pool")
    contents = [random.Random(number).randbytes(256 * KiB) for number in range(len(queues))]
    writes = [queue.submit_write(512 * number, contents[number]) for number, queue in enumerate(queues)]
    with Host(export) as newcomer:
        assert newcomer.io.read(0, 8) == bytes(4096)
        for host in (newcomer, *hosts):
            host.keep_alive()
    finish_all(queues)
    assert all(write.status == 0 for write in writes)
    reads = [queue.submit_read(512 * number, 512) for number, queue in enumerate(queues)]
    finish_all(queues)
    assert [read.data for read in reads] == contents
    deaf.close()
    wait_until_all_is_returned(target)


def test_a_backend_that_holds_the_whole_pool_leaves_all_other_commands_alone(make_cramped, connect):
    target = make_cramped(256 * KiB)
    slow = export_slow(target, read=3600)
    connect(slow).io.submit_read(0, 512)
    wait_until(lambda: buffer_use(target)[0] == 256 * KiB, "the pool to be taken")
    host = connect(target.export())
    assert host.add_queue().read(0, 256) == bytes(128 * KiB)
    host.get_log(nvme.Log.SMART, 128 * KiB)
    assert host.add_queue().read(0, 32) == bytes(16 * KiB)


@pytest.mark.full
def test_a_silent_queue_is_closed_when_another_of_its_host_waits_for_its_buffers(make_cramped, connect):
    target = make_cramped(256 * KiB)
    host = connect(target.export())
    silent, other = host.add_queue(), host.add_queue()
    silent.wait_r2t(silent.submit_write(0, bytes(256 * KiB), hold=True))
    start = time.monotonic()
    other.read(0, 512)
    assert time.monotonic() - start < 29, "that is the limit for a queue that stops nobody"
    assert target.log.count("has not sent or read a command's data") == 1


@pytest.mark.parametrize("kind", sizes("aio", "malloc"))
@pytest.mark.parametrize("pool", sizes("cramped", "default"))
def test_writes_of_4_mib_at_depth_16_all_land(make_cramped, make_target, connect, pool, kind):
    target = make_cramped(4 * MiB) if pool == "cramped" else make_target()
    if pool == "default":
        target.create_transport(max_io_size=4 * MiB)
    io = connect(target.export(kind, 64 * MiB), data_digest=True).io
    noise = random.Random(1).randbytes(4 * MiB + 16)
    writes = [io.submit_write(8192 * number, noise[number:][: 4 * MiB]) for number in range(16)]
    for write in writes:
        io.wait(write)
    reads = [io.submit_read(8192 * number, 8192) for number in range(16)]
    assert all(io.wait(read).data == write.outgoing for read, write in zip(reads, writes, strict=True))
    wait_until_all_is_returned(target)


def test_our_initiator_verifies_4_mib_at_depth_16_through_a_pool_for_one(make_cramped):
    export = make_cramped(4 * MiB).export(size=128 * MiB)
    perf_json("-q 16 -P 4 -o 4m -w randrw -M 50 -d 48 --verify", export)


@pytest.mark.parametrize("count", sizes(300, 2000))
def test_a_crowd_of_connections_is_served_and_leaves_nothing_behind(make_target, count):
    target = make_target("--no-huge", cores=2)  # DPDK keeps a descriptor for each hugepage.
    export = target.export(size=64 * MiB)
    descriptors = target.process.open_descriptors()
    with contextlib.ExitStack() as stack:
        hosts, queues = connect_crowd(stack, export, count)
        assert len(target.rpc("nvmf_subsystem_get_qpairs", nqn=export.nqn)) == count
        # The pools have room for all of these, so the target is patient with this one slow thread.
        writes = [
            queue.submit_write(64 * n, os.urandom(8 * KiB), in_capsule=False)
            for n, queue in enumerate(queues)
        ]
        finish_all(queues)
        reads = [queue.submit_read(64 * n, 16) for n, queue in enumerate(queues)]
        finish_all(queues)
        assert [read.data for read in reads] == [write.outgoing for write in writes]
        for host in hosts:
            host.keep_alive()
    wait_until(lambda: target.process.open_descriptors() == descriptors, "the sockets to be closed")
    wait_until(lambda: not target.rpc("nvmf_subsystem_get_controllers", nqn=export.nqn), "no controllers")


@pytest.mark.parametrize("count", sizes(100, 1000))
def test_an_idle_queue_keeps_at_most_256_kib_also_after_a_burst(make_cramped, make_target, cleanup, count):
    # The pools are shared by all, and would outweigh the few. Without them every write takes its own page.
    target = make_cramped(128 * KiB) if count < 1000 else make_target()
    export = export_slow(target, write=0.5 if count < 1000 else 5)
    start = target.process.resident_bytes()
    _, queues = connect_crowd(cleanup, export, count)

    def per_queue():
        return (target.process.resident_bytes() - start) / count

    assert per_queue() <= IDLE_QUEUE_BYTES
    write_at_full_depth(queues)
    wait_until(lambda: per_queue() <= IDLE_QUEUE_BYTES, "the pages to be given back")


def test_an_idle_queue_of_the_library_keeps_no_receive_buffer(make_target, make_initiator):
    """ASan would keep all that is freed. The limit leaves room for a transparent hugepage."""
    options = "detect_stack_use_after_return=0:quarantine_size_mb=0:thread_local_quarantine_size_kb=0"
    initiator = make_initiator(prefix=["env", f"ASAN_OPTIONS={options}"])
    target = make_target()
    target.create_transport(max_io_qpairs_per_ctrlr=64)
    controller = initiator.connect(target.export("null"))
    queues = [controller.queue() for _ in range(33)]

    def resident_after_deep_reads(some):
        for queue in some:
            for read in [queue.submit(Op.READ, length=16 * KiB) for _ in range(32)]:
                queue.finish(read)
        return initiator.process.resident_bytes("RssAnon")

    first = resident_after_deep_reads(queues[:1])
    assert (resident_after_deep_reads(queues[1:]) - first) / 32 <= IDLE_QUEUE_BYTES / 2


def test_hosts_that_use_up_the_descriptors_are_refused_and_leave_room_to_manage(make_target, tmp_path):
    port = free_port()
    target = make_target("--metrics", f"127.0.0.1:{port}", "--state-dir", tmp_path)
    export = target.export()
    with Host(export) as first, Load(first.io) as load, descriptors_left(target, 100):
        with contextlib.ExitStack() as stack:
            with pytest.raises((Closed, ConnectionError)):
                for _ in range(100):
                    stack.enter_context(Host(export))
            assert not admits_hosts(export) and not serves_metrics(port)
            assert "too many open files" in target.ctl("status").stdout
            target.create_bdev("aio")
            load.advance()
        wait_until(lambda: admits_hosts(export) and serves_metrics(port), "newcomers to be served again")


def test_with_no_descriptor_at_all_every_socket_refuses_and_then_recovers(make_target, connect):
    port = free_port()
    target = make_target("--metrics", f"127.0.0.1:{port}")
    export = target.export()
    io = connect(export).io
    with descriptors_left(target, 0):
        for _ in range(3):
            assert not admits_hosts(export) and not serves_metrics(port)
            assert "too many open files" in target.ctl("log_get_level", status=1).stderr
        assert io.read(0) == bytes(512) and target.rpc("log_get_level") == "NOTICE"
        wait_until_calm(target)
    assert admits_hosts(export) and serves_metrics(port)
    target.ctl("log_get_level")


def test_a_newcomer_that_cannot_even_be_refused_waits_without_spinning(make_target, cleanup):
    port = free_port()
    target = make_target("--metrics", f"127.0.0.1:{port}")
    export = target.export()
    with soft_limit(target.pid, resource.RLIMIT_NOFILE, 3):
        host = cleanup.enter_context(pdu.Connection(export))
        client = cleanup.enter_context(RpcClient(target.socket))
        scraper = cleanup.enter_context(socket.create_connection(("127.0.0.1", port), DEADLINE))
        for name in ("an NVMe/TCP port", "the RPC socket", "--metrics"):
            wait_until(lambda name=name: f"cannot accept on {name}" in target.log, name)
        wait_until_calm(target)
    host.initialize()
    assert client("log_get_level") == "NOTICE"
    scraper.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
    assert scraper.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 200"
    with descriptors_left(target, 0):
        assert not admits_hosts(export)


@pytest.fixture
def frugal(make_target):
    """A target that can be run short of memory: ASan must then not need any of its own."""
    options = "detect_stack_use_after_return=0:allocator_may_return_null=1"
    return make_target("--no-huge", env={"ASAN_OPTIONS": options} if SANITIZED else {})


def test_a_connection_for_which_there_is_no_memory_is_refused(frugal, connect):
    export = frugal.export("null")
    io = connect(export).io
    io.read(0)
    with memory_left(frugal, 256 * KiB):
        assert not admits_hosts(export)
        assert io.read(0) == bytes(512)
        assert "no memory for the connection" in json.dumps(frugal.rpc("heddle_get_incidents"))
        wait_until_calm(frugal)
    assert connect(export).io.read(0) == bytes(512)


def test_while_a_pool_cannot_grow_its_commands_wait_and_newcomers_are_refused(frugal, connect):
    export = frugal.export()
    host = connect(export)
    small, large = host.add_queue(), host.add_queue()
    data = os.urandom(128 * KiB)
    with memory_left(frugal, 1536 * KiB):  # Enough for a connection, but not for a step of the pool.
        write = large.submit_write(0, data)
        wait_until(lambda: "no memory for more I/O buffers" in frugal.log, "the pool to fail")
        wait_until(lambda: not admits_hosts(export), "a refusal")
        assert "no memory for more I/O buffers" in json.dumps(frugal.rpc("heddle_get_incidents"))
        host.admin.execute(nvme.identify(1), length=4096)
        assert small.read(1024) == bytes(512)
        wait_until_calm(frugal)
        assert not large.readable()
    large.wait(write)
    assert connect(export).io.read(0, 256) == data
