"""Mirrors and moves, with each of their allocations and system calls failing in turn.

The members are RAM disks, since a file whose sync has failed stays failed.
"""

import contextlib
import itertools

import pytest

from support import KiB, MiB, RpcClient, RpcError, wait_until
from support.arrays import describe, wait_in_sync
from support.failures import Failures


def try_call(target, method, **params):
    with contextlib.suppress(RpcError, ConnectionError, AssertionError), RpcClient(target.socket) as client:
        return client(method, **params)
    return None


def test_a_member_is_replaced_and_scrubbed_or_can_be_afterwards(failures, make_target, connect, tmp_path):
    target = make_target("--no-huge", "--state-dir", tmp_path / "state", env=failures.environment)
    old, new = (target.create_bdev(size=2 * MiB)[0] for _ in range(2))
    target.rpc("bdev_raid_create", name="md", raid_level="raid1", base_bdevs=[old, new], superblock=True)
    io, numbers = connect(target.export_bdev("md")).io, itertools.count()

    def attempt(point):
        target.rpc("bdev_raid_remove_base_bdev", name=new)
        data = b"%512d" % next(numbers)
        io.write(5, data)
        with point:
            try_call(target, "bdev_raid_add_base_bdev", raid_bdev="md", base_bdev=new)
            try_call(target, "heddle_raid_start_scrub", name="md")
        target.rpc("bdev_raid_add_base_bdev", raid_bdev="md", base_bdev=new)
        wait_in_sync(target, "md")
        target.rpc("bdev_raid_remove_base_bdev", name=old)
        assert io.read(5) == data
        target.rpc("bdev_raid_add_base_bdev", raid_bdev="md", base_bdev=old)
        wait_in_sync(target, "md")

    failures.sweep(attempt, target.process)


def test_a_mirror_is_started_from_one_member_or_can_be_afterwards(failures, make_target, connect):
    target = make_target("--no-huge", env=failures.environment)
    name, _ = target.create_bdev(size=2 * MiB)

    def attempt(point):
        target.rpc(
            "bdev_raid_create", name="md", raid_level="raid1", base_bdevs=["absent", name], superblock=True
        )
        with point:
            try_call(target, "heddle_raid_start", name="md", base_bdev=name)

        def is_started():
            try_call(target, "heddle_raid_start", name="md", base_bdev=name)
            return describe(target, "md")["state"] == "online"

        wait_until(is_started, "the array")
        target.rpc("bdev_raid_delete", name="md", clear_sb=True)

    failures.sweep(attempt, target.process)


def test_after_a_move_one_side_is_the_disk_also_in_the_saved_state(failures, make_target, connect, tmp_path):
    target = make_target("--no-huge", "--state-dir", tmp_path / "state", env=failures.environment)
    export = target.export(size=MiB)
    sides = {export.bdev, target.create_bdev(size=MiB)[0]}
    io, numbers = connect(export).io, itertools.count()

    def served():
        return target.rpc("nvmf_get_subsystems", nqn=export.nqn)[0]["namespaces"][0]["bdev_name"]

    def have_ended(moves):
        return all(move["state"] in ("done", "failed", "cancelled") for move in moves)

    def attempt(point):
        data, source = b"%512d" % next(numbers), served()
        io.write(0, data)
        with point:
            try_call(target, "heddle_start_move", name=source, destination=min(sides - {source}), force=True)
            wait_until(lambda: have_ended(try_call(target, "heddle_get_moves") or []), "the move")
            try_call(target, "heddle_cancel_move", name=source)
        wait_until(lambda: have_ended(target.rpc("heddle_get_moves")), "the move")
        wait_until(lambda: sum(bdev["claimed"] for bdev in target.rpc("bdev_get_bdevs")) == 1, "its end")
        (saved,) = (
            call for call in target.rpc("framework_get_config", name="nvmf") if "_ns" in call["method"]
        )
        assert saved["params"]["namespace"]["bdev_name"] == served() and io.read(0) == data

    failures.sweep(attempt, target.process)


@pytest.mark.full
@pytest.mark.timeout(1200)
def test_after_a_kill_at_any_system_call_of_a_move_one_side_is_the_disk_and_whole(
    make_target, connect, tmp_path
):
    failures = Failures(tmp_path, is_whole=True)
    target = make_target("--no-huge", "--state-dir", tmp_path / "state", env=failures.environment)
    export = target.export("aio", size=256 * KiB)
    sides = {export.bdev, target.create_bdev("aio", 256 * KiB)[0]}
    target.rpc("bdev_raid_set_options", process_window_size_kb=128)
    target.rpc("bdev_set_qos_limit", name=export.bdev, rw_ios_per_sec=10**6)
    source, outcomes = export.bdev, []

    def has_ended():
        moves = try_call(target, "heddle_get_moves")
        return not target.process.running or (moves and moves[-1]["state"] == "done")

    for nth in itertools.count(1):
        data, io = b"%512d" % nth * 256, connect(export).io
        for lba in (0, 256):
            io.write(lba, data)
        with failures.killing(nth) as point:
            try_call(target, "heddle_start_move", name=source, destination=min(sides - {source}), force=True)
            wait_until(has_ended, "the end of the move or of the target")
        if not point.error:
            break
        target.kill()
        target.start()
        (claimed,) = (bdev["name"] for bdev in target.rpc("bdev_get_bdevs") if bdev["claimed"])
        io = connect(export).io
        assert io.read(0, 256) == io.read(256, 256) == data, point
        outcomes.append(claimed != source)
        source = claimed
    print(f"{len(outcomes)} kills, {sum(outcomes)} of them after the switch")
    assert set(outcomes) == {False, True}
