"""NVMe over RDMA where real NICs and their surroundings differ from Soft-RoCE."""

import os
import re
from errno import ECONNREFUSED, EOPNOTSUPP

import pytest

from support import BUILD, SANITIZED, MiB, RpcError, run, wait_until
from support.fio import Fio, attach, filename
from support.initiator import Op, fails
from support.perf import perf_command
from support.raw import nvme
from support.raw.nvme import Io, Status
from support.rdma import Peer, RawHost, counters, env_prefix, export_rdma, queue_count, resources, shim

SMALL_SRQ = {"max_srq_depth": 64}
READ = nvme.blocks(Io.READ, 0, 8)
KEYED_INVALIDATE = 0x4F


@pytest.mark.skipif(SANITIZED, reason="the sanitizer's library has to be loaded first")
def test_a_library_that_lacks_what_its_device_reports_still_serves(make_target, rdma):
    target = make_target(env=shim("lacking"))
    export = export_rdma(target, rdma, transport={"max_srq_depth": 16})

    def event_descriptors():
        return run("ls", "-l", f"/proc/{target.pid}/fd", status=None).stdout.count("infinibandevent")

    data = os.urandom(4096)
    with RawHost(export) as host:
        queue = host.add_queue(size=128)
        assert not resources("srq", target.pid)
        assert queue.execute(nvme.blocks(Io.WRITE, 0, 8), data=data)[0] == Status.SUCCESS
        offsets = [Peer.DATA + 4096 * number for number in range(1, 5)]
        reads = [
            queue.send(nvme.blocks(Io.READ, 0, 8), queue.keyed(4096, offset, kind=KEYED_INVALIDATE))
            for offset in offsets
        ]
        for read, offset in zip(reads, offsets, strict=True):
            assert queue.wait(read)[0] == Status.SUCCESS
            assert queue.memory[offset : offset + 4096] == data
        connected = event_descriptors()
    wait_until(lambda: event_descriptors() == connected - 1, "the completion channel to be closed")
    # 14 stands for 1.28 ms, and the connection manager's 0 for 655 ms.
    assert re.findall(r"min_rnr_timer is (\d+)", target.log) == ["14", "14"]


def test_the_root_of_a_user_namespace_is_told_of_its_locked_memory_limit(make_target, rdma):
    target = make_target(prefix=["prlimit", f"--memlock={8 * MiB}", "unshare", "--map-root-user"])
    with pytest.raises(RpcError, match="limit is 8192 KiB; raise it with ulimit -l"):
        target.create_transport("RDMA")


def settings_of_queue_pairs(output):
    """The traffic class, ACK timeout and ECE options that the connectx shim has printed."""
    found = re.findall(r"ready to send: traffic class (\d+), ACK timeout (\d+), ECE (\d+)", output)
    return [tuple(map(int, numbers)) for numbers in found]


def test_both_ends_agree_on_class_timeout_and_ece_and_use_thread_domains(make_target, rdma):
    target = make_target(env=shim("connectx", ECE_OPTIONS=0b0110))
    export = export_rdma(target, rdma, transport=SMALL_SRQ)
    flags = "-q 2 -o 4k -w randread -d 8 --transport-tos 104 --transport-ack-timeout 19"
    perf = run(*perf_command(flags, export), env=shim("connectx", ECE_OPTIONS=0b0011))
    wait_until(lambda: "thread domain freed" in target.log, "the target's poller to go")
    assert settings_of_queue_pairs(perf.stderr) == [(104, 19, 0b0010)] * 2
    assert settings_of_queue_pairs(target.log) == [(104, 19, 0b0010)] * 2
    # The target has one for each reactor, and the initiator one for each queue.
    for output, domains in ((target.log, 1), (perf.stderr, 2)):
        assert output.count("queue pair made in a thread domain") == 2
        assert output.count("thread domain made") == output.count("thread domain freed") == domains


def test_the_targets_ack_timeout_has_a_floor_at_the_ack_delay_of_the_hosts_nic(make_target, rdma):
    target = make_target(env=shim("connectx"))
    export = export_rdma(target, rdma, transport=SMALL_SRQ)
    # So short a timeout may end the connection in a guest that stalls.
    command = perf_command("-q 1 -o 4k -w read -d 1 --transport-ack-timeout 14", export)
    perf = run(*command, env=shim("connectx"), status=None)
    assert settings_of_queue_pairs(perf.stderr)[0] == (0, 14, 0)
    # Soft-RoCE's local_ca_ack_delay is 15, and the kernel adds the two times.
    assert settings_of_queue_pairs(target.log)[0] == (0, 16, 0)


def test_an_nvme_bdev_and_fio_set_the_class_and_the_timeout(make_target, rdma, tmp_path):
    backend, front, fio = make_target(env=shim("connectx", ECE_OPTIONS=1)), make_target(), Fio(tmp_path)
    export = export_rdma(backend, rdma, transport=SMALL_SRQ)
    front.rpc("bdev_nvme_set_options", transport_tos=96, transport_ack_timeout=200)
    front.rpc("bdev_nvme_attach_controller", name="N", subnqn=export.nqn, **export.listen_address)
    options = {"method": "bdev_nvme_set_options", "params": {"transport_tos": 40}}
    job = {"rw": "read", "size": "16k", "transport_tos": 32, "transport_ack_timeout": 18}
    fio.run(filename=filename(export), **job)
    fio.run(filename="Nn1", spdk_json_conf=fio.config(options, attach("N", export)), **job)
    # These hosts have no ECE, so the target must use no option.
    assert set(settings_of_queue_pairs(backend.log)) == {(96, 31, 0), (32, 18, 0), (40, 18, 0)}


