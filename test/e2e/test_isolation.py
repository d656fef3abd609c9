"""No disk or host stalls another, and what is stuck says so. See also test_hung_storage.py."""

import os
import re

import pytest

from support import KiB, MiB, Process, wait_until
from support.backends import export_slow, latencies
from support.crowd import finish_all
from support.metrics import Metrics
from support.neighbours import DEPTH, DISK_SIZE, Neighbour, export_many, flood
from support.observe import findings
from support.perf import perf_command
from support.raw import Host, Identity, Io, Status, command, nvme

POOLS = (16 + 64) * MiB
HOUR = 3600


def counters(target, kind):
    return target.rpc("heddle_get_counters")[kind]


def in_flight(entry):
    """By reason, where there are any."""
    return {key[10:]: count for key, count in entry.items() if key.startswith("in_flight_") and count}


def wait_until_received(target, count):
    wait_until(lambda: sum(in_flight(counters(target, "reactors")[0]).values()) >= count, "the commands")


def held_bytes(target):
    return counters(target, "reactors")[0]["buffer_bytes_in_use"]


def check_served(target, export, identity=None):
    """A new host, whose commands wait for nobody else's."""
    with Host(export, identity) as host:
        for size in (4 * KiB, 16 * KiB, 128 * KiB):
            data = os.urandom(size)
            host.io.write(0, data)
            host.io.execute(command(Io.FLUSH, 1))
            assert host.io.read(0, size // 512) == data
    target.rpc("nvmf_subsystem_add_host", nqn=export.nqn, host=Identity().nqn)


def create_hung(target):
    base, _ = target.create_bdev("null", DISK_SIZE)
    return target.rpc("bdev_delay_create", base_bdev_name=base, name=f"hung_{base}", **latencies(HOUR, HOUR))


def export_hung(target, count):
    return export_many(target, [create_hung(target) for _ in range(count)])


@pytest.mark.parametrize(
    ("disks", "hosts", "share"), [(1, 1, 1 / 4), (64, 1, 5 / 8), (1, 64, 5 / 8), (64, 64, 1)]
)
def test_hung_disks_hold_their_share_and_one_command_each(target, cleanup, disks, hosts, share):
    healthy, hung = target.export(), export_hung(target, disks)
    neighbour = cleanup.enter_context(Neighbour(hung, 64, hosts, disks, is_mixed=True))
    neighbour.start()
    wait_until_received(target, 64 * DEPTH * 3 // 4)
    check_served(target, healthy)
    check_served(target, healthy, neighbour.identities[0])
    assert held_bytes(target) <= share * POOLS + (disks + hosts) * (128 + 4) * KiB


@pytest.mark.full
def test_a_healthy_disk_gets_its_whole_share_when_hung_ones_hold_the_pool(target, cleanup, connect):
    healthy, hung = export_slow(target, read=0.5), export_hung(target, 64)
    cleanup.enter_context(Neighbour(hung, 64, 64, 64)).start()
    wait_until(
        lambda: sum(each["hung"] for each in counters(target, "bdevs")) == 64, "the disks to be noticed"
    )
    stuck, io = held_bytes(target), connect(healthy).io
    assert 64 * MiB <= stuck <= 64 * MiB + 64 * 128 * KiB
    for _ in range(DEPTH):
        io.submit_read(0, 256)
    wait_until(lambda: in_flight(counters(target, "namespaces")[0]).get("backend", 0) > 64, "its share")
    finish_all([io])
    wait_until(lambda: held_bytes(target) == stuck, "its buffers to return")


def test_retries_over_new_connections_take_no_more(target, cleanup):
    healthy, hung = target.export(), export_hung(target, 1)
    neighbour = cleanup.enter_context(Neighbour(hung, 4, is_mixed=True))
    for _ in range(12):
        neighbour.start()
        check_served(target, healthy)
    assert 0 < held_bytes(target) <= POOLS / 4


def test_a_hung_disk_leaves_its_hosts_queue_a_whole_share_for_another(target, connect):
    host = connect(export_many(target, [create_hung(target), create_hung(target), target.create_bdev()[0]]))
    for _ in range(3):
        flood(host.add_queue())
    wait_until(
        lambda: in_flight(counters(target, "namespaces")[0]) == {"backend": 128, "buffers": 3 * DEPTH - 128}
    )
    assert host.io.read(0, 256, nsid=3) == bytes(128 * KiB)
    flood(host.add_queue(), nsid=2)
    wait_until(lambda: in_flight(counters(target, "namespaces")[1]) == {"backend": DEPTH})


@pytest.mark.parametrize("kind", ["limited", "slow", "never reading"])
def test_32_queues_that_take_their_time_stall_neither_their_disk_nor_another(target, cleanup, kind):
    healthy, shared = target.export(), target.export(size=DISK_SIZE)
    neighbour = cleanup.enter_context(Neighbour(shared, 32, rate=4 * MiB if kind == "slow" else 0))
    if kind == "limited":
        target.rpc("heddle_qos_set_host", host=neighbour.identities[0].nqn, rw_ios_per_sec=1)
    neighbour.start()
    reason = "rate_limit" if kind == "limited" else "peer"
    wait_until(lambda: in_flight(counters(target, "hosts")[0]).get(reason, 0) >= 100, "commands to wait")
    for export in (healthy, shared):
        neighbour.step()
        check_served(target, export)
    assert held_bytes(target) <= (128 * KiB if kind == "limited" else 16 * MiB)
    assert "has not sent or read" not in target.log


def test_a_disk_can_be_deleted_while_a_peer_leaves_its_data_unread(target, connect):
    export = target.export(size=DISK_SIZE)
    host = connect(export)
    queues = [host.add_queue() for _ in range(3)]
    for queue in queues:
        flood(queue)
    wait_until(lambda: in_flight(counters(target, "hosts")[0]).get("peer") == 128, "the share to be taken")
    last = list(queues[-1].outstanding.values())[-1]
    target.rpc("bdev_malloc_delete", name=export.bdev)
    assert held_bytes(target) > 0
    finish_all(queues)
    assert last.status == Status.INVALID_NAMESPACE
    wait_until(lambda: held_bytes(target) == 0, "every buffer to return")


def test_a_host_with_one_command_overtakes_what_a_greedy_one_sent_before(target, connect):
    """Its write changes the blocks that all of those read, so their data shows how many came first."""
    export = target.export()
    greedy, modest = connect(export), connect(export).io
    queues = [greedy.add_queue() for _ in range(4)]
    for queue in queues:  # The pool grows.
        flood(queue)
    finish_all(queues)
    modest.read(0)
    with target.process.frozen():
        reads = [queue.submit_read(0, 256) for queue in queues for _ in range(DEPTH)]
        write = modest.submit_write(0, b"x" * 512)
    modest.wait(write)
    finish_all(queues)
    assert sum(read.data[0] == 0 for read in reads) <= 8


@pytest.mark.parametrize("kind", ["copy", "write zeroes", "deallocate"])
def test_a_host_with_one_command_overtakes_commands_without_data(target, connect, kind):
    """Each of those clears one block, and the read shows how many came first."""
    export = target.export()
    greedy, modest = connect(export), connect(export).io
    queues = [greedy.add_queue() for _ in range(2)]
    modest.write(0, b"x" * 128 * KiB)
    make = {
        "copy": lambda lba: nvme.copy(lba, [(1024, 1)]),
        "write zeroes": lambda lba: [nvme.blocks(Io.WRITE_ZEROES, lba, 1)],
        "deallocate": lambda lba: nvme.deallocate([(lba, 1)]),
    }[kind]
    queues[0].execute(*make(2048))  # The pools have grown now.
    with target.process.frozen():
        for lba in range(2 * DEPTH):
            queues[lba % 2].submit(*make(lba))
        read = modest.submit_read(0, 256)
    modest.wait(read)
    finish_all(queues)
    assert read.data[::512].count(0) <= 32
    assert modest.read(0, 2 * DEPTH) == bytes(2 * DEPTH * 512)


def stack_on(target, base, kind, count):
    if kind == "split":
        return target.rpc("bdev_split_create", base_bdev=base, split_count=count)
    target.rpc("bdev_lvol_create_lvstore", bdev_name=base, lvs_name="pool", cluster_sz=MiB)
    return [
        target.rpc("bdev_lvol_create", lvs_name="pool", lvol_name=f"v{index}", size_in_mib=2)
        for index in range(count)
    ]


@pytest.mark.full
@pytest.mark.parametrize("kind", ["split", "lvol"])
def test_commands_that_wait_for_a_bases_limit_say_so_and_lend_their_buffers(target, connect, kind):
    healthy, (base, _) = export_slow(target, read=0.2), target.create_bdev(size=32 * MiB)
    hosts = [connect(target.export_bdev(each)) for each in stack_on(target, base, kind, 4)]
    for host in hosts:
        host.io.write(0, bytes(128 * KiB))
    target.rpc("bdev_set_qos_limit", name=base, rw_ios_per_sec=1)
    for host in hosts:
        for _ in range(DEPTH):
            host.io.submit_read(0, 256)
    wait_until(lambda: held_bytes(target) >= 47 * MiB, "all but the pool's reserve to be taken")
    for each in counters(target, "namespaces")[1:]:
        assert "backend" not in in_flight(each)
    assert any("rate_limit" in in_flight(each) for each in counters(target, "namespaces"))
    io = connect(healthy).io

    def has_its_share():
        for _ in range(DEPTH - 1 - len(io.outstanding)):
            io.submit_read(0, 256)
        io.execute(command(0x7E, 1), status=Status.INVALID_OPCODE)
        return in_flight(counters(target, "namespaces")[0]).get("backend", 0) > 64

    wait_until(has_its_share, "the healthy disk to get its share")
    assert "has hung" not in target.log
    target.rpc("bdev_set_qos_limit", name=base, rw_ios_per_sec=0)
    finish_all([host.io for host in hosts])


@pytest.mark.parametrize(
    "kind",
    [
        "never reading",
        *(pytest.param(each, marks=pytest.mark.full) for each in ("limited", "slow", "greedy")),
    ],
)
def test_a_restart_beside_a_bad_neighbour_serves_the_healthy_disk(make_target, cleanup, tmp_path, kind):
    target = make_target("--state-dir", tmp_path / "state")
    healthy, busy = target.export("aio"), target.export(size=DISK_SIZE)
    if kind == "limited":
        target.rpc("bdev_set_qos_limit", name=busy.bdev, rw_mbytes_per_sec=1)
    if kind == "greedy":
        cleanup.enter_context(Process(*perf_command("-q 508 -P 4 -o 128k -w read -t 60 -E", busy)))
        wait_until(lambda: counters(target, "namespaces")[1]["reads"] > 1000, "the load")
    else:
        neighbour = cleanup.enter_context(Neighbour(busy, 32, rate=4 * MiB if kind == "slow" else 0))
        neighbour.start()
        wait_until_received(target, 16 * DEPTH)
        neighbour.step()
    check_served(target, healthy)
    target.kill()
    target.start()
    check_served(target, healthy)


@pytest.mark.parametrize("pattern", ["read", "write"])
def test_hosts_and_calls_are_served_beside_a_greedy_one(target, pattern):
    healthy, busy = target.export(), target.export()
    with Process(*perf_command(f"-q 508 -P 4 -o 128k -w {pattern} -t 60 -E", busy)):
        wait_until(lambda: counters(target, "namespaces")[1][f"{pattern}s"] > 1000, "the load")
        check_served(target, healthy)


def test_each_reason_for_waiting_is_counted(make_target, connect):
    metrics = Metrics()
    target, identity = make_target(*metrics.flags, cores=2), Identity()
    slow, silent, limited = export_slow(target, read=HOUR), target.export(), target.export()
    target.rpc("bdev_set_qos_limit", name=limited.bdev, r_mbytes_per_sec=1, rw_ios_per_sec=1)
    hosts = [connect(export, identity) for export in (slow, silent, limited)]
    for _ in range(2):
        hosts[0].add_queue().submit_read(0)
    hosts[1].io.wait_r2t(hosts[1].io.submit_write(0, bytes(8 * KiB), hold=True))
    flood(hosts[2].io)
    wait_until(lambda: in_flight(counters(target, "hosts")[0]).get("rate_limit", 0) > DEPTH // 2)
    wait_until(lambda: "buffers" not in in_flight(counters(target, "hosts")[0]), "the pools to grow")
    report = target.rpc("heddle_get_counters")
    (host,) = report["hosts"]
    backend, peer, rate_limit = map(in_flight, report["namespaces"])
    assert (backend, peer) == ({"backend": 2}, {"peer": 1})
    assert in_flight(host) == backend | peer | {"rate_limit": rate_limit["rate_limit"]}
    assert [in_flight(each) for each in report["connections"][:3]] == [{"backend": 1}] * 2 + [peer]
    assert {each["bdev"]: in_flight(each) for each in report["bdevs"] if in_flight(each)} == {
        slow.bdev: backend
    }
    statistics = {each["name"]: each for each in target.rpc("bdev_get_iostat")["bdevs"]}
    assert [set(in_flight(statistics[each.bdev])) for each in (slow, silent, limited)] == [
        {"backend"},
        {"peer"},
        {"rate_limit"},
    ]
    alone = target.rpc("bdev_get_iostat", name=slow.bdev, per_channel=True)
    assert in_flight(alone) == backend and alone["oldest_backend_ns"] > host["oldest_backend_ns"]
    assert host["oldest_backend_ns"] > 0 == host["oldest_buffers_ns"]
    assert f'heddle_host_commands_in_flight{{hostnqn="{identity.nqn}",reason="peer"}} 1\n' in metrics.text()
    target.rpc("bdev_delay_delete", name=slow.bdev)
    wait_until(lambda: "backend" not in in_flight(counters(target, "hosts")[0]), "the count to fall")


@pytest.mark.full
def test_top_and_doctor_name_a_wait_for_buffers(target, connect):
    """A limit holds the writes back until later reads have the share, so the oldest command lacks buffers."""
    export = export_slow(target, read=HOUR)
    target.rpc("bdev_set_qos_limit", name=export.bdev, w_mbytes_per_sec=1)
    host = connect(export)
    for _ in range(DEPTH - 1):
        host.io.submit_write(0, bytes(128 * KiB))
    host.io.execute(command(0x7E, 1), status=Status.INVALID_OPCODE)
    for _ in range(2):
        flood(host.add_queue())

    def is_named():
        host.io.execute(command(0x7E, 1), status=Status.INVALID_OPCODE)  # This sends what R2Ts ask for.
        return any(text.endswith("waits for buffers") for _, text, _ in findings(target)["stuck I/O"])

    wait_until(is_named, "doctor to name the reason")
    stuck = target.ctl("top", "--once", "--interval", "10").stdout.split("\n\n")[0]
    assert re.search(rf"(?m)^{export.nqn}/1 {export.bdev} +\d+ +\d+\.\d  buffers$", stuck)


def test_a_disk_that_hangs_is_named_once_and_so_is_its_recovery(make_target, connect):
    metrics = Metrics()
    target = make_target(*metrics.flags, cores=2)
    export, limited = export_slow(target, read=HOUR), target.export()
    target.rpc("bdev_set_qos_limit", name=limited.bdev, rw_ios_per_sec=1)
    assert {verdict for verdict, _, _ in findings(target)["stuck I/O"]} == {"ok"}
    flood(connect(limited).io)
    host = connect(export)
    queues = [host.add_queue() for _ in range(2)]
    for queue in queues:
        queue.submit_read(0)
    wait_until(lambda: f"bdev '{export.bdev}' has hung" in target.log, "the warning")

    found = [(verdict, text) for verdict, text, _ in findings(target)["stuck I/O"]]
    assert [text.split(":")[0] for verdict, text in found if verdict == "PROBLEM"] == [
        f"bdev {export.bdev} has hung"
    ]
    assert any(limited.nqn in text and text.endswith("waits for a rate limit") for _, text in found)
    stuck = target.ctl("top", "--once", "--interval", "10").stdout.split("\n\n")[0]
    assert re.search(rf"(?m)^{export.nqn}/1 {export.bdev} +2 +\d+\.\d  the backend$", stuck)
    assert re.search(rf"(?m)^{host.identity.nqn} +2 ", stuck)
    assert target.rpc("bdev_get_iostat", name=export.bdev)["bdevs"][0]["hung"]
    assert f'heddle_bdev_hung{{bdev="{export.bdev}"}} 1\n' in metrics.text()

    for kind in ("avg_read", "p99_read"):
        target.rpc("bdev_delay_update_latency", delay_bdev_name=export.bdev, latency_type=kind, latency_us=0)
    finish_all(queues)
    wait_until(lambda: f"bdev '{export.bdev}' has recovered" in target.log, "the notice")
    assert (target.log.count("has hung"), target.log.count("has recovered")) == (1, 1)
    assert f'heddle_bdev_hung{{bdev="{export.bdev}"}} 0\n' in metrics.text()
