"""heddlectl upgrade: what hosts and clients find afterwards. test_upgrade_faults.py has what goes wrong."""

import contextlib
import os
import select
import shutil
import signal
import socket
import urllib.request
from pathlib import Path

import pytest

from support import NVMF_TGT, KiB, MiB, Process, RpcClient, free_port, wait_until
from support.arrays import Mirror, describe
from support.backends import controller_ids, export_slow, put_in_backend
from support.keys import HOST_NQN, Key, admit, algorithms_in_use
from support.lvol import Store, pattern
from support.model import Check, Settings
from support.perf import perf_command
from support.raw import Feature, Identity, Io, Load, Log, Queue, Status, command, nvme
from support.raw import reservations as pr
from support.raw.dhchap import Transaction
from support.tls import secure_export, tls_key
from support.upgrade import AwkwardLoad, daemon_pid, daemons, has_ended, upgrade

DIGESTS = {"header_digest": True, "data_digest": True}
NAMESPACE_NOTICES = 1 << 8


@pytest.mark.parametrize("has_state", [False, True], ids=["without a state directory", "with one"])
def test_verified_io_goes_on_through_upgrades(make_target, connect, tmp_path, has_state):
    target = make_target(*(["--state-dir", tmp_path / "state"] if has_state else []), cores=2)
    hosts = [connect(target.export(kind), hpda=3, **DIGESTS) for kind in ("malloc", "aio", "uring")]
    with contextlib.ExitStack() as stack:
        loads = [stack.enter_context(Load(host.io)) for host in hosts]
        loads += [stack.enter_context(AwkwardLoad(host.add_queue(), 1024)) for host in hosts]
        pids = {target.pid}
        for _ in range(5):
            result = upgrade(target)
            assert (result["connections_kept"], result["connections_closed"]) == (9, 0)
            pids.add(daemon_pid(target))
        for load in loads:
            load.advance()
    assert len(pids) == 6
    assert not target.rpc("heddle_get_incidents")


def test_the_command_says_what_will_reconnect_and_what_has_happened(target, connect, tmp_path):
    io = connect(target.export()).io
    psk = tls_key(tmp_path)
    secure = secure_export(target, psk=psk)
    flags = f"-q 2 -o 4096 -w randread -t 50 -E -Q 1000 --psk-path {psk.path}"
    with Process(*perf_command(flags, f"{secure.trid} hostnqn:{HOST_NQN}")):
        wait_until(lambda: len(target.rpc("heddle_get_counters")["connections"]) == 2, "the TLS host")
        said = target.ctl("upgrade", "--check").stdout
        assert f"Will reconnect (TLS): host {HOST_NQN} at 127.0.0.1 on {secure.nqn}" in said
        assert daemon_pid(target) == target.pid
        said = target.ctl("upgrade").stdout
        assert f"process {daemon_pid(target)} has taken over 2 connections and closed 2" in said
        wait_until(lambda: controller_ids(target, secure) == [2], "the TLS host to come back")
    io.read(0)


def test_the_program_at_the_first_path_is_run_unless_another_is_named(make_target, tmp_path):
    link, first, second = (tmp_path / name for name in ("nvmf_tgt", "first", "second"))
    for copy in (first, second):
        shutil.copy(NVMF_TGT, copy)
    link.symlink_to(first)
    target = make_target(program=link)
    link.unlink()
    link.symlink_to(second)
    for arguments, expected in [((), second), (("./first",), first), ((), first)]:
        target.ctl("upgrade", *arguments, cwd=tmp_path)
        assert Path(f"/proc/{daemon_pid(target)}/exe").resolve() == expected


def test_a_stream_may_be_cut_anywhere(target, connect):
    host = connect(target.export(), **DIGESTS)
    cuts = [3, 8, 40, 74, 76, 80, 2000, -5, -4, -1]
    sent = []
    for number, cut in enumerate(cuts):
        for by_r2t in (False, True):
            queue, data, lba = host.add_queue(), os.urandom(4 * KiB), 16 * number + 8 * by_r2t
            write = queue.prepare(nvme.blocks(Io.WRITE, lba, 8), data, hold=by_r2t)
            stream = write.capsule
            if by_r2t:
                queue.send(stream)
                tag = queue.wait_r2t(write)[0]
                queue.send(queue.h2c_data(write.cid, tag, 0, data[:512], last=False))
                stream = queue.h2c_data(write.cid, tag, 512, data[512:])
            queue.send(stream[:cut])
            sent.append((queue, write, stream[cut:], lba, data))
    host.keep_alive()
    upgrade(target)
    upgrade(target)
    for queue, write, rest, lba, data in sent:
        queue.send(rest)
        assert queue.wait(write).sqhd == 2
        assert queue.read(lba, 8) == data


