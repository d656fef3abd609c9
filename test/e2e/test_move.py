"""Moving an exported disk under I/O."""

import contextlib
import json
import random
import re
import signal
from types import SimpleNamespace

import pytest

from support import BUILD, HEDDLECTL, KiB, MiB, Process, wait_until
from support.arrays import Mirror, move_of, read_at, wait_moved, write_at
from support.backends import latencies, put_in_backend
from support.observe import findings
from support.process import preloading
from support.raw import Identity, Load
from support.raw import reservations as pr
from support.raw.nvme import Io, Status, command
from support.rpc import RpcClient, RpcError

DATA = random.Random(1).randbytes(4 * MiB)
DATA_LBA = 4 * MiB // 512
OLD, NEW = bytes(512), b"x" * 512
SIDES = ["source", "destination"]
SLOW_WRITES = {"avg_write_latency": 60_000, "p99_write_latency": 60_000}


@pytest.fixture
def kept(make_target, tmp_path):
    return make_target("--state-dir", tmp_path / "state", cores=2)


@pytest.fixture
def disk(kept, tmp_path):
    path = tmp_path / "old.img"
    with path.open("wb") as file:
        file.truncate(16 * MiB)
        file.seek(4 * MiB)
        file.write(DATA)
    return kept.export("aio", path=path)


def served_by(target, export):
    (subsystem,) = target.rpc("nvmf_get_subsystems", nqn=export.nqn)
    return subsystem["namespaces"][0]["bdev_name"]


