"""Deletions that meet each other, a connect or a silent backend, and SIGTERM at any moment. Each ends."""

import contextlib
import errno
import os
import random
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import NVMF_TGT, MiB, Process, RpcClient, RpcError, free_port, wait_until
from support.backends import controller_ids, export_slow, latencies, put_in_backend, wait_until_gone
from support.control import HOST, address, entry, write_config
from support.keys import Key, register
from support.raw import Closed, Host, Identity, Io, Load, Queue, Status, command, nvme
from support.raw.host import CC_ENABLE

IDENTITY = Identity(HOST, bytes(range(16)))
DELETIONS = ["subsystem", "namespace", "listener", "host", "bdev"]
LONG = [pytest.mark.full, pytest.mark.timeout(3600)]


def seeds(short, full):
    return [range(short), pytest.param(range(short, full), marks=LONG)]


def deletion(what, export, bdev_method="bdev_delay_delete"):
    """The method and its parameters."""
    nqn = {"nqn": export.nqn}
    return {
        "subsystem": ("nvmf_delete_subsystem", nqn),
        "namespace": ("nvmf_subsystem_remove_ns", nqn | {"nsid": export.nsid}),
        "listener": ("nvmf_subsystem_remove_listener", nqn | {"listen_address": export.listen_address}),
        "host": ("nvmf_subsystem_remove_host", nqn | {"host": HOST}),
        "bdev": (bdev_method, {"name": export.bdev}),
    }[what]


def send(stack, target, method, params):
    client = stack.enter_context(RpcClient(target.socket))
    client.send(method, **params)
    return client


def begin(stack, target, method, params):
    """Returns once the target has taken the call up, with a function that waits for its answer."""
    client = send(stack, target, method, params)
    behind = client.send("log_get_level")
    early = client.receive()
    return client.receive if early["id"] == behind else lambda: early


def export_to_host(target, make, *arguments, **options):
    export = make(*arguments, allow_any_host=False, **options)
    target.rpc("nvmf_subsystem_add_host", nqn=export.nqn, host=HOST)
    return export


def wait_until_unused(target):
    def queues():
        groups = target.rpc("nvmf_get_stats")["poll_groups"]
        return sum(group["current_admin_qpairs"] + group["current_io_qpairs"] for group in groups)

    wait_until(lambda: queues() == 0, "every queue to go")


def test_any_two_deletions_may_meet_over_io_and_only_one_of_a_kind_succeeds(make_target, tmp_path):
    target = make_target("--state-dir", tmp_path, cores=2)
    pairs = [(first, second) for first in DELETIONS for second in DELETIONS]
    with contextlib.ExitStack() as stack:
        races = []
        for pair in pairs:
            export = export_to_host(target, export_slow, target, write=0.3)
            put_in_backend(stack.enter_context(Host(export, IDENTITY)).io)
            races.append([send(stack, target, *deletion(what, export)) for what in pair])
        for (first, second), clients in zip(pairs, races, strict=True):
            errors = [answer["error"] for client in clients if "error" in (answer := client.receive())]
            assert len(errors) == 1 if first == second else len(errors) <= 1, (first, second, errors)
            assert all("does not exist" in error["message"] for error in errors), errors
    wait_until_unused(target)
    before = target.rpc("framework_get_config", name="nvmf")
    target.kill()
    assert target.start().rpc("framework_get_config", name="nvmf") == before


def connect_in_steps(stack, export):
    """Yields wherever the target is in the middle of something."""
    admin = stack.enter_context(Queue(export))
    yield
    data = nvme.connect_data(export.nqn, IDENTITY.nqn, IDENTITY.id)
    request = admin.submit(nvme.connect(0, 31), data, hold=True)
    admin.wait_r2t(request)
    yield
    admin.release(request)
    yield
    if admin.wait(request, None).status:
        return
    yield
    admin.execute(nvme.property_set(nvme.Property.CC, CC_ENABLE))
    io, twin = stack.enter_context(Queue(export)), stack.enter_context(Queue(export))
    yield
    if io.connect(IDENTITY, 1, request.result, status=None).status:
        return
    # This one waits in the target for the queue of its ID to go.
    twin.submit(nvme.connect(1, 31), nvme.connect_data(export.nqn, IDENTITY.nqn, IDENTITY.id, request.result))
    yield
    io.read(0, status=None)


