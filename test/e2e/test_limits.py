"""The limits of doc/limits.md: each is reached, and one more is refused."""

import errno
import json
import resource
import signal
import socket

import pytest

from support import BUILD, NVMF_TGT, KiB, MiB, Process, RpcClient, free_port, run, wait_until
from support.backends import latencies, wait_until_gone
from support.control import assert_told_to_retry, entry, failed_start, refusal, write_config
from support.crowd import soft_limit
from support.initiator import fails
from support.keys import Key
from support.process import DEADLINE
from support.raw import Host, Identity, Queue, Status, command, nvme, reservations

NQN = "nqn.2016-06.io.spdk:"
NULL = {"name": "Null", "num_blocks": 8, "block_size": 512}
SUBSYSTEM = {"nqn": NQN + "a"}
TCP = {"trtype": "TCP"}


def text(length, start=""):
    return [start.ljust(length + extra, "x") for extra in (0, 1)]


# The method, its other parameters, the parameter, its last good value and the first bad one.
PARAMETERS = [
    ("nvmf_create_transport", TCP, "max_queue_depth", 65535, 65536),
    ("nvmf_create_transport", TCP, "max_io_qpairs_per_ctrlr", 65534, 65535),
    ("nvmf_create_transport", TCP, "max_io_size", 4 * MiB, 5 * MiB),
    ("nvmf_create_transport", TCP, "max_io_size", 8 * KiB, 4 * KiB),
    ("nvmf_create_subsystem", {}, "nqn", *text(223, NQN)),
    ("nvmf_create_subsystem", SUBSYSTEM, "serial_number", *text(20)),
    ("nvmf_create_subsystem", SUBSYSTEM, "model_number", *text(40)),
    ("nvmf_create_subsystem", SUBSYSTEM, "max_namespaces", 65535, 65536),
    ("nvmf_create_subsystem", SUBSYSTEM, "max_cntlid", 65519, 65520),
    ("bdev_null_create", NULL, "name", *text(255)),
    ("bdev_null_create", NULL, "block_size", 65536, 131072),
    ("bdev_null_create", NULL, "block_size", 512, 256),
    ("bdev_null_create", NULL, "num_blocks", 2**54 - 1, 2**54),
]


@pytest.mark.parametrize(
    ("method", "others", "name", "good", "bad"),
    PARAMETERS,
    ids=[f"{name} {str(good)[:8]}" for _, _, name, good, _ in PARAMETERS],
)
def test_a_parameter_at_its_limit_gives_a_target_that_works(target, connect, method, others, name, good, bad):
    assert name in refusal(target, method, **others | {name: bad}).message.lower()
    params = others | {name: good}
    if method == "nvmf_create_subsystem":
        export = target.export("null", **params)
    else:
        made = target.rpc(method, **params)
        export = target.export_bdev(made) if method == "bdev_null_create" else target.export("null")
    host = connect(export)
    depth = host.get_property(nvme.Property.CAP) & 0xFFFF
    last = export.size // export.block_size - 1
    assert host.add_queue(sqsize=depth).read(last) == bytes(export.block_size)


def test_the_longest_name_of_a_host_key_controller_or_file_works(target, make_target, connect, tmp_path):
    export = target.export("null", allow_any_host=False)
    good, bad = text(223, NQN)
    assert "223" in refusal(target, "nvmf_subsystem_add_host", nqn=export.nqn, host=bad).message
    target.rpc("nvmf_subsystem_add_host", nqn=export.nqn, host=good)
    connect(export, Identity(good))
    with Queue(export) as queue:
        queue.connect(Identity(bad), status=Status.CONNECT_INVALID_PARAMETERS)

    way = export.listen_address | {"subnqn": export.nqn, "hostnqn": good}
    front = make_target()
    for method, length, params in [
        ("keyring_file_add_key", 255, {"path": str(Key(tmp_path).path)}),
        ("bdev_nvme_attach_controller", 200, way),
    ]:
        good, bad = text(length)
        assert str(length) in refusal(front, method, name=bad, **params).message
        front.rpc(method, name=good, **params)

    (tmp_path / "disk").write_bytes(bytes(4096))
    good, bad = (str(tmp_path / "disk").rjust(length, "/") for length in (4095, 4096))
    assert "4095" in refusal(target, "bdev_aio_create", name="File", filename=bad).message
    target.rpc("bdev_aio_create", name="File", filename=good)