def test_a_damaged_digest_still_fails_its_command(target, connect):
    io = connect(target.export(), **DIGESTS).io
    write = io.prepare(nvme.blocks(Io.WRITE, 0, 1), b"d" * 512)
    io.send(write.capsule[:100] + b"!" + write.capsule[101:200])
    upgrade(target)
    io.send(write.capsule[200:])
    io.wait(write, Status.TRANSIENT_TRANSPORT_ERROR)
    assert io.read(0) == bytes(512)


@pytest.mark.parametrize("hold", [(True, False), (False, True), (True, True)])
def test_a_fused_pair_stays_a_pair(target, connect, hold):
    io = connect(target.export()).io
    old = io.submit_pair(0, bytes(512), b"a" * 512, hold=hold)
    waiting = [request for request, is_held in zip(old, hold, strict=True) if is_held]
    for request in waiting:
        io.wait_r2t(request)
    first = io.submit_write(1, bytes(512), opcode=Io.COMPARE, fuse=nvme.FUSED_FIRST)
    upgrade(target)
    io.release(waiting.pop())
    upgrade(target)
    for request in waiting:
        io.release(request)
    for request in old:
        io.wait(request)
    second = io.submit_write(1, b"b" * 512, fuse=nvme.FUSED_SECOND)
    for request in (first, second):
        io.wait(request)
    assert io.read(0, 2) == b"a" * 512 + b"b" * 512


def test_answers_that_a_host_has_not_read_come_whole_and_waiting_commands_run(make_target, connect):
    target = make_target("--wait-for-rpc")
    target.rpc("iobuf_set_options", large_pool_count=32)
    target.rpc("framework_start_init")
    io = connect(target.export(), **DIGESTS).io
    data = os.urandom(128 * KiB)
    io.write(0, data)
    reads = [io.submit_read(0, 256) for _ in range(120)]
    select.select([io.socket], [], [])
    upgrade(target)
    upgrade(target)
    assert all(io.wait(read).data == data for read in reads)


def test_a_write_in_the_backend_ends_once_and_before_the_new_process_begins(target, connect):
    io = connect(export_slow(target, write=0.3)).io
    write = put_in_backend(io)
    upgrade(target)
    io.wait(write)
    assert io.read(0) == b"x" * 512
    assert target.rpc("heddle_get_counters")["connections"][0]["writes"] == 0


def test_a_controller_keeps_its_id_features_logs_and_event_requests(target, connect):
    export = target.export()
    connect(export).close()
    host = connect(export)
    event = host.request_event(NAMESPACE_NOTICES)
    host.set_feature(Feature.TEMPERATURE_THRESHOLD, 400)
    host.io.write(0, bytes(128 * KiB))
    host.io.execute(command(0x7E, 1), status=Status.INVALID_OPCODE)

    def view():
        identify = host.identify(0x01), host.identify(0x00, 1), host.descriptors()
        logs = host.get_log(Log.ERROR, 128), host.smart().writes
        return (
            identify,
            logs,
            host.get_feature(Feature.TEMPERATURE_THRESHOLD),
            host.get_property(nvme.Property.CC),
        )

    before = view()
    upgrade(target)
    assert view() == before
    assert host.is_pending(event)
    target.add_namespace(export.nqn, target.create_bdev("null")[0])
    host.wait_event(event)
    upgrade(target)
    assert host.changed_namespaces() == [2]
    host.add_queue().read(0, nsid=2)
    assert connect(export).cntlid == host.cntlid + 1


def test_a_disk_that_has_grown_meanwhile_is_announced(target, connect):
    export = target.export("aio")
    host = connect(export)
    event = host.request_event(NAMESPACE_NOTICES)
    os.truncate(export.path, 32 * MiB)
    upgrade(target)
    host.wait_event(event)
    assert host.namespace().nsze * 512 == 32 * MiB


def test_reservations_that_are_saved_nowhere_hold(target, connect):
    export = target.export()
    holder, other = connect(export), connect(export)
    for key, host in enumerate((holder, other), 1):
        host.io.execute(*pr.register(pr.REGISTER, new_key=key))
    holder.io.execute(*pr.acquire(pr.PREEMPT, 1, pr.EXCLUSIVE_ACCESS, victim=2))
    holder.io.execute(*pr.acquire(pr.ACQUIRE, 1, pr.EXCLUSIVE_ACCESS))
    before = pr.report(holder.io)
    upgrade(target)
    assert pr.report(holder.io) == before
    other.io.read(0, status=Status.RESERVATION_CONFLICT)
    assert [entry.type for entry in pr.notifications(other)] == [pr.REGISTRATION_PREEMPTED]