def has_the_data(host):
    return all(host.io.read(DATA_LBA + at // 512, 256) == DATA[at:][: 128 * KiB] for at in (0, 3 * MiB))


def reserve(host):
    host.io.execute(*pr.register(pr.REGISTER, new_key=7, persistence=pr.PERSIST))
    host.io.execute(*pr.acquire(pr.ACQUIRE, 7, pr.WRITE_EXCLUSIVE))


def start_slowly(target, disk, destination, **params):
    target.rpc("heddle_start_move", name=disk.bdev, destination=destination, max_bandwidth_mb_sec=1, **params)


@pytest.mark.parametrize("place", ["file", "remote"])
def test_a_disk_moves_under_io_with_its_identity_reservations_and_limits(
    kept, make_target, connect, disk, tmp_path, place
):
    identity, destination = Identity(), tmp_path / "new.img"
    path = destination
    if place == "remote":
        far = make_target().export("aio", 16 * MiB)
        destination, path = f"nvme+tcp://{far.address}:{far.port}/{far.nqn}", far.path
    kept.rpc("bdev_set_qos_limit", name=disk.bdev, rw_ios_per_sec=10**6)
    host = connect(disk, identity)
    before = host.descriptors(), host.namespace().nsze
    reserve(host)
    with Load(host.io) as load:
        output = kept.ctl("move", disk.path, destination)
        load.advance()
    assert "Moved to bdev" in output.stdout
    load.check_file(path)
    assert path.read_bytes()[4 * MiB :] == DATA + bytes(8 * MiB) and path.stat().st_blocks * 512 < 6 * MiB
    (bdev,) = kept.rpc("bdev_get_bdevs")
    assert bdev["name"] == served_by(kept, disk) and bdev["assigned_rate_limits"]["rw_ios_per_sec"] == 10**6
    disk.path.unlink()
    for is_restarted in (False, True):
        if is_restarted:
            kept.kill()
            kept.start()
        other = connect(disk)
        assert (other.descriptors(), other.namespace().nsze) == before and has_the_data(other)
        other.io.write(0, bytes(512), status=Status.RESERVATION_CONFLICT)


def test_ctrl_c_cancels_a_move_and_leaves_nothing_of_it(kept, connect, disk, tmp_path):
    with Load(connect(disk).io) as load:
        with Process(
            HEDDLECTL, "-s", kept.socket, "move", disk.nqn, tmp_path / "new.img", "--bandwidth", 1
        ) as mover:
            wait_until(lambda: "%" in mover.output, "some progress")
            (row,) = json.loads(kept.ctl("status", "--json").stdout)["moves"]
            assert (row["bdev"], row["state"]) == (disk.bdev, "copying") and "MOVING" in kept.ctl(
                "status"
            ).stdout
            mover.send_signal(signal.SIGINT)
            mover.wait(1)
            assert "stays where it is: the move was cancelled" in mover.output
        load.advance()
    assert not (tmp_path / "new.img").exists()
    assert [bdev["name"] for bdev in kept.rpc("bdev_get_bdevs")] == [disk.bdev]
    load.check_file(disk.path)


@pytest.mark.parametrize("fault", ["failure", "pending", "deletion"])
def test_a_destination_that_is_lost_ends_the_move_and_not_the_io(kept, connect, disk, fault):
    base, _ = kept.create_bdev("aio")
    kept.rpc("bdev_error_create", base_name=base)
    with Load(connect(disk).io) as load:
        start_slowly(kept, disk, f"EE_{base}", io_timeout_ms=300)
        if fault == "deletion":
            kept.rpc("bdev_aio_delete", name=base)
        else:
            kept.rpc("bdev_error_inject_error", name=f"EE_{base}", io_type="write", error_type=fault)
        ended = wait_moved(kept, disk.bdev)
        load.advance()
    assert ended["state"] == "failed" and "destination was lost" in ended["cause"]
    assert served_by(kept, disk) == disk.bdev
    load.check_file(disk.path)


@pytest.fixture
def switch(make_target, tmp_path):
    """After begin(), the switch of a move on `target` waits in the journal's sync until end()."""
    hold, seen, state = tmp_path / "hold", tmp_path / "seen", tmp_path.resolve() / "state"
    env = preloading(BUILD / "test/e2e/preload/libheld_sync.so")
    env |= {"SYNC_HELD_IN": str(state), "SYNC_HELD_BY": str(hold), "SYNC_SEEN_IN": str(seen)}
    failure = tmp_path / "failure"
    env["SYNC_FAILED_BY"] = str(failure)
    target = make_target("--state-dir", state, cores=2, env=env)

    def begin(source, destination, **params):
        hold.touch()
        target.rpc("heddle_start_move", name=source, destination=destination, **params)
        wait_until(seen.exists, "the switch")

    def end(source):
        hold.unlink()
        return wait_moved(target, source)

    @contextlib.contextmanager
    def without_saves():
        """The sync that waits still succeeds."""
        away = state.rename(state.with_name("state.away"))
        yield
        away.rename(state)

    def fail_saves(spares_one):
        """Until mend(). The line of the first save that fails stays in the journal."""
        failure.write_text("x" * spares_one)
        hold.unlink()
        wait_until(lambda: "both stay in use" in target.log, "the failed save")

    yield SimpleNamespace(
        target=target,
        hold=hold,
        seen=seen,
        begin=begin,
        end=end,
        without_saves=without_saves,
        fail_saves=fail_saves,
        mend=failure.unlink,
    )
    hold.unlink(missing_ok=True)


class Switching:
    """A move from the bdev EE_source to EE_destination, whose switch is being saved."""

    def __init__(self, switch, connect, **bdev):
        self.target, self.paths = switch.target, {}
        for side in SIDES:
            _, self.paths[side] = self.target.create_bdev("aio", 4 * MiB, name=side, **bdev)
            self.target.rpc("bdev_error_create", base_name=side)
        self.disk = self.target.export_bdev("EE_source")
        host = connect(self.disk)
        self.io, self.other_io = host.io, host.add_queue()
        self.saved = self.target.rpc("framework_get_config", name="nvmf")
        switch.begin(self.disk.bdev, "EE_destination", io_timeout_ms=3_600_000)

    def inject(self, side, io_type="write", error_type="failure"):
        self.target.rpc(
            "bdev_error_inject_error", name=f"EE_{side}", io_type=io_type, error_type=error_type, num=1
        )

    def resume(self, side):
        self.target.rpc("bdev_error_resume_pending", name=f"EE_{side}")

    def fail_a_write(self, side):
        """Returns a write to block 0 that has reached only the other side, and a later read of that block."""
        (other,) = set(SIDES) - {side}
        self.inject(side)
        write = self.io.submit_write(0, NEW)
        wait_until(lambda: read_at(self.paths[other], 0, 512) == NEW, "the write")
        read = self.other_io.submit_read(0)
        self.check_waiting(write, read)
        return write, read

    def check_waiting(self, *requests):
        """Other blocks are served meanwhile."""
        for queue in (self.io, self.other_io):
            self.target.rpc("heddle_get_moves")
            queue.write(8, NEW)
        assert not any(request.done for request in requests)

    def served_by(self):
        return served_by(self.target, self.disk).removeprefix("EE_")

    def check_cancel_is_refused(self):
        with pytest.raises(RpcError, match="is being switched over"):
            self.target.rpc("heddle_cancel_move", name=self.disk.bdev)


@pytest.mark.parametrize("side", SIDES)
def test_a_write_that_fails_on_one_side_during_the_switch_leaves_the_disk_on_its_source(
    switch, connect, side
):
    target, move = switch.target, Switching(switch, connect)
    status, data = (Status.INTERNAL_ERROR, OLD) if side == "source" else (Status.SUCCESS, NEW)
    write, read = move.fail_a_write(side)
    ended = switch.end(move.disk.bdev)
    move.io.wait(write, status)
    assert move.other_io.wait(read).data == data
    assert ended["state"] == "failed" and f"the {side} has failed a write" in ended["cause"]
    assert target.rpc("framework_get_config", name="nvmf") == move.saved
    move.io.write(1, b"y" * 512)
    target.kill()
    target.start()
    assert move.served_by() == "source" and connect(move.disk).io.read(0, 2) == data + b"y" * 512


@pytest.mark.parametrize("side", SIDES)
def test_a_flush_that_fails_during_the_switch_fails_only_with_the_source(switch, connect, side):
    move = Switching(switch, connect, write_cache=True)
    move.inject(side, "flush")
    flush = move.io.submit(command(Io.FLUSH, 1))
    wait_until(lambda: "fails during the switch" in move.target.log, "the failure")
    move.check_waiting(flush)
    assert switch.end(move.disk.bdev)["state"] == "failed" and move.served_by() == "source"
    move.io.wait(flush, Status.INTERNAL_ERROR if side == "source" else Status.SUCCESS)


@pytest.mark.parametrize("side", SIDES)
def test_no_host_has_read_what_a_kill_before_the_take_back_changes(switch, connect, side):
    move = Switching(switch, connect)
    move.fail_a_write(side)
    move.target.kill()
    switch.hold.unlink()
    move.target.start()
    assert move.served_by() == "destination"
    assert connect(move.disk).io.read(0, 9) == (NEW if side == "source" else OLD) + 7 * OLD + NEW


def test_the_source_serves_nothing_after_a_take_back_that_cannot_be_saved(switch, connect):
    move = Switching(switch, connect)
    write, read = move.fail_a_write("destination")
    later_write = put_in_backend(move.other_io)
    # This keeps the move from ending.
    move.inject("source", "read", "pending")
    slow_read = move.io.submit_read(16)
    move.check_waiting(slow_read)
    with switch.without_saves():
        switch.hold.unlink()
        move.io.wait(write, Status.INTERNAL_ERROR)
    for request in (read, later_write):
        assert move.other_io.wait(request, None).status != Status.SUCCESS
    move.check_cancel_is_refused()
    move.resume("source")
    assert "has become the disk" in wait_moved(move.target, move.disk.bdev)["cause"]
    wait_until(
        lambda: move.target.rpc("nvmf_get_subsystems", nqn=move.disk.nqn)[0]["namespaces"], "its return"
    )
    assert move.served_by() == "destination" and connect(move.disk).io.read(0, 9) == 8 * OLD + NEW


@pytest.mark.parametrize("end", ["stop", "remove"])
def test_a_write_that_waits_for_the_take_back_holds_up_no_stop_or_removal(switch, connect, end):
    target, move = switch.target, Switching(switch, connect)
    write, _ = move.fail_a_write("destination")
    if end == "stop":
        target.rpc("spdk_kill_instance", sig_name="SIGTERM")
        switch.hold.unlink()
        target.wait()
        target.start()
        assert move.served_by() == "source" and connect(move.disk).io.read(0) == NEW
    else:
        with RpcClient(target.socket) as client:
            client.send("nvmf_subsystem_remove_ns", nqn=move.disk.nqn, nsid=1)
            assert switch.end(move.disk.bdev)["state"] == "failed"
            assert client.receive()["result"]
        move.io.wait(write, None)


@pytest.mark.parametrize("end", ["mend", "stop", "remove"])
@pytest.mark.parametrize("save", ["switch", "take_back"])
def test_a_failed_save_that_stays_in_the_journal_loses_no_write(switch, connect, save, end):
    target, move = switch.target, Switching(switch, connect)
    write, _ = move.fail_a_write("destination")
    switch.fail_saves(spares_one=save == "take_back")
    move.io.write(1, NEW)
    move.check_waiting(write)
    assert move_of(target, move.disk.bdev)["state"] == "switching"
    if end == "remove":
        with pytest.raises(RpcError, match="a restart may apply"):
            target.rpc("nvmf_subsystem_remove_ns", nqn=move.disk.nqn, nsid=1)
        switch.mend()
        target.rpc("nvmf_subsystem_remove_ns", nqn=move.disk.nqn, nsid=1)
        assert wait_moved(target, move.disk.bdev)["state"] == "failed"
        return
    if end == "stop":
        target.stop()
        switch.mend()
    else:
        switch.mend()
        move.io.wait(write, Status.SUCCESS if save == "switch" else Status.INTERNAL_ERROR)
        assert wait_moved(target, move.disk.bdev)["state"] == "failed"
        target.kill()
    target.start()
    # The failed change is in effect unless the journal was rewritten.
    assert move.served_by() == ("source" if (save == "switch") == (end == "mend") else "destination")
    assert connect(move.disk).io.read(1) == NEW


def test_a_namespace_whose_source_vanishes_is_pending_until_a_failed_save_is_settled(
    switch, make_target, connect
):
    target, other = switch.target, make_target()
    far, (base, _) = other.export("aio", 4 * MiB), target.create_bdev("aio", 4 * MiB)
    target.rpc("bdev_nvme_attach_controller", name="far", subnqn=far.nqn, **far.listen_address)
    disk = target.export_bdev("farn1")
    switch.begin("farn1", base, force=True, io_timeout_ms=3_600_000)
    switch.fail_saves(spares_one=False)
    other.rpc("nvmf_subsystem_remove_ns", nqn=far.nqn, nsid=1)
    assert "either side" in wait_moved(target, "farn1")["cause"]
    other.add_namespace(far.nqn, far.bdev)
    wait_until(lambda: "either side of its move" in str(target.rpc("heddle_get_pending")), "the refusal")
    switch.mend()
    target.create_bdev()
    wait_until(lambda: not target.rpc("heddle_get_pending"), "its return")
    assert served_by(target, disk) == "farn1"


def test_a_destination_that_fails_a_write_which_the_source_still_holds_does_not_become_the_disk(
    switch, connect
):
    move = Switching(switch, connect)
    move.inject("source", error_type="pending")
    move.inject("destination")
    write = move.io.submit_write(0, NEW)
    move.io.read(16)
    move.check_waiting(write)
    switch.hold.unlink()
    wait_until(lambda: "taken back, since the destination has failed" in move.target.log, "the take-back")
    move.resume("source")
    move.io.wait(write)
    assert wait_moved(move.target, move.disk.bdev)["state"] == "failed"
    assert move.served_by() == "source" and move.io.read(0) == NEW


def test_a_cancel_during_the_switch_is_refused(switch, connect):
    move = Switching(switch, connect)
    move.check_cancel_is_refused()
    assert switch.end(move.disk.bdev)["state"] == "done" and move.served_by() == "destination"


@pytest.mark.parametrize("when_saved", ["just_begun", "late", "answered"])
def test_a_write_that_hangs_during_the_switch_is_freed_and_the_move_switches_later(
    switch, connect, when_saved
):
    move = Switching(switch, connect)
    move.inject("destination", error_type="pending")
    write = put_in_backend(move.io)
    if when_saved != "just_begun":
        wait_until(lambda: "hosts wait for bdev 'EE_destination'" in move.target.log, "the time limit")
    if when_saved == "answered":
        move.resume("destination")
    switch.hold.unlink()
    move.io.wait(write)
    if when_saved != "answered":
        assert move_of(move.target, move.disk.bdev)["state"] == "copying"
        assert move.target.rpc("framework_get_config", name="nvmf") == move.saved
    move.io.write(0, b"y" * 1024)
    move.resume("destination")
    assert wait_moved(move.target, move.disk.bdev)["state"] == "done" and move.served_by() == "destination"
    assert move.io.read(0, 2) == b"y" * 1024


def test_a_late_destination_becomes_the_disk_if_the_take_back_cannot_be_saved(switch, connect):
    move = Switching(switch, connect)
    move.inject("destination", error_type="pending")
    write = put_in_backend(move.io)
    with switch.without_saves():
        switch.hold.unlink()
        wait_until(lambda: move.served_by() == "destination", "the switch")
    move.resume("destination")
    move.io.wait(write)
    assert wait_moved(move.target, move.disk.bdev)["state"] == "done" and move.io.read(0) == NEW


def test_a_namespace_whose_destination_vanishes_during_the_switch_is_pending(switch, make_target, connect):
    target, other = switch.target, make_target()
    far, (base, _) = other.export("aio", 4 * MiB), target.create_bdev("aio", 4 * MiB)
    target.rpc("bdev_error_create", base_name=base)
    disk = target.export_bdev(f"EE_{base}")
    uri, io = f"nvme+tcp://{far.address}:{far.port}/{far.nqn}", connect(disk).io

    def namespaces():
        return target.rpc("nvmf_get_subsystems", nqn=disk.nqn)[0]["namespaces"]

    # The move waits for this write, so the controller is saved before the journal is held.
    target.rpc("bdev_error_inject_error", name=disk.bdev, io_type="write", error_type="pending")
    write = put_in_backend(io)
    with Process(HEDDLECTL, "-s", target.socket, "move", disk.nqn, uri) as mover:
        name = wait_until(lambda: target.rpc("heddle_get_moves"), "the move")[0]["destination"]
        switch.hold.touch()
        target.rpc("bdev_error_resume_pending", name=disk.bdev)
        io.wait(write)
        wait_until(switch.seen.exists, "the switch")
        target.rpc("bdev_error_inject_error", name=disk.bdev, io_type="write", error_type="failure", num=1)
        write, read = io.submit_write(1, NEW), io.submit_read(1)
        wait_until(lambda: "fails during the switch" in target.log, "the failure")
        other.rpc("nvmf_subsystem_remove_ns", nqn=far.nqn, nsid=1)
        wait_until(lambda: name not in [bdev["name"] for bdev in target.rpc("bdev_get_bdevs")], "its loss")
        assert io.read(16) == OLD
        switch.end(disk.bdev)
        mover.wait(1)
        assert f"is now on bdev {name}" in mover.output and "was deleted just as" in mover.output
    assert all(io.wait(request, None).status != Status.SUCCESS for request in (write, read))
    assert not namespaces() and "pending" in target.ctl("status").stdout.lower()
    other.add_namespace(far.nqn, far.bdev)
    wait_until(namespaces, "the namespace to return")
    assert served_by(target, disk) == name and connect(disk).io.read(0, 2) == 2 * NEW


def test_a_namespace_whose_source_vanishes_during_the_switch_returns_on_its_destination(switch, connect):
    target, move = switch.target, Switching(switch, connect)
    move.inject("destination", error_type="pending")
    write = put_in_backend(move.io)
    # The deletion comes between the switch and its take-back.
    with RpcClient(target.socket) as client:
        client.send("bdev_error_delete", name="EE_source")
        move.check_waiting(write)
        switch.hold.unlink()
        wait_until(lambda: "its bdev EE_source is gone" in target.log, "its loss")
        move.resume("destination")
        assert client.receive()["result"]
    wait_moved(target, move.disk.bdev)
    wait_until(lambda: target.rpc("nvmf_get_subsystems", nqn=move.disk.nqn)[0]["namespaces"], "its return")
    assert move.served_by() == "destination" and connect(move.disk).io.read(8) == NEW


def test_writes_go_on_without_a_destination_that_hangs_and_it_catches_up(kept, connect, disk):
    base, path = kept.create_bdev("aio", 16 * MiB)
    kept.rpc("bdev_error_create", base_name=base)
    kept.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=1, process_window_size_kb=128)
    kept.rpc("heddle_start_move", name=disk.bdev, destination=f"EE_{base}", io_timeout_ms=3_600_000)
    io = connect(disk).io
    wait_until(lambda: move_of(kept, disk.bdev)["copied_bytes"], "some progress")
    kept.rpc("bdev_error_inject_error", name=f"EE_{base}", io_type="write", error_type="pending", num=2)
    for letter in b"abc":
        io.write(DATA_LBA, bytes([letter]) * 512)
    kept.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=0)
    assert move_of(kept, disk.bdev)["state"] == "copying"
    kept.rpc("bdev_error_inject_error", name=f"EE_{base}", io_type="clear", error_type="failure")
    kept.rpc("bdev_error_resume_pending", name=f"EE_{base}")
    assert wait_moved(kept, disk.bdev)["state"] == "done"
    assert io.read(DATA_LBA) == b"c" * 512 and path.read_bytes() == disk.path.read_bytes()


