"""Upgrades that fail: a bad program, a backend that hangs, and either process killed at each message."""

import contextlib
import fcntl
import os
import signal
from pathlib import Path

import pytest

from support import BUILD, NVMF_TGT, MiB, RpcClient, RpcError, wait_until
from support.arrays import member_states, wait_in_sync
from support.backends import export_slow, put_in_backend, set_write_latency
from support.hung import HungStorage, needs_mounts
from support.process import preloading
from support.raw import Io, Load, Status, command, nvme
from support.upgrade import AwkwardLoad, daemon_pid, daemons, has_ended, upgrade

HELLO, CONFIGURATION, READY, EARLY, OPENED, STATE, LOADED, GO, SERVING = range(9)


@pytest.fixture
def faults(tmp_path):
    (tmp_path / "faults").mkdir()
    return tmp_path / "faults"


@pytest.fixture
def target(make_target, tmp_path, faults):
    environment = preloading(BUILD / "test/e2e/preload/libupgrade_faults.so")
    return make_target(
        "--state-dir", tmp_path / "state", env=environment | {"HEDDLE_UPGRADE_FAULTS": str(faults)}
    )


def script(path, text, mode=0o755):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(mode)
    return path


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


def is_stopped_by_fault(target, faults):
    return not any(faults.iterdir()) and state_of(target.pid) == "T"


def test_a_bad_program_changes_nothing_and_the_command_says_why(target, connect, tmp_path):
    with Load(connect(target.export()).io) as load:
        for program, reason in [
            (tmp_path / "missing", "No such file"),
            (tmp_path, "is not a program"),
            (script(tmp_path / "open", "", 0o757), "others must not be able to write it"),
            (script(tmp_path / "quits", "exit 3"), "ended with status 3"),
            (
                script(tmp_path / "babbles", "echo not a hand-over, but long enough for a header >&3"),
                "broke off",
            ),
            (script(tmp_path / "flags", f"exec {NVMF_TGT} --nonsense"), "ended with status 2"),
        ]:
            assert reason in target.ctl("upgrade", program, status=1).stderr
        load.advance()
    assert daemons(target) == [target.pid]


def test_another_version_is_refused_and_a_restart_offered(target, faults):
    (faults / f"version-{HELLO}").touch()
    assert "hand-over version 1002" in (said := target.ctl("upgrade", status=1).stderr)
    assert "Restart the target" in said
    assert daemons(target) == [target.pid]


def test_a_program_that_lacks_a_method_refuses_before_any_pause(make_target, tmp_path):
    target = make_target("--module", BUILD / "test/e2e/modules/libguard.so")
    target.rpc("bdev_guard_create", name="guard", base_bdev_name=target.create_bdev()[0])
    with pytest.raises(RpcError, match=r"runs as before.*refuses: bdev guard"):
        upgrade(target, program=str(script(tmp_path / "plain", f"exec {NVMF_TGT} -r {target.socket}")))
    upgrade(target)
    assert len(target.rpc("bdev_get_bdevs")) == 2


def test_a_backend_that_does_not_drain_pauses_nobody(target, connect):
    slow = export_slow(target, write=3600)
    io = connect(slow).io
    write = put_in_backend(io)
    with Load(connect(target.export()).io) as load:
        assert (
            f"bdev '{slow.bdev}' has not finished"
            in target.ctl("upgrade", "--timeout-ms", 300, status=1).stderr
        )
        load.advance()
    set_write_latency(target, slow, 0)
    io.wait(write)
    assert daemons(target) == [target.pid]
    upgrade(target)
    assert io.read(0) == b"x" * 512


@pytest.mark.parametrize("fault", ["removed", "damaged"])
def test_the_journal_is_written_anew_for_the_new_process(target, connect, tmp_path, fault):
    export = target.export()
    io = connect(export).io
    io.write(0, b"x" * 512)
    journal = tmp_path / "state/journal"
    if fault == "removed":
        journal.unlink()
    else:
        journal.write_bytes(journal.read_bytes().replace(b"method", b"METHOD"))
    upgrade(target)
    assert io.read(0) == b"x" * 512
    target.stop()
    target.start()
    assert [bdev["name"] for bdev in target.rpc("bdev_get_bdevs")] == [export.bdev]


