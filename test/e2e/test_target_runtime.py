"""Reactors, sleeping, signals, and changes while I/O runs."""

import contextlib
import os
import signal
import time
from collections import Counter
from pathlib import Path

import pytest

from support import MiB, free_port, wait_until
from support.backends import export_slow
from support.raw import Host, Load, Status
from support.target import core_list


def wakeups(target):
    """How often the target's threads have been given a processor."""
    tasks = Path(f"/proc/{target.pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[2]) for task in tasks)


@pytest.mark.parametrize("form", ["mask", "list"])
def test_each_reactor_is_pinned_to_its_core(make_target, form):
    cores = core_list(2)
    mask = hex(sum(1 << core for core in cores)) if form == "mask" else f"[{cores[0]},{cores[1]}]"
    reactors = make_target("-m", mask, cores=None).rpc("framework_get_reactors")["reactors"]
    assert [os.sched_getaffinity(reactor["tid"]) for reactor in reactors] == [{core} for core in cores]


def test_new_queues_spread_over_the_reactors(make_target, connect):
    target = make_target(cores=2)
    export = target.export()
    hosts = [connect(export) for _ in range(4)]
    for host in hosts:
        host.io.read(0)  # One each: taking turns blindly would give every I/O queue to one reactor.
    for _ in range(4):
        host = connect(export)
        host.io.read(0)
    groups = target.rpc("nvmf_get_stats")["poll_groups"]
    assert [group["current_io_qpairs"] for group in groups] == [4, 4]
    assert all(group["completed_nvme_io"] >= 4 for group in groups)
    queues = target.rpc("nvmf_subsystem_get_qpairs", nqn=export.nqn)
    assert sorted(Counter(queue["thread"] for queue in queues if queue["qid"]).values()) == [4, 4]


@pytest.mark.parametrize("kind", ["null", "malloc", "aio"])
def test_an_idle_target_sleeps_without_a_tick_and_wakes_for_io(make_target, connect, kind):
    target = make_target("--interrupt-mode", cores=2)
    io = connect(target.export(kind)).io

    def slept():
        before = wakeups(target), target.process.cpu_seconds()
        time.sleep(0.2)
        return (wakeups(target), target.process.cpu_seconds()) == before

    for _ in range(2):
        io.write(0, bytes(8192))
        wait_until(slept, "the target to sleep")


def test_no_wakeup_is_lost_around_the_moment_of_falling_asleep(make_target, connect):
    host = connect(make_target(cores=2).export("aio"))
    queues = [host.add_queue(), host.add_queue()]
    for step in range(600):
        end = time.perf_counter() + step % 200 * 5e-6
        while time.perf_counter() < end:
            pass
        queues[step % 2].read(0) if step % 3 else host.identify(0x01)
    assert host.smart().reads == 400


def test_poll_mode_always_never_sleeps(make_target):
    target = make_target("--poll-mode", "always")
    (reactor,) = target.rpc("framework_get_reactors")["reactors"]
    stat = Path(f"/proc/{target.pid}/task/{reactor['tid']}/stat")
    goal = target.process.cpu_seconds() + 0.2
    wait_until(lambda: target.process.cpu_seconds() > goal, "the reactor to spin")
    assert stat.read_text().rpartition(")")[2].split()[0] == "R"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=lambda n: n.name)
def test_a_signal_under_load_loses_nothing_that_was_acknowledged(make_target, connect, number):
    target = make_target(cores=2)
    export = target.export("aio")
    host = connect(export)
    with contextlib.ExitStack() as stack:
        loads = [stack.enter_context(Load(host.add_queue(), lba=256 * n, may_close=True)) for n in range(4)]
        host.request_event()
        host.dial()
        target.kill() if number == signal.SIGKILL else target.stop(number)
    for load in loads:
        load.check_file(export.path)


def test_sigterm_does_not_wait_for_hosts_that_stall(target, connect):
    host = connect(export_slow(target, write=0.2))
    host.add_queue().submit_write(0, bytes(512))
    host.add_queue().submit_write(0, bytes(8192), hold=True)
    unread = host.add_queue()
    for _ in range(127):
        unread.submit_read(0, 256)
    assert unread.readable(60)
    target.stop()
    assert not target.socket.exists()


def test_subsystems_namespaces_listeners_and_hosts_come_and_go_under_load(make_target, connect):
    target = make_target(cores=2)
    export = target.export("aio")
    host = connect(export)
    probe = host.add_queue()
    with Load(host.add_queue()) as first, Load(host.add_queue(), lba=256) as second:
        for step in range(15):
            bdev, _ = target.create_bdev(("malloc", "aio")[step % 2], MiB)
            nsid = target.add_namespace(export.nqn, bdev)
            way = target.listen(export.nqn, port=free_port())
            neighbour = target.export(size=MiB, port=export.port)
            target.rpc("nvmf_subsystem_add_host", nqn=export.nqn, host=f"nqn.2016-06.io.spdk:host{step}")
            with (
                Host(way) as visitor,
                Host(neighbour) as other,
                Load(visitor.io, lba=512, may_close=True),
                Load(other.io, may_close=True),
            ):
                writes = [probe.submit_write(0, bytes(16384), nsid) for _ in range(16)]
                target.rpc("nvmf_subsystem_remove_listener", nqn=way.nqn, listen_address=way.listen_address)
                target.rpc("nvmf_delete_subsystem", nqn=neighbour.nqn)
                for write in writes:
                    probe.wait(write)
                visitor.admin.expect_close()
                other.admin.expect_close()
            target.rpc("nvmf_subsystem_remove_ns", nqn=export.nqn, nsid=nsid)
            probe.read(0, nsid=nsid, status=Status.INVALID_NAMESPACE)
            first.advance()
            second.advance()


@pytest.mark.parametrize("method", ["nvmf_subsystem_remove_ns", "bdev_malloc_delete"])
def test_a_namespace_can_go_while_a_write_to_it_waits_for_its_data(target, connect, method):
    export = target.export()
    host = connect(export)
    write = host.io.submit_write(0, b"\xee" * 8192, hold=True)
    host.io.wait_r2t(write)
    params = {"name": export.bdev} if "bdev" in method else {"nqn": export.nqn, "nsid": 1}
    target.rpc(method, **params)
    wait_until(lambda: host.active_namespaces() == [], "the namespace to go")
    assert target.add_namespace(export.nqn, target.create_bdev()[0]) == 1
    host.io.release(write)
    host.io.wait(write, Status.INVALID_NAMESPACE)
    assert host.io.read(0, 16) == bytes(8192), "the write has landed on the namespace's successor"