def test_an_authenticated_host_stays_though_its_key_file_has_gone(target, tmp_path):
    key = Key(tmp_path)
    export = admit(target, target.export(), dhchap_key=key)
    with Queue(export) as admin:
        admin.connect(Identity(HOST_NQN), kato=3_600_000)
        Transaction(admin, HOST_NQN, key).run()
        key.path.unlink()
        upgrade(target)
        admin.execute(nvme.property_get(nvme.Property.VS))
        assert algorithms_in_use(target, export) == [("sha256", "null")]
        Transaction(admin, HOST_NQN, key).run()
        target.rpc("nvmf_subsystem_remove_host", nqn=export.nqn, host=HOST_NQN)
        admin.expect_end()
    assert key.encoded not in target.log


def test_a_connection_before_connect_and_a_discovery_controller_carry_over(target, connect):
    export = target.export()
    discovery = connect(export, discovery=True)
    generation = discovery.discovery_header().genctr
    with Queue(export) as early:
        upgrade(target)
        early.connect(Identity())
    assert discovery.discovery_header().genctr == generation


def test_a_silent_host_still_expires(target, connect):
    target.create_transport(kas=1, min_kato=1000)
    host = connect(target.export(), kato=1000)
    upgrade(target)
    host.admin.expect_end()


def test_zero_copy_goes_on_counting(make_target, connect):
    target = make_target("--wait-for-rpc")
    target.rpc("sock_impl_set_options", impl_name="posix", enable_zerocopy_send_server=True)
    target.rpc("framework_start_init")
    io = connect(target.export()).io
    for _ in range(3):
        assert io.read(0, 256) == bytes(128 * KiB)
        wait_until(
            lambda: not target.rpc("heddle_get_counters")["reactors"][0]["buffer_bytes_in_use"], "notices"
        )
        assert upgrade(target)["connections_closed"] == 0