def test_a_destination_that_hangs_now_and_then_is_waited_for_no_longer_each_time(kept, connect, disk):
    base, path = kept.create_bdev("aio", 16 * MiB)
    kept.rpc("bdev_error_create", base_name=base)
    write_at(disk.path, 8 * MiB, DATA * 2)
    kept.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=1, process_window_size_kb=64)
    kept.rpc("heddle_start_move", name=disk.bdev, destination=f"EE_{base}", io_timeout_ms=3_600_000)
    io = connect(disk).io

    def copied():
        return move_of(kept, disk.bdev)["copied_bytes"]

    for letter in b"abc":
        goal = copied() + 256 * KiB
        wait_until(lambda goal=goal: copied() >= goal, "some progress")
        kept.rpc("bdev_error_inject_error", name=f"EE_{base}", io_type="write", error_type="pending", num=2)
        io.write(DATA_LBA, bytes([letter]) * 512)
        kept.rpc("bdev_error_inject_error", name=f"EE_{base}", io_type="clear", error_type="failure")
        kept.rpc("bdev_error_resume_pending", name=f"EE_{base}")

    def waits():
        return [int(ms) for ms in re.findall(r"without the destination, after (\d+) ms", kept.log)]

    wait_until(lambda: len(waits()) >= 3, "three hangs in the log")
    assert waits().count(40) >= 3
    kept.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=0)
    assert wait_moved(kept, disk.bdev)["state"] == "done" and path.read_bytes() == disk.path.read_bytes()