@pytest.mark.parametrize("shares_port", [False, True], ids=["own port", "shared port"])
@pytest.mark.parametrize("what", ["subsystem", "listener", "host"])
def test_a_deletion_at_any_step_of_a_connect_leaves_the_host_no_controller(make_target, what, shares_port):
    target = make_target(cores=2)
    port = target.export("null").port if shares_port else None
    for steps in range(1, 7):
        export = export_to_host(target, target.export, "null", port=port)
        with contextlib.ExitStack() as stack:
            connecting = connect_in_steps(stack, export)
            for _ in range(steps):
                next(connecting)
            method, params = deletion(what, export)
            target.rpc(method, **params)
            with contextlib.suppress(Closed):
                assert len(list(connecting)) <= 2, f"the connect went on after step {steps}"
            assert what == "subsystem" or not controller_ids(target, export)
            wait_until_unused(target)


def keep_connecting(export, stopping):
    while not stopping.is_set():
        with contextlib.suppress(Closed, ConnectionError), contextlib.ExitStack() as stack:
            list(connect_in_steps(stack, export))


@contextlib.contextmanager
def in_background(*tasks):
    """Each task is a function and its arguments, to which an event is added that tells it to end."""
    stopping = threading.Event()
    with ThreadPoolExecutor(len(tasks)) as pool:
        futures = [pool.submit(*task, stopping) for task in tasks]
        try:
            yield
        finally:
            stopping.set()
    for future in futures:
        future.result()


@pytest.mark.parametrize("rounds", [40, pytest.param(1000, marks=LONG)])
def test_deletions_at_random_moments_of_a_storm_of_connects(make_target, rounds):
    target = make_target(cores=2)
    generator = random.Random(rounds)
    export = export_to_host(target, target.export)
    with in_background(*[(keep_connecting, export)] * 3):
        for _ in range(rounds):
            time.sleep(generator.random() * 0.01)
            what = generator.choice(DELETIONS[:4])
            method, params = deletion(what, export)
            target.rpc(method, **params)
            if what == "subsystem":
                export_to_host(target, target.export_bdev, export.bdev, nqn=export.nqn, port=export.port)
            elif what == "namespace":
                target.add_namespace(export.nqn, export.bdev)
            elif what == "listener":
                assert not controller_ids(target, export)
                target.listen(export.nqn, port=export.port)
            else:
                assert not controller_ids(target, export)
                target.rpc("nvmf_subsystem_add_host", nqn=export.nqn, host=HOST)
        with Host(export, IDENTITY) as host:
            host.io.read(0)
    wait_until_unused(target)


@pytest.fixture
def stuck_io(make_target, cleanup, tmp_path):
    """A target with a write in a remote backend that is frozen, and that it would wait for for ever."""
    backend, target = make_target(), make_target(cores=2)
    disk, key = backend.export(), Key(tmp_path)
    backend.rpc("nvmf_subsystem_add_host", nqn=disk.nqn, host=HOST, **register(backend, dhchap_key=key))
    waiting = {"keep_alive_timeout_ms": 10**6, "action_on_timeout": "reset", "timeout_us": 10**9}
    target.rpc("bdev_nvme_set_options", ctrlr_loss_timeout_sec=-1, reconnect_delay_sec=1, **waiting)
    target.keys = register(target, dhchap_key=key)
    way = disk.listen_address | {"subnqn": disk.nqn, "hostnqn": HOST} | target.keys
    target.rpc("bdev_nvme_attach_controller", name="N", fabrics_connect_timeout_us=10**9, **way)
    (part,) = target.rpc("bdev_split_create", base_bdev="Nn1", split_count=1)
    export = export_to_host(target, target.export_bdev, part)
    io = cleanup.enter_context(Host(export, IDENTITY)).io
    io.read(0)
    backend.process.freeze()
    put_in_backend(io)
    return backend, target, export


@pytest.mark.parametrize("first", ["reset", pytest.param("keys", marks=pytest.mark.full)])
def test_sigterm_ends_every_call_that_waits_for_a_silent_backend(stuck_io, cleanup, first):
    _, target, export = stuck_io
    calls = [("bdev_nvme_reset_controller", {"name": "N"})] * 2
    calls += [("bdev_nvme_set_keys", {"name": "N"} | target.keys)] * 2
    calls = calls[2:] if first == "keys" else calls
    deletions = [deletion(what, export) for what in ("host", "listener", "namespace", "subsystem")]
    answers = [begin(cleanup, target, *call) for call in deletions + calls]
    target.stop()
    assert all(answer()["result"] for answer in answers[:4])
    assert "the target is stopping" in answers[4]()["error"]["message"]
    assert all(answer()["id"] == 1 for answer in answers[5:])