def test_there_is_room_for_1024_subsystems(target):
    for number in range(1024):
        target.rpc("nvmf_create_subsystem", nqn=f"{NQN}{number}")
    assert "nvmf_set_max_subsystems" in refusal(target, "nvmf_create_subsystem", **SUBSYSTEM).message
    target.rpc("nvmf_delete_subsystem", nqn=f"{NQN}0")
    target.rpc("nvmf_create_subsystem", **SUBSYSTEM)


def test_namespaces_end_at_max_namespaces_and_a_split_at_4096_parts(target, connect):
    base, _ = target.create_bdev("null", 8192 * MiB)
    assert "4096" in refusal(target, "bdev_split_create", base_bdev=base, split_count=4097).message
    parts = target.rpc("bdev_split_create", base_bdev=base, split_count=4096)
    export = target.export_bdev(parts.pop())
    for _ in range(31):
        target.add_namespace(export.nqn, parts.pop())
    one_more = {"nqn": export.nqn, "namespace": {"bdev_name": parts[0]}}
    assert "all 32 NSIDs" in refusal(target, "nvmf_subsystem_add_ns", **one_more).message
    assert connect(export).active_namespaces() == list(range(1, 33))

    wide = target.export_bdev(parts.pop(), max_namespaces=65535, namespace={"nsid": 65535})
    one_more = {"nqn": wide.nqn, "namespace": {"bdev_name": parts[0], "nsid": 65536}}
    assert "max_namespaces" in refusal(target, "nvmf_subsystem_add_ns", **one_more).message
    host = connect(wide)
    assert host.active_namespaces() == [65535]
    host.io.read(0, nsid=65535)
    host.io.read(0, nsid=65536, status=Status.INVALID_NAMESPACE)


def test_a_stack_has_at_most_64_layers(make_target, connect):
    target = make_target("--module", BUILD / "test/e2e/modules/libguard.so")
    bottom = top = target.create_bdev()[0]
    ways = [("bdev_delay_create", latencies()), ("bdev_guard_create", {})]
    for number in range(64):
        method, params = ways[number % 2]
        top = target.rpc(method, base_bdev_name=top, name=f"Layer{number}", **params)
    for method, params in ways:
        assert "at most 64" in refusal(target, method, base_bdev_name=top, name="More", **params).message
    io = connect(target.export_bdev(top)).io
    io.write(0, b"x" * 512)
    assert io.read(0) == b"x" * 512
    target.rpc("bdev_malloc_delete", name=bottom)
    assert not target.rpc("bdev_get_bdevs")


def test_a_controller_has_at_most_127_io_queues_of_128_entries(target, connect):
    export = target.export("null")
    host = connect(export)
    for qid, sqsize in ((128, 127), (127, 128)):
        host.dial().connect(host.identity, qid, host.cntlid, sqsize, status=Status.CONNECT_INVALID_PARAMETERS)
    for _ in range(127):
        host.add_queue(sqsize=127).read(0)
    host.dial().connect(Identity(), sqsize=128, status=Status.CONNECT_INVALID_PARAMETERS)
    host.dial().connect(Identity(), sqsize=127)


@pytest.mark.parametrize("count", [3, pytest.param(2000, marks=pytest.mark.full)])
def test_a_subsystem_has_as_many_controllers_as_ids(target, cleanup, count):
    cleanup.enter_context(soft_limit(0, resource.RLIMIT_NOFILE, None))
    export = target.export("null", min_cntlid=65520 - count)
    hosts = [cleanup.enter_context(Host(export, enable=False)) for _ in range(count)]
    assert [host.cntlid for host in hosts] == list(range(65520 - count, 65520))
    assert_told_to_retry(export)
    hosts[1].close()
    wait_until_gone(target, hosts[1])
    wait_until(lambda: hosts[0].dial().connect(Identity(), status=None).result == hosts[1].cntlid, "its ID")