def test_a_state_directory_that_cannot_be_written_pauses_nobody(target, connect, tmp_path):
    io = connect(target.export()).io
    io.write(0, b"x" * 512)
    (tmp_path / "state/journal").unlink()
    (tmp_path / "state/journal").mkdir()
    with pytest.raises(RpcError, match=r"runs as before.*cannot write state file"):
        upgrade(target)
    assert daemons(target) == [target.pid]
    (tmp_path / "state/journal").rmdir()
    upgrade(target)
    assert io.read(0) == b"x" * 512


@needs_mounts
def test_a_program_on_storage_that_hangs_holds_up_no_other_call(fuse, target):
    program = fuse.create().with_name("missing")
    with RpcClient(target.socket) as client:
        with fuse.hung():
            client.send("heddle_upgrade", program=str(program))
            wait_until(lambda: f"upgrading to {program}" in target.log, "the upgrade to begin")
            assert target.rpc("bdev_get_bdevs") == []
        assert "runs as before" in client.receive()["error"]["message"]


def test_a_file_that_was_deleted_is_not_passed_on_as_sound(target):
    target.export("aio").path.unlink()
    assert "was deleted or replaced" in target.ctl("upgrade", status=1).stderr


@needs_mounts
@pytest.mark.parametrize("kind", ["fuse", "frozen"])
def test_storage_that_hangs_while_it_is_idle_pauses_nobody(cleanup, make_target, connect, tmp_path, kind):
    storage = cleanup.enter_context(HungStorage(kind, tmp_path))
    target = make_target()
    target.export("aio", path=storage.create())
    with Load(connect(target.export()).io) as load:
        with storage.hung():
            assert "runs as before" in target.ctl("upgrade", "--timeout-ms", 300, status=1).stderr
            load.advance()
        upgrade(target)
        load.advance()


@needs_mounts
def test_a_disk_that_is_pending_on_hung_storage_is_tried_after_the_pause(cleanup, target, faults, tmp_path):
    storage = cleanup.enter_context(HungStorage("frozen", tmp_path))
    path = storage.create()
    link = tmp_path / "link"
    link.symlink_to(path)
    target.rpc("bdev_aio_create", name="late", filename=str(link))
    target.stop()
    link.unlink()
    target.start()
    with storage.hung(), RpcClient(target.socket) as client:
        # The old process has stopped trying by now, so only the new one meets the frozen file.
        (faults / f"stop-before-{STATE}").touch()
        client.send("heddle_upgrade", timeout_ms=30_000)
        wait_until(lambda: is_stopped_by_fault(target, faults), "the old process to stop")
        link.symlink_to(path)
        (faults / f"stop-before-{GO}").touch()
        os.kill(target.pid, signal.SIGCONT)
        wait_until(lambda: is_stopped_by_fault(target, faults), "the new process to load")
        was_opened = is_locked(path)
        os.kill(target.pid, signal.SIGCONT)
        assert "result" in client.receive()
        assert not was_opened
    wait_until(lambda: target.rpc("bdev_get_bdevs"), "the disk to be opened")


@contextlib.contextmanager
def held_before_the_pause(target, faults):
    """The new process has opened the files. Yields a function that lets it go on, and returns the answer."""

    def stopped():
        return [pid for pid in daemons(target) if state_of(pid) == "T"]

    def finish():
        os.kill(new, signal.SIGCONT)
        return client.receive()

    (faults / f"stop-before-{OPENED}").touch()
    with RpcClient(target.socket) as client:
        client.send("heddle_upgrade")
        (new,) = wait_until(stopped, "the new process to open the files")
        yield finish


@pytest.fixture
def fuse(cleanup, tmp_path):
    return cleanup.enter_context(HungStorage("fuse", tmp_path))