@pytest.mark.full
def test_two_detaches_end_the_deletions_that_wait_for_a_silent_backend(stuck_io, cleanup):
    _, target, export = stuck_io
    waiting = [begin(cleanup, target, *deletion(what, export)) for what in ("namespace", "listener")]
    detaches = [send(cleanup, target, "bdev_nvme_detach_controller", {"name": "N"}) for _ in range(2)]
    assert sorted("error" in client.receive() for client in detaches) == [False, True]
    assert all(answer()["result"] for answer in waiting)
    assert not target.rpc("bdev_get_bdevs")


@pytest.mark.full
def test_a_deletion_that_a_silent_backend_holds_is_answered_and_ends_when_it_wakes(stuck_io, cleanup):
    backend, target, export = stuck_io
    calls = [deletion(what, export) for what in ("host", "listener", "namespace", "subsystem")]
    calls.append(("bdev_split_delete", {"base_bdev": "Nn1"}))
    for answer in [begin(cleanup, target, *call) for call in calls]:
        error = answer()["error"]
        assert "its writes may yet land" in error["message"]
    assert error["code"] == -errno.ETIMEDOUT
    with pytest.raises(RpcError, match="still being deleted"):
        target.rpc("nvmf_create_subsystem", nqn=export.nqn)
    backend.process.send_signal(signal.SIGCONT)
    wait_until(lambda: target.log.count("has ended") == 4, "the deletions to end")
    assert cleanup.enter_context(Host(target.export_bdev("Nn1", nqn=export.nqn))).io.read(0) == b"x" * 512


def many_disks(directory, count):
    """The entries of a configuration with files, RAM disks and layers."""
    entries, port = [entry("nvmf_create_transport", trtype="TCP")], free_port()
    for number in range(count):
        nqn, name = f"nqn.2016-06.io.spdk:disk{number}", f"Disk{number}"
        if number % 3:
            entries.append(entry("bdev_malloc_create", name=name, num_blocks=64, block_size=512))
        else:
            (directory / name).write_bytes(bytes(32768))
            entries.append(entry("bdev_aio_create", name=name, filename=str(directory / name)))
        entries += [
            entry("bdev_error_create", base_name=name),
            entry("nvmf_create_subsystem", nqn=nqn, allow_any_host=True),
            entry("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": f"EE_{name}"}),
            entry("nvmf_subsystem_add_listener", nqn=nqn, listen_address=address(port)),
        ]
    return entries


def namespace_count(target):
    return sum(len(subsystem.get("namespaces", [])) for subsystem in target.rpc("nvmf_get_subsystems"))


@pytest.mark.parametrize("moments", seeds(4, 104), ids=["few", "many"])
@pytest.mark.parametrize("stage", ["seeding", "restoring"])
def test_sigterm_during_the_start_is_clean_and_the_next_start_is_whole(make_target, tmp_path, stage, moments):
    count = 30
    config = write_config(tmp_path / "config.json", *many_disks(tmp_path, count))
    target = make_target("-c", config, start=False)
    began = time.monotonic()
    target.start("--state-dir", tmp_path / "restoring")
    duration = time.monotonic() - began  # It only spreads the moments over the start.
    target.stop()
    for seed in moments:
        state = tmp_path / (stage if stage == "restoring" else f"seeding{seed}")
        with Process(NVMF_TGT, "-r", target.socket, "-c", config, "--state-dir", state) as process:
            time.sleep(random.Random(seed).random() * duration)
            process.send_signal(signal.SIGTERM)
            status = process.wait(None)
            # Before main() the signal ends it, and it has done nothing.
            assert status == 0 or (status, process.output) == (-signal.SIGTERM, ""), (seed, process.output)
        if stage == "seeding" or seed == moments[-1]:
            target.start("--state-dir", state)
            wait_until(lambda: namespace_count(target) == count, f"every namespace, with seed {seed}")
            target.stop()


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--check"], 1)], ids=["start", "check"])
def test_sigterm_ends_a_start_that_waits_for_its_configuration(tmp_path, flags, status):
    os.mkfifo(tmp_path / "config")
    with Process(NVMF_TGT, "-r", "rpc.sock", "-c", "config", *flags, cwd=tmp_path) as process:
        with (tmp_path / "config").open("w"):  # This returns once the target has opened it too.
            process.send_signal(signal.SIGTERM)
            process.wait(status)
        assert "still waits for its input" in process.output