def test_a_ram_disk_keeps_its_data_and_identity_and_ends_in_private_memory(target, connect):
    export = target.export(size=1024 * MiB + 512)
    host = connect(export)
    places = {lba: os.urandom(512) for lba in (0, 4095, 4096, 1_000_000, export.size // 512 - 1)}
    for lba, data in places.items():
        host.io.write(lba, data)
    before = target.rpc("bdev_get_bdevs")
    upgrade(target)
    host.io.execute(nvme.blocks(Io.WRITE_ZEROES, 999_000, 2000))
    places[1_000_000] = bytes(512)
    maps = Path(f"/proc/{daemon_pid(target)}/maps")
    wait_until(lambda: "heddle-ram-disk" not in maps.read_text(), "the memory to be private again")
    assert {lba: host.io.read(lba) for lba in places} == places
    assert target.rpc("bdev_get_bdevs") == before
    status = Path(f"/proc/{daemon_pid(target)}/status").read_text()
    assert int(status.split("RssAnon:")[1].split()[0]) * KiB < 256 * MiB


@pytest.mark.parametrize("kind", ["aio", "malloc"])
def test_volumes_and_their_snapshots_carry_over(target, connect, kind):
    store = Store(target, connect, kind=kind)
    disk = store.disk("volume")
    disk.write(8 * MiB, pattern(1))
    store.snapshot("volume", "before")
    with Load(disk.io) as load:
        for _ in range(2):
            upgrade(target)
            load.advance()
    assert disk.read(8 * MiB) == store.open("before").read(8 * MiB) == pattern(1)


def test_a_mirror_needs_no_resync_and_the_command_names_the_scrub_and_move_that_end(
    make_target, connect, tmp_path
):
    target = make_target("--state-dir", tmp_path / "state")
    mirror = Mirror(target, size=32 * MiB, superblock=True)
    for member in range(2):  # A scrub skips holes, and would end at once.
        mirror.write(member, 8 * MiB // 512, b"s" * 24 * MiB)
    (tmp_path / "moving.img").write_bytes(os.urandom(16 * MiB))
    export = target.export("aio", path=tmp_path / "moving.img")
    with Load(connect(mirror.export).io) as load:
        target.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=1, process_window_size_kb=128)
        target.rpc("heddle_raid_start_scrub", name="md")
        target.rpc("heddle_start_move", name=export.bdev, destination=target.create_bdev("aio")[0])
        said = target.ctl("upgrade").stdout
        load.advance()
    assert "the scrub of md" in said and f"the move of {export.bdev}" in said
    assert mirror.states() == ["in_sync"] * 2 and describe(target, "md")["copied_bytes"] == 0
    assert mirror.is_equal()
    assert connect(export).io.read(0) == export.path.read_bytes()[:512]


def test_commands_that_wait_for_a_rate_limit_do_not_hold_it_up(target, connect):
    export = target.export()
    io = connect(export).io
    target.rpc("bdev_set_qos_limit", name=export.bdev, rw_ios_per_sec=1)
    writes = [io.submit_write(lba, bytes([lba]) * 512) for lba in range(100)]
    io.wait(writes[0])
    upgrade(target, timeout_ms=10_000)
    target.rpc("bdev_set_qos_limit", name=export.bdev, rw_ios_per_sec=0)
    for write in writes:
        io.wait(write)
    assert io.read(0, 100) == b"".join(bytes([lba]) * 512 for lba in range(100))


def test_a_disk_on_another_target_carries_over(make_target, target, connect):
    remote = make_target().export()
    (name,) = target.rpc(
        "bdev_nvme_attach_controller", name="Far", subnqn=remote.nqn, **remote.listen_address
    )
    with Load(connect(target.export_bdev(name)).io) as load:
        assert (
            "Will connect anew during the pause: NVMe controller Far at 127.0.0.1"
            in target.ctl("upgrade").stdout
        )
        load.advance()


def test_upgrades_leave_no_descriptor_behind(target, connect):
    for kind in ("null", "aio", "uring"):
        connect(target.export(kind)).add_queue()
    counts = []
    for _ in range(3):
        upgrade(target)
        counts.append(len(os.listdir(f"/proc/{daemon_pid(target)}/fd")))
    assert len(set(counts)) == 1


@pytest.mark.full
@pytest.mark.timeout(3600)
def test_a_hundred_upgrades_lose_nothing_under_every_fault(tmp_path):
    with Check(tmp_path, 1, Settings(steady_target=False)) as check:
        check.upgrade_rounds(100)
    print(check.summary())


def test_saved_settings_apply_where_the_hosts_allow_it(make_target, connect, tmp_path):
    target = make_target("--state-dir", tmp_path / "state")
    host = connect(target.export())
    wanted = {"trtype": "TCP", "max_queue_depth": 256, "max_io_size": 16 * KiB}
    target.rpc("heddle_set_for_next_start", method="nvmf_create_transport", params=wanted)
    upgrade(target)
    (transport,) = target.rpc("nvmf_get_transports")
    assert (transport["max_queue_depth"], transport["max_io_size"]) == (256, 128 * KiB)
    host.io.write(0, bytes(128 * KiB))
    host.close()
    wait_until(lambda: not controller_ids(target, host.export), "the host to go")
    upgrade(target)
    assert target.rpc("nvmf_get_transports")[0]["max_io_size"] == 16 * KiB


def test_clients_and_the_metrics_port_carry_over(make_target):
    port = free_port()
    target = make_target("--metrics", f"127.0.0.1:{port}")
    target.rpc("log_set_level", level="INFO")
    with RpcClient(target.socket) as client:
        client.socket.sendall(b'{"jsonrpc": "2.0", "id": 7, "method": "log_get')
        upgrade(target)
        client.socket.sendall(b'_level"}')
        assert client.receive()["result"] == "INFO"
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        assert b"heddle_" in response.read()


def test_the_first_process_id_stands_for_the_target(target):
    for _ in range(3):
        upgrade(target)
    pid = daemon_pid(target)
    wait_until(lambda: daemons(target) == [pid], "one daemon")
    target.kill()
    wait_until(lambda: has_ended(target), "the daemon to end with its parent")
    target.start()
    upgrade(target)
    os.kill(daemon_pid(target), signal.SIGKILL)
    target.wait(-signal.SIGKILL)


def test_a_stop_right_after_an_upgrade_is_not_lost(target):
    for _ in range(5):
        upgrade(target)
        target.stop()
        target.start()


def test_systemd_is_told_the_new_process_and_the_old_one_ends(make_target, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0heddle-test-{os.getpid()}")
        environment = {"NOTIFY_SOCKET": f"@heddle-test-{os.getpid()}"}
        target = make_target(prefix=["sh", "-c", 'SYSTEMD_EXEC_PID=$$ exec "$@"', "sh"], env=environment)
        pid = upgrade(target)["pid"]
        try:
            target.wait()
            assert [manager.recv(64) for _ in range(3)] == [b"READY=1", b"MAINPID=%d" % pid, b"READY=1"]
        finally:
            os.kill(pid, signal.SIGTERM)
        wait_until(lambda: not daemons(target), "the new process to end")
