"""NVMe over RDMA when hosts, devices and limits are not what they should be."""

import os
import resource
import time
from errno import EADDRNOTAVAIL, ECONNREFUSED, EIO, ENOMEM

import pytest

from support import MiB, Process, RpcError, free_port, run, wait_until
from support.backends import export_slow
from support.guest.hardware import TWO_SSDS
from support.guest.kernel import SoftRoce, modprobe
from support.initiator import TRUST_TARGETS, Event, Op, fails
from support.perf import perf_command
from support.raw import nvme
from support.raw.nvme import Io, Status
from support.rdma import HOST_NQN, Peer, RawHost, counters, export_rdma, queue_count, resources, shim
from support.target import Export

SMALL_SRQ = {"max_srq_depth": 16}
MODEST = shim("modest")
ORDINARY_USER = ["setpriv", "--bounding-set", "-ipc_lock"]
READ, WRITE = nvme.blocks(Io.READ, 0, 8), nvme.blocks(Io.WRITE, 0, 8)


def small_pools(make_target, **options):
    target = make_target("--wait-for-rpc", **options)
    target.rpc("iobuf_set_options", small_pool_count=1, large_pool_count=1)
    target.rpc("framework_start_init")
    return target


def export_slow_rdma(target, rdma, write, **transport):
    target.create_transport("RDMA", **SMALL_SRQ | transport)
    return export_slow(target, write=write, trtype="RDMA", address=rdma.address)


@pytest.mark.sanitize
def test_bad_connection_requests_are_rejected_with_their_reason(target, rdma, cleanup):
    export = export_rdma(target, rdma, transport=SMALL_SRQ)
    cases = [
        ({"recfmt": 1}, 2),
        ({"qid": 128}, 3),
        ({"size": 129}, 4),
        ({"hrqsize": 8}, 5),
        ({"read_depth": 0}, 7),
    ]
    for request, status in cases:
        with Peer(export, **request) as peer:
            assert peer.refusal == status, request
    assert [incident["event"] for incident in target.rpc("heddle_get_incidents")] == ["refused"] * len(cases)
    assert "the record format is unknown" in target.ctl("status").stdout
    peer = cleanup.enter_context(Peer(export, size=40))
    assert peer.crqsize == 40
    assert peer.connect(size=32) == (Status.CONNECT_INVALID_PARAMETERS, 44)
    assert peer.connect(qid=1) == (Status.CONNECT_INVALID_PARAMETERS, 42)
    assert peer.connect()[0] == Status.SUCCESS


@pytest.mark.sanitize
@pytest.mark.parametrize("options", [SMALL_SRQ, pytest.param({"no_srq": True}, marks=pytest.mark.full)])
def test_a_bad_capsule_ends_its_queue_and_no_other_and_its_buffers_return(
    make_target, rdma, cleanup, options
):
    target = small_pools(make_target)
    host = cleanup.enter_context(RawHost(export_rdma(target, rdma, transport=options)))
    good = host.add_queue()
    large = nvme.blocks(Io.READ, 0, 256)

    def answered(status, *arguments):
        return lambda peer: peer.execute(*arguments)[0] == status or pytest.fail(f"no {status.name}")

    def invalidate_wrongly(peer):
        """The host's end fails, and sends nothing more. The target learns of it from its next answer."""
        with target.process.frozen():
            peer.send(READ, peer.keyed(4096, kind=0x4F))
            peer.send(READ, peer.keyed(4096))
            peer.wait_sent()

    faults = {
        "key of a read": lambda peer: peer.send(large, peer.keyed(128 * 1024, key=0x7777)),
        "key of a write": lambda peer: peer.send(WRITE, peer.keyed(4096, key=0x7777)),
        "length past the region": lambda peer: peer.send(large, peer.keyed(128 * 1024, 2 * MiB - 512)),
        "key that cannot be invalidated": invalidate_wrongly,
        "SGL type": answered(Status.SGL_TYPE_INVALID, READ, good.keyed(4096, kind=0x20)),
        "length in the capsule": answered(
            Status.DATA_SGL_LENGTH_INVALID, WRITE, Peer.in_capsule(4096), bytes(512)
        ),
        "offset": answered(Status.SGL_OFFSET_INVALID, WRITE, Peer.in_capsule(4096, 2**64 - 8), bytes(4096)),
        "short capsule": lambda peer: peer.send_bytes(READ[:32]),
        "long capsule": lambda peer: peer.send(WRITE, data=bytes(8192)),
        "too many commands": lambda peer: [
            peer.send(READ, peer.keyed(4096), receive=False) for _ in range(20)
        ],
    }
    for name, commit in faults.items():
        print(name)
        with host.add_queue(size=4) as peer:
            commit(peer)
            peer.wait_disconnected()
        # The pools hold so little that a lost buffer would stop this.
        assert good.execute(large, good.keyed(128 * 1024))[0] == Status.SUCCESS
    data = os.urandom(4096)
    assert good.execute(WRITE, data=data)[0] == good.execute(READ, good.keyed(4096))[0] == Status.SUCCESS
    assert good.memory[Peer.DATA : Peer.DATA + 4096] == data
    wait_until(lambda: queue_count(target) == 2, "the bad queues to go")
    assert counters(target)["in_capsule_copies"] == 0


