"""NVMe over RDMA on Soft-RoCE: each of our ends with Linux's, and with the other."""

import json
import os
import time
from errno import ECONNREFUSED

import pytest

from support import SANITIZED, MiB, run, wait_until
from support.backends import export_slow
from support.guest.kernel import mounted
from support.guest.linux_host import fio_verify
from support.initiator import TRUST_TARGETS, Event, Op, check_data_paths, fails
from support.perf import perf_command, perf_json
from support.rdma import Allocations, counters, export_rdma, queue_count, resources


def test_the_linux_host_discovers_verifies_resets_and_outlives_a_restart(target, linux_host, rdma, tmp_path):
    export = export_rdma(target, rdma, "aio", 32 * MiB, transport={"max_io_size": MiB})
    (record,) = [record for record in linux_host.discover(export) if record["subnqn"] == export.nqn]
    assert (record["trtype"], record["rdma_qptype"], record["rdma_cms"]) == ("rdma", "connected", "rdma-cm")
    controller = linux_host.connect(export)
    device = controller.namespace()
    fio_verify(device, size="8M", bsrange=None, bssplit="512/20:4k/20:4608/15:20k/15:132k/15:1m/15")
    controller.reset()
    run("mkfs.ext4", "-q", "-O", "^has_journal", device, "8M")
    files = {f"file{number}": os.urandom(number * 50_021) for number in range(6)}
    with mounted(device, tmp_path / "mount") as directory:
        for name, data in files.items():
            (directory / name).write_bytes(data)
        os.sync()
        target.restart()
        (directory / "after").write_bytes(files["file5"])
    with mounted(device, tmp_path / "mount") as directory:
        assert {name: (directory / name).read_bytes() for name in files} == files
        assert (directory / "after").read_bytes() == files["file5"]
    assert counters(target)["requests"] > 0