def test_a_detach_waits_for_an_attach_only_until_its_connect_timeout(target):
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        RpcClient(target.socket) as other,
        ThreadPoolExecutor() as pool,
    ):
        way = {"trtype": "tcp", "traddr": "127.0.0.1", "trsvcid": str(silent.getsockname()[1])}
        way |= {"subnqn": "nqn.2016-06.io.spdk:silent", "fabrics_connect_timeout_us": 1_000_000}
        attach = pool.submit(other, "bdev_nvme_attach_controller", name="N", **way)
        with silent.accept()[0], pytest.raises(RpcError) as refusal:
            target.rpc("bdev_nvme_detach_controller", name="N")
        assert refusal.value.code == -errno.ENODEV
        assert isinstance(attach.exception(), RpcError)
    assert target.rpc("bdev_nvme_get_controllers") == []


def keep_changing(target, seed, acknowledged, stopping):
    """Makes and deletes exports. `acknowledged` says by NQN whether each must exist, where that is known."""
    generator = random.Random(seed)
    with contextlib.suppress(ConnectionError, FileNotFoundError), RpcClient(target.socket) as client:
        try:
            while not stopping.is_set():
                name = f"{generator.getrandbits(64):x}"
                nqn = f"nqn.2016-06.io.spdk:{name}"
                client("bdev_malloc_create", name=name, num_blocks=64, block_size=512)
                client("nvmf_create_subsystem", nqn=nqn)
                client("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": name})
                is_kept = generator.random() < 0.1
                if not is_kept:
                    client("nvmf_delete_subsystem", nqn=nqn)
                    client("bdev_malloc_delete", name=name)
                acknowledged[nqn] = is_kept
        except RpcError as error:
            assert "stopping" in error.message or "shutting down" in error.message


@pytest.mark.parametrize("moments", seeds(4, 104), ids=["few", "many"])
def test_sigterm_amid_calls_connects_and_io_keeps_all_that_was_acknowledged(make_target, tmp_path, moments):
    backend = make_target()
    remote = backend.export("aio", MiB)
    way = remote.listen_address | {"subnqn": remote.nqn}
    for seed in moments:
        target = make_target("--state-dir", tmp_path / f"state{seed}", cores=2)
        export = target.export(("aio", "uring")[seed % 2], MiB)
        far = target.export_bdev(*target.rpc("bdev_nvme_attach_controller", name="N", **way))
        subsystems = {}
        tasks = [(keep_changing, target, 2 * seed + n, subsystems) for n in range(2)]
        with contextlib.ExitStack() as stack:
            queues = [stack.enter_context(Host(where)).io for where in (export, far)]
            loads = [stack.enter_context(Load(queue, may_close=True)) for queue in queues]
            stack.enter_context(in_background((keep_connecting, export), (keep_connecting, far), *tasks))
            wait_until(lambda known=subsystems: any(list(known.values())), "a subsystem that must stay")
            time.sleep(random.Random(seed).random() * 0.05)
            target.stop()
        for load, path in zip(loads, (export.path, remote.path), strict=True):
            load.check_file(path)
        found = {subsystem["nqn"] for subsystem in target.start().rpc("nvmf_get_subsystems")}
        assert {nqn: nqn in found for nqn in subsystems} == subsystems, f"seed {seed}"
        target.stop()


def test_a_closed_hosts_flush_of_all_namespaces_stays_out_of_one_that_is_being_removed(target, connect):
    first, second = (target.create_bdev("aio", write_cache=True)[0] for _ in range(2))
    target.rpc("bdev_delay_create", base_bdev_name=second, name="slow", **latencies(read=1000))
    for base in (first, "slow"):
        target.rpc("bdev_error_create", base_name=base)
        target.rpc("bdev_error_inject_error", name=f"EE_{base}", io_type="flush", error_type="pending", num=1)
    export = target.export_bdev(f"EE_{first}")
    target.add_namespace(export.nqn, "EE_slow")
    flusher, reader = connect(export), connect(export)
    flusher.io.submit(command(Io.FLUSH, nvme.ALL_NAMESPACES))
    read = reader.io.submit(nvme.blocks(Io.READ, 0, 1, nsid=2), length=512)
    for host in (flusher, reader):
        host.io.execute(command(0x7E, 1), status=Status.INVALID_OPCODE)  # Commands are taken in their order.
    flusher.admin.reset()
    wait_until_gone(target, flusher)
    with ThreadPoolExecutor() as threads:
        removal = threads.submit(target.ctl, "nvmf_subsystem_remove_ns", export.nqn, "2")
        wait_until(lambda: reader.active_namespaces() == [1], "the removal to begin")
        target.rpc("bdev_error_resume_pending", name=f"EE_{first}")
        reader.io.execute(command(Io.FLUSH, 1))
        for kind in ("avg_read", "p99_read"):
            target.rpc("bdev_delay_update_latency", delay_bdev_name="slow", latency_type=kind, latency_us=0)
        reader.io.wait(read)
        removal.result()
