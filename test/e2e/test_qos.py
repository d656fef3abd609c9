"""Rate limits of bdevs, groups and hosts. Only lower bounds of time hold on every machine."""

import os
import time

import pytest

from support import KiB, MiB, RpcError, wait_until
from support.backends import wait_until_gone
from support.crowd import finish_all
from support.raw import Host, Identity, Status, nvme
from support.raw.nvme import Admin, command

NO_RATES = {"rw_ios_per_sec": 0, "rw_mbytes_per_sec": 0, "r_mbytes_per_sec": 0, "w_mbytes_per_sec": 0}
SCOPES = ["bdev", "group", "host"]
DAY_MS = 86_400_000


def limit(target, scope, exports, identity, **rates):
    if scope == "host":
        target.rpc("heddle_qos_set_host", host=identity.nqn, **rates)
        return
    if scope == "group":
        target.rpc("heddle_qos_set_group", name="tenant", **rates)
    for export in exports:
        target.rpc(
            "bdev_set_qos_limit", name=export.bdev, **(rates if scope == "bdev" else {"group": "tenant"})
        )


def pass_barrier(queue):
    """All that the queue has sent before is then with the target."""
    queue.execute(command(0x7E, 1), status=Status.INVALID_OPCODE)


def buffer_bytes(target):
    return sum(reactor["buffer_bytes_in_use"] for reactor in target.rpc("heddle_get_counters")["reactors"])