def test_the_initiator_discovers_nvmet_and_its_data_arrives_there(nvmet, make_initiator, rdma):
    initiator = make_initiator(TRUST_TARGETS)
    export = nvmet.export(trtype="RDMA", address=rdma.address, param_inline_data_size=8192)
    (entry,) = [entry for entry in initiator.discover(export) if entry.nqn == export.nqn]
    queue = initiator.connect(entry.transport).queue()
    data = os.urandom(MiB)
    queue.write(8 * MiB, data)
    bounces = queue.counters.bounces
    assert bounces > 0
    initiator.register(0, 32 * MiB)
    commands = queue.counters.commands
    assert queue.read(8 * MiB, MiB) == data
    assert (queue.counters.commands, queue.counters.bounces) == (commands + 1, bounces)
    check_data_paths(queue, largest=MiB // 2)
    queue.execute(Op.FLUSH)
    with export.path.open("rb") as backing:
        backing.seek(8 * MiB)
        assert backing.read(MiB) == data
    nvmet.shut(export)
    initiator.wait_for(Event.DOWN)
    with fails(ECONNREFUSED):
        initiator.connect(export)
    nvmet.open(export)
    assert queue.read(8 * MiB, 4096) == data[:4096]


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"in_capsule_data_size": 8192, "max_srq_depth": 256}, id="srq"),
        pytest.param({"no_srq": True, "max_queue_depth": 8}, id="no_srq", marks=pytest.mark.sanitize),
        pytest.param(
            {"no_wr_batching": True, "in_capsule_data_size": 0}, id="unbatched", marks=pytest.mark.full
        ),
    ],
)
def test_both_our_ends_move_every_kind_of_io(target, initiator, rdma, options):
    export = export_rdma(target, rdma, transport=options)
    initiator.register(0, 32 * MiB)
    # A Keep Alive could be half counted below, or be given up on in a guest that stalls.
    controller = initiator.connect(export, keep_alive_ms=3_600_000, connect_timeout_ms=100_000)
    queue = controller.queue()
    assert len(resources("srq", target.pid)) == (not options.get("no_srq"))
    check_data_paths(queue, largest=MiB // 2)
    old, new = os.urandom(8192), os.urandom(8192)
    before = counters(target)
    queue.write(0, old)
    # For data in the capsule only the response is posted.
    change = counters(target) - before
    in_capsule = options.get("in_capsule_data_size", 4096) >= len(old)
    assert change["total_send_wrs"] - change["requests"] == (0 if in_capsule else 1)
    queue.execute(Op.COMPARE_AND_WRITE, 0, data=new, expected=old)
    assert queue.read(0, len(new)) == new
    load = controller.load(size=4096, depth=32)
    load.advance(200)
    assert load.close().retries == 0
    assert not initiator.events()


def test_a_pool_that_fits_one_largest_io_serves_two_hosts(make_target, rdma):
    target = make_target("--wait-for-rpc")
    target.rpc("iobuf_set_options", small_pool_count=1, large_pool_count=1)
    target.rpc("framework_start_init")
    options = {"max_io_size": MiB, "max_srq_depth": 64}
    exports = [export_rdma(target, rdma, transport=options), export_rdma(target, rdma)]
    report = perf_json("-q 4 -o 1m -w randrw -M 50 -d 12 --verify", *exports)
    assert report["verified_bytes"] > 0
    (group,) = target.rpc("nvmf_get_stats")["poll_groups"]
    assert group["transports"][0]["pending_data_buffer"] > 0


@pytest.mark.sanitize
@pytest.mark.timeout(900)
def test_a_hundred_connections_come_and_go_under_load_and_leave_nothing(target, initiator, rdma):
    export = export_rdma(target, rdma, transport={"max_srq_depth": 64})
    # A load that waits for its disk leaves the guest's processors some time for connecting.
    slow = export_slow(target, read=0.05, write=0.05, trtype="RDMA", address=rdma.address)
    patient = {"connect_timeout_ms": 100_000, "keep_alive_ms": 100_000}
    load = initiator.connect(slow, **patient).load(size=8192, depth=4)
    load.advance(5)

    def holdings():
        kinds = {kind: len(resources(kind, target.pid)) for kind in ("qp", "cq", "srq", "mr", "cm_id")}
        return kinds, target.process.open_descriptors(), initiator.process.open_descriptors()

    before = holdings()
    assert before[0]["qp"] == 2
    assert all(before[0].values())
    for number in range(100):
        controller = initiator.connect(export, **patient)
        if number % 4 == 0:
            queue = controller.queue(depth=4)
            queue.write(0, bytes(4096))
            queue.close()
        controller.call("disconnect")
    wait_until(lambda: queue_count(target) == 2 and holdings() == before, "all of it to be freed")
    load.advance(5)
    assert load.close().retries == 0


def test_an_idle_connected_target_and_initiator_sleep(target, initiator, rdma):
    queue = initiator.connect(export_rdma(target, rdma, transport={"max_srq_depth": 64})).queue()
    queue.write(0, bytes(4096))
    polls, used = counters(target)["polls"], initiator.process.cpu_seconds() + target.process.cpu_seconds()
    start = time.monotonic()
    time.sleep(2)  # The span that is observed. A wait with nothing outstanding would return at once.
    used = initiator.process.cpu_seconds() + target.process.cpu_seconds() - used
    print(f"idle: {counters(target)['polls'] - polls} polls, {used:.3f} s")
    assert counters(target)["polls"] - polls < 1000
    assert used < (time.monotonic() - start) / 10
    assert queue.read(0, 4096) == bytes(4096)


@pytest.mark.skipif(SANITIZED, reason="the sanitizer has its own allocator")
def test_deep_reads_copy_nothing_allocate_nothing_and_share_post_calls(make_target, rdma, tmp_path):
    sides = {name: Allocations(tmp_path / name) for name in ("target", "initiator")}
    target = make_target(env=sides["target"].env)
    export = export_rdma(target, rdma, transport={"max_queue_depth": 256})

    def read(count):
        before = {name: side.count for name, side in sides.items()}
        command = perf_command(f"-q 128 -o 4k -w randread -d {count} --transport-stats --json", export)
        (job,) = json.loads(run(*command, env=sides["initiator"].env).stdout)["jobs"]
        return job["transport"], {name: side.count - before[name] for name, side in sides.items()}

    _, few = read(256)
    before = counters(target)
    host, many = read(6000)
    ours = counters(target) - before
    posts = ours["send_doorbell_updates"] + ours["recv_doorbell_updates"]
    print(
        f"posts per I/O: target {posts / host['ios']:.3f}, initiator {host['posts'] / host['ios']:.3f}",
        few,
        many,
    )
    assert host["ios"] == 6000
    assert host["bounces"] == ours["in_capsule_copies"] == 0
    assert posts <= host["ios"] / 4
    assert host["posts"] <= host["ios"] / 4
    # Connecting allocates, and so does a wake-up of the connection manager; 23 times the reads add nothing.
    for name in sides:
        assert 0 < many[name] < few[name] + 50


def test_deleting_the_device_under_load_leaves_tcp_serving_and_rdma_returns(target, initiator, rdma):
    export = export_rdma(target, rdma, transport={"max_srq_depth": 64})
    over_tcp = initiator.connect(target.export()).load()
    over_rdma = initiator.connect(export, keep_alive_ms=2000).load()
    over_rdma.advance(5)
    rdma.delete()
    initiator.wait_for(Event.DOWN)
    wait_until(lambda: "the device was removed" in target.log, "the log to say why")
    wait_until(lambda: queue_count(target) == 2, "the RDMA queues to end")
    over_tcp.advance(20)
    rdma.ensure()
    initiator.wait_for(Event.UP)
    over_rdma.advance(5)
    over_rdma.close()
    assert over_tcp.close().retries == 0