@pytest.mark.full
def test_the_start_of_a_move_is_answered_while_the_source_holds_a_write(kept, connect):
    source, _ = kept.create_bdev("aio", 16 * MiB)
    destination, path = kept.create_bdev("aio", 16 * MiB)
    kept.rpc("bdev_error_create", base_name=source)
    name = f"EE_{source}"
    io = connect(kept.export_bdev(name)).io
    kept.rpc("bdev_error_inject_error", name=name, io_type="write", error_type="pending")
    write = io.submit_write(0, b"x" * 512)
    io.read(DATA_LBA)  # The write came before it.
    kept.rpc("heddle_start_move", name=name, destination=destination)
    assert move_of(kept, name)["state"] == "preparing"
    kept.rpc("bdev_error_resume_pending", name=name)
    io.wait(write)
    assert wait_moved(kept, name)["state"] == "done" and read_at(path, 0, 512) == b"x" * 512


@pytest.mark.full
def test_a_move_does_not_switch_during_an_upgrade(kept, disk, tmp_path):
    program, gate = tmp_path / "slow-program", tmp_path / "gate"
    program.write_text(f"#!/bin/sh\nuntil [ -e {gate} ]; do sleep 0.05; done\nexit 1\n")
    program.chmod(0o755)
    start_slowly(kept, disk, kept.create_bdev("aio")[0])
    with RpcClient(kept.socket) as client:
        client.send("heddle_upgrade", program=str(program))
        wait_until(lambda: "is in sync after" in kept.log, "the end of the copy")
        gate.touch()
        assert "runs as before" in client.receive()["error"]["message"]
    assert wait_moved(kept, disk.bdev)["state"] == "done"
    assert kept.log.index("is in sync after") < kept.log.index("not upgraded") < kept.log.index("has moved")