@needs_mounts
def test_a_file_that_begins_to_hang_holds_up_neither_the_upgrade_nor_the_parent(
    fuse, target, connect, faults
):
    stuck = connect(target.export("aio", path=fuse.create())).io
    with held_before_the_pause(target, faults) as finish, fuse.hung():
        assert "result" in finish()
        comm = Path(f"/proc/{target.pid}/comm")
        wait_until(lambda: comm.read_text() == "nvmf_tgt-parent\n", "the first process to become the parent")
        assert target.pid in daemons(target)  # It still has its command line, since a close hangs.
        write = stuck.submit_write(0, b"x" * 512)
    stuck.wait(write)
    wait_until(lambda: target.pid not in daemons(target), "the parent to give its memory back")


@pytest.mark.full
@needs_mounts
def test_a_parent_whose_worker_hangs_still_passes_a_stop_on(fuse, target, faults):
    target.create_bdev("aio", path=fuse.create())
    with held_before_the_pause(target, faults) as finish, fuse.hung():
        assert "result" in finish()
        target.process.send_signal(signal.SIGTERM)
        wait_until(lambda: "stopping on SIGTERM" in target.log, "the daemon to be told")
    target.wait()


@needs_mounts
def test_a_sync_that_fails_just_before_the_pause_is_not_forgotten(fuse, target, connect, faults):
    io = connect(target.export("aio", path=fuse.create(), bdev={"write_cache": True})).io
    with held_before_the_pause(target, faults) as finish:
        fuse.fail_next_sync()
        io.write(0, b"x" * 512, flags=nvme.FUA, status=Status.WRITE_FAULT)
        assert "result" in finish()
    io.execute(command(Io.FLUSH, 1), status=Status.WRITE_FAULT)


@pytest.fixture
def closing(tmp_path):
    """While this file exists, a disk of the probe module does not close."""
    return tmp_path / "closing"


@pytest.fixture
def probe_target(make_target, closing):
    target = make_target("--module", BUILD / "test/e2e/modules/libprobe.so", env={"PROBE_HOLD": str(closing)})
    target.rpc("bdev_probe_join", settings={})
    target.rpc("bdev_probe_create", name="stuck")
    return target


def test_the_old_program_goes_on_without_a_backend_that_hangs_while_it_closes(probe_target, closing, connect):
    target = probe_target
    stuck = connect(target.export_bdev("stuck")).io
    with Load(connect(target.export("aio")).io) as file, Load(connect(target.export()).io) as ram_disk:
        closing.touch()
        said = target.ctl("upgrade", status=1).stderr
        assert "the old program goes on: a backend has not closed" in said and "it has: 'stuck'" in said
        file.advance()
        ram_disk.advance()
    assert "has not finished closing it" in str(target.rpc("heddle_get_pending"))
    assert "stuck" not in [bdev["name"] for bdev in target.rpc("bdev_get_bdevs")]
    assert "has yet to close a backend" in target.ctl("upgrade", status=1).stderr
    closing.unlink()
    wait_until(lambda: not target.rpc("heddle_get_pending"), "the disk to be opened")
    stuck.write(0, b"x" * 512)
    wait_until(lambda: daemons(target) == [daemon_pid(target)], "one daemon")
    upgrade(target)


@pytest.mark.full
@needs_mounts
def test_a_mirror_whose_member_hangs_as_it_closes_comes_back_whole(fuse, target, connect, faults):
    size = 16 * MiB
    members = [target.create_bdev("aio", size, path=path)[0] for path in (None, fuse.create(size))]
    target.rpc("bdev_raid_create", name="md", raid_level="raid1", base_bdevs=members, superblock=True)
    wait_in_sync(target, "md")
    mirror = connect(target.export_bdev("md")).io
    with Load(connect(target.export("uring")).io) as load, held_before_the_pause(target, faults) as finish:
        mirror.write(0, b"x" * 512)  # So the close has a region to mark clean.
        with fuse.hung():
            assert f"'{members[1]}'" in finish()["error"]["message"]
            load.advance()
    wait_until(lambda: not target.rpc("heddle_get_pending"), "the members to be opened")
    wait_in_sync(target, "md")
    assert member_states(target, "md") == ["in_sync"] * 2
    assert mirror.read(0) == b"x" * 512