@pytest.mark.parametrize("scope", SCOPES)
def test_a_limit_is_exact_and_holds_over_all_reactors_and_subsystems(make_target, connect, scope):
    target, identity = make_target(cores=2), Identity()
    exports = [target.export() for _ in range(1 if scope == "bdev" else 2)]
    hosts = [connect(export, identity) for export in exports]
    queues = [host.add_queue() for host in hosts for _ in range(4 // len(hosts))]
    start = time.monotonic()
    limit(target, scope, exports, identity, rw_ios_per_sec=70)
    requests = [queue.submit_read(0) for queue in queues for _ in range(3)]
    requests += [queue.submit_write(0, bytes(size)) for queue in queues for size in (512, 512, 8 * KiB)]
    finish_all(queues)
    assert time.monotonic() - start >= (len(requests) - 1) / 70
    assert {request.status for request in requests} == {0}


@pytest.mark.parametrize("scope", SCOPES)
def test_commands_wait_without_buffers_and_go_when_the_limit_is_lifted(target, connect, scope):
    export, identity = target.export(), Identity()
    io = connect(export, identity).io
    limit(target, scope, [export], identity, rw_ios_per_sec=1)
    io.read(0)
    data = os.urandom(128 * KiB)
    writes = [io.submit_write(256 * n, data[: 4 * KiB] if n % 2 else data) for n in range(60)]
    reads = [io.submit_read(0, 256) for _ in range(60)]
    pass_barrier(io)
    wait_until(lambda: pass_barrier(io) or buffer_bytes(target) == 0, "no buffer to be held")
    assert len(io.outstanding) > 60
    limit(target, scope, [export], identity, rw_ios_per_sec=0)
    finish_all([io])
    assert {request.status for request in writes + reads} == {0}
    assert io.read(256 * 58, 256) == data


@pytest.mark.parametrize("scope", SCOPES)
def test_a_burst_passes_at_once_and_no_more(target, connect, scope):
    export, identity = target.export(), Identity()
    io = connect(export, identity).io
    start = time.monotonic()
    limit(target, scope, [export], identity, rw_ios_per_sec=1, burst_ms=100_000)
    reads = [io.submit_read(0) for _ in range(126)]
    io.wait(reads[99])
    pass_barrier(io)
    assert sum(read.done for read in reads) <= 101 + time.monotonic() - start


def test_a_command_is_charged_once_and_a_burst_may_reach_back_before_the_boot(target, connect):
    export = target.export()
    io = connect(export).io
    target.rpc("bdev_set_qos_limit", name=export.bdev, rw_ios_per_sec=1, burst_ms=DAY_MS)
    io.read(0)
    target.rpc("bdev_set_qos_limit", name=export.bdev, burst_ms=120_000)
    for _ in range(120):
        io.read(0)


def test_a_hosts_limit_spares_other_hosts_and_counts_compares(target, connect):
    export, identity = target.export(), Identity()
    limited, other = connect(export, identity).io, connect(export).io
    start = time.monotonic()
    target.rpc("heddle_qos_set_host", host=identity.nqn, rw_ios_per_sec=1)
    for _ in range(30):
        limited.submit_write(0, bytes(512), opcode=nvme.Io.COMPARE)
        limited.submit_pair(0, bytes(512), bytes(512))
    for _ in range(200):
        other.read(0)
    pass_barrier(limited)
    assert 90 - len(limited.outstanding) <= 2 * (1 + time.monotonic() - start)
    target.rpc("heddle_qos_delete_host", host=identity.nqn)
    finish_all([limited])


@pytest.mark.parametrize(
    ("scope", "rate"), [("host", "r_mbytes_per_sec"), *((scope, "w_mbytes_per_sec") for scope in SCOPES)]
)
def test_a_limit_counts_what_a_copy_moves(target, connect, scope, rate):
    export, identity = target.export(size=8 * MiB), Identity()
    io = connect(export, identity).io
    io.write(0, b"x" * 512)
    start = time.monotonic()
    limit(target, scope, [export], identity, **{rate: 1})
    copies = [io.submit(*nvme.copy(8192, [(0, 1024), (2048, 1024)])) for _ in range(100)]
    io.wait(copies[0])
    for _ in range(200):
        pass_barrier(io)
    assert sum(copy.done for copy in copies) <= 2 + time.monotonic() - start
    limit(target, scope, [export], identity, **{rate: 0})
    finish_all([io])
    assert {copy.status for copy in copies} == {0} and io.read(8192) == b"x" * 512

    limit(target, scope, [export], identity, **{rate: 1})
    copies = [io.submit(*nvme.copy(8192, [(0, 8192)])) for _ in range(30)]
    pass_barrier(io)
    target.rpc("bdev_malloc_delete", name=export.bdev)
    finish_all([io])
    assert {copy.status for copy in copies} <= {Status.SUCCESS, Status.INVALID_NAMESPACE}
    assert scope != "host" or copies[-1].status == Status.INVALID_NAMESPACE


def test_a_limit_on_a_base_holds_for_what_is_stacked_on_it(target, connect):
    base, _ = target.create_bdev()
    part, _ = target.rpc("bdev_split_create", base_bdev=base, split_count=2)
    io = connect(target.export_bdev(part)).io
    start = time.monotonic()
    limit(target, "group", [], None, rw_ios_per_sec=1)
    target.rpc("bdev_set_qos_limit", name=base, group="tenant")
    for _ in range(100):
        io.submit_read(0)
    pass_barrier(io)
    assert 100 - len(io.outstanding) <= 1 + time.monotonic() - start
    target.rpc("bdev_malloc_delete", name=base)
    finish_all([io])


@pytest.mark.parametrize("scope", SCOPES)
def test_waiting_commands_end_with_an_abort_their_queue_or_their_namespace(target, connect, scope):
    export, identity = target.export(), Identity()
    limit(target, scope, [export], identity, rw_ios_per_sec=1)
    with Host(export, identity) as leaving:
        for _ in range(100):
            leaving.io.submit_read(0)
    wait_until_gone(target, leaving)
    host = connect(export, identity)
    reads = [host.io.submit_read(0) for _ in range(120)]
    pass_barrier(host.io)
    host.admin.execute(command(Admin.ABORT, 0, reads[-1].cid << 16 | host.io.qid))
    host.io.wait(reads[-1], Status.ABORT_REQUESTED)
    target.rpc("nvmf_subsystem_remove_ns", nqn=export.nqn, nsid=1)
    host.io.wait(reads[-2], Status.INVALID_NAMESPACE)
    finish_all([host.io])


def test_a_write_that_waits_for_a_limit_does_not_land_after_its_retry(make_target, connect):
    target, identity = make_target(cores=2), Identity()
    export = target.export()
    old = connect(export, identity).io
    target.rpc("bdev_set_qos_limit", name=export.bdev, rw_ios_per_sec=200)
    for _ in range(60):
        old.submit_write(8, b"-" * 512)
    old.submit_write(0, b"o" * 512)
    pass_barrier(old)
    new = connect(export, identity).io
    new.write(0, b"n" * 512)
    finish_all([old])
    assert new.read(0) == b"n" * 512


def test_a_bdev_that_leaves_its_group_is_free_and_the_others_are_not(target, connect):
    exports = [target.export(), target.export()]
    leaving, staying = (connect(export).io for export in exports)
    limit(target, "group", exports, None, rw_ios_per_sec=1)
    for queue in (leaving, staying):
        for _ in range(120):
            queue.submit_read(0)
        pass_barrier(queue)
    target.rpc("bdev_set_qos_limit", name=exports[0].bdev, group="")
    finish_all([leaving])
    pass_barrier(staying)
    assert len(staying.outstanding) > 60


def test_a_bdev_that_leaves_its_group_does_not_refill_the_burst(target, connect):
    exports = [target.export(), target.export()]
    io = connect(exports[1]).io
    start = time.monotonic()
    limit(target, "group", exports, None, rw_ios_per_sec=1, burst_ms=50_000)
    reads = [io.submit_read(0) for _ in range(120)]
    io.wait(reads[49])
    target.rpc("bdev_set_qos_limit", name=exports[0].bdev, group="")
    target.rpc("heddle_get_counters")  # It passes every reactor, after the change has.
    for _ in range(2):
        pass_barrier(io)
    assert sum(read.done for read in reads) <= 51 + time.monotonic() - start


def test_limits_are_saved_and_in_force_after_a_restart(make_target, connect, tmp_path):
    target, identity = make_target("--state-dir", tmp_path / "state"), Identity()
    grouped, plain = target.export(), target.export()
    limit(target, "group", [grouped], None, rw_ios_per_sec=1)
    target.rpc("heddle_qos_set_group", name="tenant", w_mbytes_per_sec=3, burst_ms=5)
    limit(target, "host", [], identity, rw_ios_per_sec=1)
    target.kill()
    target.start()
    one = NO_RATES | {"rw_ios_per_sec": 1}
    assert target.rpc("heddle_qos_get_limits") == {
        "bdevs": [{"name": grouped.bdev, **NO_RATES, "burst_ms": 0, "group": "tenant"}],
        "groups": [{"name": "tenant", **one, "w_mbytes_per_sec": 3, "burst_ms": 5}],
        "hosts": [{"host": identity.nqn, **one, "burst_ms": 0}],
    }
    for queue in (connect(grouped).io, connect(plain, identity).io):
        for _ in range(120):
            queue.submit_read(0)
        pass_barrier(queue)
        pass_barrier(queue)
        assert len(queue.outstanding) > 60


def test_mistakes_are_refused_by_name(target):
    name, _ = target.create_bdev("null")
    with pytest.raises(RpcError, match="no group 'tennant'"):
        target.rpc("bdev_set_qos_limit", name=name, group="tennant")
    with pytest.raises(RpcError, match="no limit is given"):
        target.rpc("heddle_qos_set_host", host=Identity().nqn)
    with pytest.raises(RpcError, match="must not be empty"):
        target.rpc("heddle_qos_set_group", name="", rw_ios_per_sec=1)
    target.rpc("heddle_qos_set_group", name="tenant", rw_ios_per_sec=1)
    target.rpc("bdev_set_qos_limit", name=name, group="tenant")
    with pytest.raises(RpcError, match=f"bdev {name} is in group 'tenant'"):
        target.rpc("heddle_qos_delete_group", name="tenant")
    target.rpc("bdev_null_delete", name=name)
    target.rpc("heddle_qos_delete_group", name="tenant")
    assert target.rpc("heddle_qos_get_limits") == {"bdevs": [], "groups": [], "hosts": []}