def test_one_command_too_many_or_too_long_a_capsule_ends_the_connection(target, connect):
    host = connect(target.export("null"))
    io = host.add_queue()
    io.write(0, bytes(16384), in_capsule=True)
    host.admin.execute(command(0xC1), bytes(8192), status=Status.INVALID_OPCODE)
    for _ in range(128):
        io.wait_r2t(io.submit_write(0, bytes(512), hold=True))
    for queue, size in ((io, 4), (host.add_queue(), 16388), (host.admin, 16388)):
        queue.submit(command(0xC1), bytes(size), in_capsule=True)
        queue.expect_termination()


def test_a_ninth_command_before_connect_ends_the_connection(target, cleanup):
    queue = cleanup.enter_context(Queue(target.export("null")))
    for _ in range(8):
        queue.wait_r2t(queue.submit(nvme.connect(0, 31), bytes(1024), hold=True))
    queue.submit(nvme.connect(0, 31), bytes(1024), hold=True)
    queue.expect_termination()


def test_the_largest_write_deallocate_copy_and_fused_pair_work(target, connect):
    io = connect(target.export("null", 1024 * MiB)).io
    io.write(0, bytes(128 * KiB))
    io.write(0, bytes(128 * KiB + 512), status=Status.INVALID_FIELD)
    io.execute(*nvme.deallocate([(0, 1)] * 256))
    most = [(0, 65535)] * 4
    for good, bad in [
        ([(0, 1)] * 128, [(0, 1)] * 129),
        ([(0, 65535)], [(0, 65536)]),
        ([*most, (0, 4)], [*most, (0, 5)]),
    ]:
        for ranges, status in ((good, Status.SUCCESS), (bad, Status.SIZE_LIMIT_EXCEEDED)):
            io.execute(*nvme.copy(2**20, ranges), status=status)
    for size, status in ((32 * KiB, Status.SUCCESS), (32 * KiB + 512, Status.ATOMIC_WRITE_UNIT_EXCEEDED)):
        compare, write = io.submit_pair(0, bytes(size), bytes(size))
        assert status in (io.wait(compare, None).status, io.wait(write, None).status)
        assert bool(write.status) == bool(status)


def test_a_namespace_has_at_most_128_registrants(target):
    export = target.export("null")
    for number in range(1, 130):
        with Host(export) as host:
            status = Status.SUCCESS if number <= 128 else Status.INTERNAL_ERROR
            host.io.execute(*reservations.register(0, new_key=number), status=status)


@pytest.mark.parametrize(
    ("limit", "make"),
    [
        (MiB, lambda size: b'{"id": 1, "method": "log_get_level"'.ljust(size - 1) + b"}"),
        (
            32,
            lambda depth: (
                b'{"id": 1, "method": "x", "params": %s%s}' % (b"[" * (depth - 1), b"]" * (depth - 1))
            ),
        ),
    ],
    ids=["size", "nesting"],
)
def test_an_rpc_request_is_bounded_in_size_and_nesting(target, limit, make):
    with RpcClient(target.socket) as client:
        client.socket.sendall(make(limit))
        assert client.receive()["id"] == 1
        client.socket.sendall(make(limit + 1))
        assert f"at most {limit}" in client.receive()["error"]["message"]


def test_the_request_after_2048_unanswered_ones_waits(target):
    with RpcClient(target.socket) as client:
        for _ in range(2047):
            client.send("bdev_get_bdevs", name="Null", timeout=600_000)
        assert client("log_get_level") == "NOTICE"
        client.send("bdev_get_bdevs", name="Null", timeout=600_000)
        last = client.send("log_get_level")
        target.rpc("bdev_null_create", **NULL)
        answered = [client.receive()["id"] for _ in range(2049)]
        assert answered.index(last) > 0