@pytest.mark.full
@pytest.mark.parametrize("earlier_upgrades", [0, 1])
def test_a_process_that_still_closes_a_backend_ends_with_the_target(probe_target, closing, earlier_upgrades):
    for _ in range(earlier_upgrades):
        upgrade(probe_target)
    closing.touch()
    probe_target.ctl("upgrade", status=1)
    probe_target.stop()
    wait_until(lambda: has_ended(probe_target), "all processes to end")


def test_a_stop_ends_an_upgrade_that_is_under_way(target, faults):
    (faults / f"stop-before-{READY}").touch()
    with RpcClient(target.socket) as client:
        client.send("heddle_upgrade")
        wait_until(lambda: not any(faults.iterdir()), "the new process to be stopped")
        target.stop()
        assert "told to stop" in client.receive()["error"]["message"]
    assert not daemons(target)


@pytest.mark.parametrize(
    "fault",
    [f"kill-{when}-{message}" for message in (HELLO, READY, OPENED) for when in ("before", "after")]
    + [f"kill-before-{LOADED}"],
)
def test_hosts_notice_nothing_if_the_new_process_dies_before_it_has_taken_over(
    target, connect, faults, fault
):
    hosts = [connect(target.export(kind)) for kind in ("malloc", "uring")]
    (faults / fault).touch()
    with contextlib.ExitStack() as stack:
        loads = [stack.enter_context(AwkwardLoad(host.io, 0)) for host in hosts]
        with pytest.raises(RpcError, match=r"not upgraded.*killed by signal 9"):
            upgrade(target)
        for load in loads:
            load.advance()
        pid = daemon_pid(target)
        wait_until(lambda: daemons(target) == [pid], "one daemon")
        assert Path(f"/proc/{pid}/comm").read_text() == "nvmf_tgt\n"
        upgrade(target)
        for load in loads:
            load.advance()


def test_the_old_program_goes_on_if_the_new_process_dies_once_it_has_loaded(target, connect, faults):
    (faults / f"stop-before-{GO}").touch()
    with Load(connect(target.export("aio")).io) as load, RpcClient(target.socket) as client:
        client.send("heddle_upgrade", timeout_ms=30_000)
        wait_until(lambda: is_stopped_by_fault(target, faults), "the old process to stop")
        (new,) = set(daemons(target)) - {target.pid}
        os.kill(new, signal.SIGKILL)
        wait_until(
            lambda: state_of(new) == "Z" and len(list(Path(f"/proc/{new}/task").iterdir())) == 1,
            "the new process to end",
        )
        os.kill(target.pid, signal.SIGCONT)
        assert "the old program goes on" in client.receive()["error"]["message"]
        load.advance()


def is_locked(path):
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_a_file_stays_locked_between_the_two_processes(target, faults):
    export = target.export("aio")
    (faults / f"stop-before-{STATE}").touch()
    with RpcClient(target.socket) as client:
        client.send("heddle_upgrade")
        wait_until(lambda: ") T " in Path(f"/proc/{target.pid}/stat").read_text(), "the old process to stop")
        was_locked = is_locked(export.path)
        os.kill(target.pid, signal.SIGCONT)
        assert "result" in client.receive()
    assert was_locked and is_locked(export.path)


@pytest.mark.parametrize(
    "fault",
    [
        f"kill-{when}-{message}"
        for message in (CONFIGURATION, EARLY, STATE, GO, SERVING)
        for when in ("before", "after")
    ],
)
def test_any_other_kill_is_a_crash_that_loses_nothing_and_leaves_no_writer(target, connect, faults, fault):
    export = target.export("uring")
    (faults / fault).touch()
    with Load(connect(export).io, may_close=True) as load:
        target.ctl("upgrade", status=None)
        target.wait(-signal.SIGKILL)
        wait_until(lambda: has_ended(target), "both processes to end")
    load.check_file(export.path)
    target.start()
    assert len(connect(export).io.read(0)) == 512