@pytest.mark.full
def test_a_host_that_takes_no_responses_is_dropped_when_others_wait(make_target, rdma, cleanup):
    target = small_pools(make_target)
    host = cleanup.enter_context(RawHost(export_rdma(target, rdma, transport=SMALL_SRQ)))
    stalled, good = host.add_queue(), host.add_queue()
    largest = nvme.blocks(Io.READ, 0, 32)
    before = counters(target)["requests"]
    stalled.send(largest, stalled.keyed(16384), receive=False)
    wait_until(lambda: counters(target)["requests"] > before, "the command to arrive")
    assert good.execute(largest, good.keyed(16384))[0] == Status.SUCCESS
    stalled.wait_disconnected()
    assert "has not sent or read a command's data or response" in target.log


def test_a_deaf_host_and_a_limited_one_stall_no_other_and_are_counted(make_target, initiator, rdma, cleanup):
    def waiting(reason):
        return target.rpc("heddle_get_counters")["namespaces"][0][f"in_flight_{reason}"]

    target = small_pools(make_target)
    export = export_rdma(target, rdma, transport=SMALL_SRQ)
    healthy = initiator.connect(export).queue()
    deaf = cleanup.enter_context(RawHost(export)).add_queue()
    for _ in range(3):
        deaf.send(nvme.blocks(Io.READ, 0, 32), deaf.keyed(16384), receive=False)
    wait_until(lambda: (waiting("peer"), waiting("buffers")) == (1, 2), "the pool to be taken")
    target.rpc("heddle_qos_set_host", host=HOST_NQN, rw_ios_per_sec=1)
    for _ in range(24):
        deaf.send(WRITE, data=bytes(4096), receive=False)
    wait_until(lambda: waiting("rate_limit") > 8, "the writes to wait")
    data = os.urandom(16384)
    healthy.write(65536, data)
    assert healthy.read(65536, len(data)) == data
    assert "has not sent or read" not in target.log


@pytest.mark.full
def test_writes_to_a_stuck_disk_do_not_empty_the_shared_receive_queue(target, initiator, rdma):
    slow = export_slow_rdma(target, rdma, write=2)
    stuck, other = initiator.connect(slow).queue(), initiator.connect(export_rdma(target, rdma)).queue()
    blocks = [os.urandom(512) for _ in range(40)]
    writes = [stuck.submit(Op.WRITE, 512 * index, data=block) for index, block in enumerate(blocks)]
    stuck.poll_until(lambda: counters(target)["in_capsule_copies"] > 0, "the queue to run low")
    old, new = os.urandom(4096), os.urandom(4096)
    other.write(0, old)
    other.execute(Op.COMPARE_AND_WRITE, 0, data=new, expected=old)
    assert other.read(0, 4096) == new
    for write in writes:
        stuck.finish(write)
    assert stuck.read(0, 512 * len(blocks)) == b"".join(blocks)


@pytest.mark.sanitize
@pytest.mark.full
def test_a_host_killed_in_mid_transfer_takes_no_buffer_with_it(make_target, initiator, rdma):
    target = small_pools(make_target)
    export = export_rdma(target, rdma, transport=SMALL_SRQ)
    queue = initiator.connect(export).queue()
    with Process(*perf_command("-q 8 -o 128k -w randrw -M 50 -t 200", export)) as perf:
        wait_until(lambda: counters(target)["requests"] > 100, "the load")
        perf.kill()
    wait_until(lambda: queue_count(target) == 2 and len(resources("qp", target.pid)) == 2, "its queues to go")
    assert "without a shutdown" in target.ctl("status").stdout
    data = os.urandom(MiB)
    queue.write(0, data)
    assert queue.read(0, MiB) == data