@pytest.mark.full
def test_a_batch_is_served_until_its_response_has_32_mib(target):
    for number in range(100):
        target.rpc("nvmf_create_subsystem", nqn=f"{NQN}{number}".ljust(223, "x"))
    with RpcClient(target.socket) as client:
        client.socket.sendall(json.dumps([{"id": 1, "method": "nvmf_get_subsystems"}] * 1000).encode())
        answers = client.receive()
    size = len(json.dumps(answers[0], separators=(",", ":"))) + 1
    served = 32 * MiB // size + 1
    assert ["result" in answer for answer in answers] == [True] * served + [False] * (1000 - served)


def test_the_metrics_port_takes_16_clients(make_target, cleanup):
    port = free_port()
    target = make_target("--metrics", f"127.0.0.1:{port}")
    clients = [
        cleanup.enter_context(socket.create_connection(("127.0.0.1", port), DEADLINE)) for _ in range(16)
    ]
    with pytest.raises(ConnectionResetError), socket.create_connection(("127.0.0.1", port), DEADLINE) as more:
        more.recv(1)
    clients[-1].sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
    assert clients[-1].recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 200"
    wait_until(lambda: "at most 16" in target.log, "the reason")


def test_the_sockets_path_has_at_most_107_bytes(tmp_path):
    good, bad = text(107)
    assert "1 to 107 bytes" in failed_start(tmp_path, "-r", bad)
    with Process(NVMF_TGT, "-r", good, "--no-huge", cwd=tmp_path) as process:
        wait_until(lambda: "ready" in process.output, "the start")
        process.send_signal(signal.SIGTERM)
        process.wait()


@pytest.mark.full
def test_a_configuration_file_has_at_most_64_mib(tmp_path):
    config = write_config(tmp_path / "config.json", entry("bdev_null_create", **NULL))
    config.write_text(config.read_text().ljust(64 * MiB))
    run(NVMF_TGT, "--check", "-c", config)
    with config.open("a") as file:
        file.write(" ")
    assert "limit of 64 MiB" in failed_start(tmp_path, "-c", config)


@pytest.mark.parametrize(
    ("flag", "value", "limit"), [("--module", "none.so", 32), ("--pci-blocked", "0000:00:01.0", 256)]
)
def test_a_flag_may_be_repeated_up_to_its_limit(tmp_path, flag, value, limit):
    run(NVMF_TGT, *[flag, value] * limit, "--version")
    assert f"at most {limit}" in failed_start(tmp_path, *[flag, value] * (limit + 1), status=2)


def test_the_entries_of_a_trace_are_bounded(tmp_path):
    run(NVMF_TGT, "--num-trace-entries", 2**24, "--version")
    assert "up to 16777216" in failed_start(tmp_path, "--num-trace-entries", 2**24 + 1, status=2)


@pytest.mark.full
def test_the_initiator_makes_at_most_1024_queues(target, initiator):
    target.create_transport(max_io_qpairs_per_ctrlr=2000)
    with soft_limit(initiator.process.pid, resource.RLIMIT_NOFILE, None):
        controller = initiator.connect(target.export("null"))
        queues = [controller.queue() for _ in range(1024)]
        with fails(errno.ENOSPC):
            controller.queue()
        assert queues[-1].read(0, 512) == bytes(512)


def test_the_initiator_has_at_most_16_paths_and_the_queues_that_are_granted(target, initiator):
    target.create_transport(max_io_qpairs_per_ctrlr=2)
    export = target.export("null")
    controller = initiator.connect(export)
    with fails(errno.EINVAL, "at most 1048576"):
        controller.queue(depth=2**20 + 1)
    queues = [controller.queue(depth=2**20), controller.queue()]
    with fails(errno.ENOSPC):
        controller.queue()
    for _ in range(15):
        controller.add_path(target.listen(export.nqn))
    with fails(errno.ENOSPC, "at most 16 paths"):
        controller.add_path(target.listen(export.nqn))
    assert all(queue.read(0, 512) == bytes(512) for queue in queues)