@pytest.mark.sanitize
def test_deep_queues_get_more_completion_queues_and_none_is_resized(make_target, rdma, cleanup):
    target = make_target(env=shim("connectx"))
    host = cleanup.enter_context(
        RawHost(export_rdma(target, rdma, transport=SMALL_SRQ | {"max_queue_depth": 4096}))
    )
    queues = []
    for expected in (1, 1, 2):
        queues.append(host.add_queue(size=4096))
        assert (len(resources("cq", target.pid)), len(resources("srq", target.pid))) == (expected, 1)
        assert all(queue.execute(READ, queue.keyed(4096))[0] == Status.SUCCESS for queue in queues)
    # The shared receive queue outlives a completion queue that uses it.
    queues.pop().close()
    wait_until(lambda: len(resources("cq", target.pid)) == 1, "the second completion queue to go")
    assert all(queue.execute(READ, queue.keyed(4096))[0] == Status.SUCCESS for queue in queues)


def test_a_full_queue_goes_on_while_its_responses_are_not_acknowledged(
    make_target, initiator, rdma, tmp_path
):
    hold = tmp_path / "hold"
    target = make_target(env=shim("slow", HOLD_SENDS=hold))
    export = export_rdma(target, rdma, transport=SMALL_SRQ)
    initiator.register(0, 8 * MiB)
    queue = initiator.connect(export, keep_alive_ms=3_600_000).queue(depth=48)

    def submit(count):
        reads = [queue.submit(Op.READ, 0, 512) for _ in range(count)]
        queue.poll()
        return reads

    hold.touch()
    for _ in range(2):
        # The target finds them all at once.
        with target.process.frozen():
            reads = submit(48)
        assert [queue.finish(read) for read in reads] == [bytes(512)] * 48
    assert counters(target)["pending_free_request"] == 0
    assert max(map(int, re.findall(r"one completion for (\d+) responses", target.log))) <= 16

    reads = submit(8)
    queue.poll_until(lambda: counters(target)["pending_free_request"] > 0, "commands to wait for a slot")
    hold.unlink()
    assert [queue.finish(read) for read in reads + submit(1)] == [bytes(512)] * 9


def test_a_new_connection_overtakes_the_teardown_of_old_ones(make_target, make_initiator, rdma, tmp_path):
    hold, count = tmp_path / "hold", 12
    target = make_target(env=shim("slow", HOLD_FIRMWARE=hold))
    export = export_rdma(target, rdma, transport=SMALL_SRQ)
    old, new = make_initiator(), make_initiator()
    controller = old.connect(export, keep_alive_ms=3_600_000)
    queues = [controller.queue(depth=2) for _ in range(count)]
    hold.touch()
    for queue in queues:
        queue.close()
    wait_until(lambda: not resources("qp", old.process.pid)[1:], "the host to close its queues")
    wait_until(lambda: "firmware stops" in target.log, "the firmware to be busy")

    def accepted():
        return target.rpc("nvmf_get_stats")["poll_groups"][0]["current_unassociated_qpairs"]

    new.connect(export, start=1, connect_timeout_ms=100_000)
    wait_until(accepted, "the new connection to wait")
    hold.unlink()
    wait_until(lambda: target.log.count("firmware stops") >= count, "the old queues to stop")
    wait_until(lambda: target.log.count("firmware starts") > count + 1, "the new queue to start")
    steps = re.findall(r"firmware (starts|stops)", target.log)[count + 1 :]
    assert steps.index("starts") < count / 2, steps


@pytest.mark.sanitize
def test_a_stale_connection_is_tried_again_and_then_named(target, make_initiator, rdma):
    export = export_rdma(target, rdma, transport=SMALL_SRQ)
    initiator = make_initiator(prefix=env_prefix(shim("stale", STALE_REJECTIONS=8 + 2)))
    with fails(ECONNREFUSED, "as a stale connection"):
        initiator.connect(export, connect_timeout_ms=100_000)
    assert initiator.connect(export, connect_timeout_ms=100_000).queue().read(0, 512) == bytes(512)
    assert initiator.process.output.count("rejected as stale") == 8 + 2
    assert len(resources("qp", initiator.process.pid)) == 2


def test_on_iwarp_a_queue_ends_without_an_event_and_is_not_polled_meanwhile(make_target, initiator, rdma):
    environment = shim("iwarp")
    # Without distant timers, a wait for the event would never end.
    environment["LD_PRELOAD"] += f":{BUILD / 'test/e2e/preload/libno_tick.so'}"
    target = make_target(env=environment)
    controller = initiator.connect(
        export_rdma(target, rdma, transport={"max_srq_depth": 512}), keep_alive_ms=3_600_000
    )
    queue = controller.queue()
    queue.write(0, bytes(8192))
    assert len(resources("srq", target.pid)) == 1
    queue.close()
    wait_until(lambda: len(resources("qp", target.pid)) == 1, "the queue pair to be destroyed")

    load = controller.load(size=4096, depth=2)
    for queue in [controller.queue() for _ in range(3)]:
        queue.close()
    wait_until(lambda: queue_count(target) == 2, "the queues to end under load")
    load.advance(5)
    assert load.close().retries == 0


def test_a_read_limit_above_255_is_cut_as_librdmacm_cuts_it(make_target, make_initiator, rdma):
    target = make_target(env=shim("modest", READ_LIMIT=256 + 2))
    export = export_rdma(target, rdma, transport={"max_queue_depth": 16})
    make_initiator().connect(export).queue().write(0, bytes(65536))
    with fails(EOPNOTSUPP, "a multiple of 256"):
        make_initiator(prefix=env_prefix(shim("modest", READ_LIMIT=256))).connect(export)