@pytest.mark.full
def test_a_retry_waits_for_the_write_of_the_dead_association(target, rdma, cleanup):
    export = export_slow_rdma(target, rdma, write=3)
    retry = cleanup.enter_context(RawHost(export)).add_queue()
    with RawHost(export) as dead:
        queue = dead.add_queue()
        start = time.monotonic()
        queue.send(WRITE, data=b"old!" * 1024)
        queue.execute(READ, queue.keyed(4096))  # Now the write is in the backend.
    wait_until(lambda: len(resources("qp", target.pid)) == 2, "the target to notice")
    assert retry.execute(WRITE, data=b"new!" * 1024)[0] == Status.SUCCESS
    assert time.monotonic() - start >= 6, "the two writes were in the backend together"
    retry.execute(READ, retry.keyed(4096))
    assert retry.memory[Peer.DATA : Peer.DATA + 4096] == b"new!" * 1024


@pytest.mark.full
def test_the_initiator_retries_a_write_at_once_on_the_same_target(target, initiator, rdma):
    export = export_slow_rdma(target, rdma, write=0.5, kas=1, min_kato=100)
    # To wait out this keep-alive time would take longer than the test may.
    controller = initiator.connect(export, keep_alive_ms=600_000)
    queue = controller.queue()
    write = queue.submit(Op.WRITE, data=bytes(512))
    queue.poll()
    controller.call("reset")
    queue.finish(write)
    assert queue.counters.retries == 1


def test_options_for_the_next_start_must_fit_the_locked_memory_limit(make_target, rdma, tmp_path):
    limited = ["prlimit", f"--memlock={256 * MiB}", "unshare", "--map-root-user"]
    target = make_target("--state-dir", tmp_path / "state", prefix=limited)
    target.create_transport("RDMA")

    def save(method, **params):
        target.rpc("heddle_set_for_next_start", method=method, params=params)

    with pytest.raises(RpcError, match=r"could not start with these pools.*limit is 262144 KiB"):
        save("iobuf_set_options", large_pool_count=2048)
    save("iobuf_set_options", large_pool_count=1024)
    # This would fit beside the running pools.
    with pytest.raises(RpcError, match="limit is 262144 KiB"):
        save("nvmf_create_transport", trtype="RDMA", in_capsule_data_size=24576)
    save("nvmf_create_transport", trtype="RDMA", in_capsule_data_size=8192)
    target.kill()
    assert target.start().rpc("nvmf_get_transports")[0]["in_capsule_data_size"] == 8192


def test_too_low_a_locked_memory_limit_is_explained_and_tcp_goes_on(make_target, make_initiator, rdma):
    limited = [*ORDINARY_USER, "prlimit", f"--memlock={8 * MiB}"]
    target = make_target(prefix=limited)
    with pytest.raises(RpcError, match="limit is 8192 KiB; raise it with ulimit -l"):
        target.create_transport("RDMA")
    initiator = make_initiator(TRUST_TARGETS, prefix=limited)
    assert initiator.connect(target.export()).queue().read(0, 512) == bytes(512)

    target = make_target(prefix=["prlimit", "--memlock=unlimited", *ORDINARY_USER])
    export = export_rdma(target, rdma, transport=SMALL_SRQ)
    queue = initiator.connect(export).queue()
    with fails(ENOMEM, "raise it with ulimit -l"):
        initiator.register(0, 16 * MiB)
    assert queue.read(0, 512) == bytes(512)
    resource.prlimit(target.pid, resource.RLIMIT_MEMLOCK, (MiB, MiB))
    with fails(EIO):
        queue.read(0, 65536)
    with fails(ECONNREFUSED, "out of resources"):
        initiator.connect(export)
    wait_until(lambda: "a command fails: cannot pin I/O buffers" in target.log, "the log")
    assert queue.read(0, 512) == bytes(512)