def test_a_volume_moves_under_load(kept, connect, tmp_path):
    base, _ = kept.create_bdev("aio", 64 * MiB)
    kept.rpc("bdev_lvol_create_lvstore", bdev_name=base, lvs_name="store")
    kept.rpc("bdev_lvol_create", lvs_name="store", lvol_name="volume", size=16 * MiB, thin_provision=True)
    host = connect(kept.export_bdev("store/volume"))
    before = host.descriptors()
    host.io.write(DATA_LBA, DATA[: 128 * KiB])
    with Load(host.io) as load:
        load.advance()
        kept.ctl("move", "store/volume", tmp_path / "new.img")
        load.advance()
    load.check_file(tmp_path / "new.img")
    assert read_at(tmp_path / "new.img", 4 * MiB, 128 * KiB) == DATA[: 128 * KiB]
    assert host.descriptors() == before


def test_a_move_ends_on_a_destination_that_is_always_slow(kept, connect, disk):
    base, path = kept.create_bdev("aio", 16 * MiB)
    kept.rpc("bdev_delay_create", base_bdev_name=base, name="slow", **latencies() | SLOW_WRITES)
    kept.rpc("heddle_start_move", name=disk.bdev, destination="slow")
    assert wait_moved(kept, disk.bdev)["state"] == "done" and path.read_bytes() == disk.path.read_bytes()