@pytest.mark.full
def test_devices_ports_and_subsystems_mix_and_an_address_needs_a_device(make_target, initiator, rdma):
    target, second = make_target(cores=2), SoftRoce(1).ensure()
    export = export_rdma(target, rdma, transport=SMALL_SRQ)
    with pytest.raises(RpcError, match=r"no RDMA device has the address 127\.0\.0\.1"):
        target.listen(export.nqn, "127.0.0.1", trtype="RDMA")
    with fails(EADDRNOTAVAIL, "no RDMA device has the address 127.0.0.1"):
        initiator.connect(Export(export.nqn, "127.0.0.1", export.port, "RDMA"))
    with fails(ECONNREFUSED, "check that the target is running"):
        initiator.connect(Export(export.nqn, rdma.address, free_port(), "RDMA"))

    wildcard = target.listen(export.nqn, "0.0.0.0", trtype="RDMA")
    wildcard.address = second.address
    ways = [export, wildcard, target.listen(export.nqn)]
    queues = [initiator.connect(way).queue() for way in ways]
    neighbour = initiator.connect(export_rdma(target, rdma, port=export.port)).queue()
    for writer, reader in zip(queues, queues[1:] + queues[:1], strict=True):
        data = os.urandom(65536)
        writer.write(0, data)
        assert reader.read(0, len(data)) == data
    assert neighbour.read(0, 512) == bytes(512)
    (transport, _) = target.rpc("nvmf_get_stats")["poll_groups"][0]["transports"]
    assert [device["name"] for device in transport["devices"]] == [rdma.device, second.device]


@pytest.mark.full
def test_a_device_with_modest_limits_is_kept_within_them(make_target, rdma):
    target = make_target(env=MODEST)
    export = export_rdma(target, rdma, transport={"max_io_size": MiB, "max_queue_depth": 32})
    for flags in ("-q 4 -o 1m -d 8", "-q 32 -o 16k -d 200"):
        run(*perf_command(f"{flags} -w randrw -M 50 --verify", export), env=MODEST)
    assert counters(target)["pending_rdma_read"] > 0
    assert len(resources("srq", target.pid)) == 0


@pytest.mark.guest(**TWO_SSDS)
def test_every_reactor_gets_connections_and_that_on_the_devices_node_first(
    make_target, initiator, rdma, tmp_path
):
    (tmp_path / "device").mkdir()
    (tmp_path / "device/numa_node").write_text("1\n")
    target = make_target(cores=2, env=MODEST | {"DEVICE_DIRECTORY": str(tmp_path)})
    controller = initiator.connect(export_rdma(target, rdma, transport={"max_queue_depth": 16}))
    for count in range(1, 9):
        controller.queue().read(0, 512)
        groups = target.rpc("nvmf_get_stats")["poll_groups"]
        assert [group["io_qpairs"] for group in groups] == [count // 2, count - count // 2]


@pytest.mark.full
def test_a_listener_follows_its_address_to_another_device(target, initiator, rdma, cleanup):
    other, address = SoftRoce(1).ensure(), "192.0.2.101"
    run("ip", "address", "add", f"{address}/30", "dev", rdma.link)
    target.create_transport("RDMA", **SMALL_SRQ)
    export = target.export(trtype="RDMA", address=address)
    queue = initiator.connect(export, keep_alive_ms=4000).queue()
    queue.write(0, b"here" * 128)
    moves = f"address del {address}/30 dev {rdma.link}\naddress add {address}/30 dev {other.link}\n"
    run("ip", "-batch", "-", input=moves)
    cleanup.callback(run, "ip", "address", "del", f"{address}/30", "dev", other.link)
    wait_until(lambda: f"{address}:{export.port} again" in target.log, "the listener to move")
    queue.controller.call("reset")
    assert queue.read(0, 512) == b"here" * 128
    assert {entry["ifname"] for entry in resources("qp", initiator.process.pid)} == {other.device}


@pytest.mark.full
def test_a_failover_of_the_bond_is_survived(target, initiator, rdma):
    modprobe("bonding")
    bond = SoftRoce(2)
    # The connection manager reports a failover only if it changes the hardware address.
    commands = [f"link add {bond.link} type bond mode active-backup fail_over_mac active"]
    for member in ("member0", "member1"):
        commands += [f"link add {member} type dummy", f"link set {member} master {bond.link}"]
    run("ip", "-batch", "-", input="\n".join(commands) + "\n")
    load = initiator.connect(export_rdma(target, bond.ensure(), transport=SMALL_SRQ)).load()
    load.advance(5)
    run("ip", "link", "set", bond.link, "type", "bond", "active_slave", "member1")
    initiator.wait_for(Event.UP)
    load.advance(5)
    assert "has lost its device" in target.log