def test_a_controller_is_detached_when_no_move_has_a_use_for_it(kept, make_target, disk, tmp_path):
    far = make_target().export("aio", 16 * MiB)
    uri = f"nvme+tcp://{far.address}:{far.port}/{far.nqn}"

    def abandon_a_move():
        flags = ["--bandwidth", 1, "--force"]
        with Process(HEDDLECTL, "-s", kept.socket, "move", disk.nqn, uri, *flags) as mover:
            wait_until(lambda: "%" in mover.output, "some progress")
            mover.send_signal(signal.SIGKILL)
            mover.wait(None)
        assert kept.rpc("bdev_nvme_get_controllers")

    abandon_a_move()
    kept.ctl("move", disk.nqn, "--cancel")
    assert not kept.rpc("bdev_nvme_get_controllers")
    abandon_a_move()
    kept.kill()
    kept.start()
    write_at(far.path, 0, b"data")
    assert "holds data" in kept.ctl("move", disk.nqn, uri, status=1).stderr
    assert not kept.rpc("bdev_nvme_get_controllers")
    kept.ctl("move", disk.nqn, uri, "--force")
    kept.ctl("move", disk.nqn, tmp_path / "back.img")
    assert not kept.rpc("bdev_nvme_get_controllers")


@pytest.mark.parametrize("end", ["kill", "stop", "remove"])
def test_a_move_that_is_cut_short_leaves_the_disk_on_its_source(kept, connect, disk, end):
    destination, _ = kept.create_bdev("aio")
    start_slowly(kept, disk, destination)
    connect(disk).io.write(1, b"x" * 512)
    if end == "remove":
        kept.rpc("nvmf_subsystem_remove_ns", nqn=disk.nqn, nsid=1)
        assert wait_moved(kept, disk.bdev)["state"] == "cancelled"
        kept.add_namespace(disk.nqn, disk.bdev)
    else:
        getattr(kept, end)()
        kept.start()
    host = connect(disk)
    assert served_by(kept, disk) == disk.bdev and host.io.read(1) == b"x" * 512 and has_the_data(host)
    assert not kept.rpc("bdev_get_bdevs", name=destination)[0]["claimed"]


def test_a_larger_destination_shows_none_of_its_old_data(kept, connect, disk, tmp_path):
    path = tmp_path / "used.img"
    path.write_bytes(b"s" * 17 * MiB)
    assert "holds data; give --force" in kept.ctl("move", disk.bdev, path, status=1).stderr
    assert path.read_bytes() == b"s" * 17 * MiB
    kept.ctl("move", disk.bdev, path, "--force")
    assert path.read_bytes() == disk.path.read_bytes() + bytes(MiB)
    assert connect(disk).namespace().nsze == 17 * MiB // 512


def test_a_move_that_would_harm_hosts_is_refused(kept, target, disk):
    for params, text in [
        ({"kind": "aio", "size": MiB}, "needs 16777216"),
        ({"kind": "aio", "block_size": 4096}, "blocks of 4096"),
        ({"kind": "aio", "write_cache": True}, "write cache"),
        ({"kind": "malloc"}, "would not keep"),
        ({"kind": "null"}, "would not keep"),
    ]:
        with pytest.raises(RpcError, match=text):
            start_slowly(kept, disk, kept.create_bdev(**params)[0])
    in_ram = [kept.create_bdev("malloc", 16 * MiB)[0] for _ in range(2)]
    kept.rpc("bdev_raid_create", name="ram", raid_level="raid0", strip_size_kb=64, base_bdevs=in_ram)
    with pytest.raises(RpcError, match="would not keep"):
        start_slowly(kept, disk, "ram")
    with pytest.raises(RpcError, match="in use"):
        start_slowly(kept, disk, disk.bdev)
    assert "write ./typo" in kept.ctl("move", disk.bdev, "typo", status=1).stderr
    start_slowly(kept, disk, kept.create_bdev("aio")[0])
    with pytest.raises(RpcError, match="being moved"):
        start_slowly(kept, disk, kept.create_bdev("aio")[0])
    kept.ctl("move", disk.path, "--cancel")
    assert wait_moved(kept, disk.bdev)["state"] == "cancelled"
    with pytest.raises(RpcError, match="no --state-dir"):
        start_slowly(target, target.export("aio"), target.create_bdev("aio")[0])


def test_a_disk_moves_onto_a_mirror_whose_state_shows_in_status_and_doctor(kept, connect, disk):
    mirror = Mirror(kept, size=17 * MiB, superblock=True)
    kept.rpc("nvmf_delete_subsystem", nqn=mirror.export.nqn)
    kept.rpc("heddle_start_move", name=disk.bdev, destination="md")
    wait_moved(kept, disk.bdev)
    assert move_of(kept, disk.bdev)["copied_bytes"] == len(DATA) and has_the_data(connect(disk))
    mirror.unplug(0)
    assert "degraded  EE_m0 (missing), EE_m1" in kept.ctl("status").stdout
    assert "md is degraded: EE_m0 is missing" in str(findings(kept))
