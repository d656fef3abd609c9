"""Mirrors whose members fail, hang, vanish and return, and whose target is killed."""

import random
import re
import shutil
import urllib.request

import pytest

from support import KiB, MiB, free_port, wait_until
from support.arrays import (
    FAULTY,
    IN_SYNC,
    MAP_OFFSET,
    RECOVERING,
    Mirror,
    describe,
    read_at,
    read_superblock,
    wait_in_sync,
    write_at,
)
from support.observe import findings
from support.raw import Load
from support.raw.nvme import Status
from support.rpc import RpcError

GiB = 1024 * MiB
A, B, C = (bytes([letter]) * 512 for letter in b"abc")
both_ways = pytest.mark.parametrize("superblock", [True, False], ids=["superblock", "state directory"])


@pytest.fixture
def kept(make_target, tmp_path):
    return make_target("--state-dir", tmp_path / "state", cores=2)


def copied(target):
    return wait_in_sync(target, "md")["copied_bytes"]


def test_a_block_that_fails_to_read_comes_from_the_other_member_and_is_rewritten(target, connect):
    mirror = Mirror(target)
    io = connect(mirror.export).io
    io.write(7, A)
    mirror.write(0, 7, B)
    mirror.inject(0, "read")
    while not mirror.describe()["rewritten_reads"]:
        assert io.read(7) == A
    assert mirror.read(0, 7) == A and mirror.states() == ["in_sync"] * 2
    for member in range(2):
        mirror.inject(member, "read")
    io.read(7, status=Status.INTERNAL_ERROR)


def test_a_member_that_takes_writes_but_fails_every_read_is_dropped(target, connect):
    mirror = Mirror(target)
    io = connect(mirror.export).io
    io.write(7, A)
    mirror.inject(0, "read", num=10**6)

    def is_dropped():
        assert io.read(7) == A
        return mirror.states()[0] != "in_sync"

    wait_until(is_dropped, "the member to be dropped")
    assert "md is degraded" in str(findings(target))
    mirror.mend(0)
    mirror.wait_in_sync()
    assert "reads that a member failed" in target.ctl("doctor", status=None).stdout


@both_ways
def test_a_rebuild_shows_its_progress_and_resumes_after_a_kill(make_target, tmp_path, superblock):
    address = f"127.0.0.1:{free_port()}"
    target = make_target("--state-dir", tmp_path / "state", "--metrics", address)
    mirror = Mirror(target, size=25 * MiB, superblock=superblock)
    data = random.Random(5).randbytes(24 * MiB)
    target.rpc("bdev_raid_remove_base_bdev", name="EE_m1")
    mirror.write(0, 0, data)
    target.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=1)
    target.rpc("bdev_raid_add_base_bdev", raid_bdev="md", base_bdev="EE_m1")
    wait_until(lambda: mirror.describe()["copied_bytes"] >= 512 * KiB, "some progress")
    for command in ("status", "doctor"):
        assert re.search(r"\d+%, \d+ \w+ left", target.ctl(command, status=None).stdout)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://{address}/metrics"
    ) as page:
        shown = dict(
            re.findall(r'heddle_array_process_(\w+){array="md",process="rebuild"} (.+)', page.read().decode())
        )
    assert 0 < float(shown["ratio"]) < 1 and float(shown["remaining_seconds"]) > 0
    record = mirror.paths[0] if superblock else next((tmp_path / "state").glob("array-*"))
    saved = wait_until(lambda: read_superblock(record).entries[1].recovery_offset, "a save of the progress")
    target.kill()
    target.start()
    target.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=0)
    assert copied(target) <= len(data) - saved * 512 + MiB and mirror.is_equal()


@both_ways
def test_a_member_that_fails_a_write_is_never_read_until_it_has_caught_up(kept, connect, superblock):
    mirror = Mirror(kept, superblock=superblock)
    io = connect(mirror.export).io
    io.write(0, A)
    mirror.inject(0, "all", num=10**6)
    io.write(0, B)
    assert mirror.states() == ["faulty", "in_sync"]
    kept.kill()
    kept.start()
    assert connect(mirror.export).io.read(0) == B
    assert 0 < copied(kept) <= 64 * KiB and mirror.is_equal()


def test_the_last_member_is_kept_and_its_errors_reach_the_host(target, connect):
    mirror = Mirror(target, superblock=True)
    io = connect(mirror.export).io
    io.write(0, A)
    for member in range(2):
        mirror.inject(member, "write")
    io.write(0, B, status=Status.INTERNAL_ERROR)
    io.write(0, C)
    mirror.wait_in_sync()
    assert mirror.read(0, 0) == mirror.read(1, 0) == C


@pytest.mark.parametrize("hung", ["read", "write", "superblock"])
def test_io_goes_on_without_a_member_that_hangs_and_its_late_write_does_no_harm(kept, connect, hung):
    mirror = Mirror(kept, superblock=True, io_timeout_ms=300)
    io = connect(mirror.export).io
    if hung != "superblock":
        io.write(0, A)
    mirror.inject(0, "read" if hung == "read" else "write", "pending")
    while hung == "read" and mirror.states()[0] == "in_sync":
        assert io.read(0) == A
    io.write(0, B)
    io.write(0, C)
    assert (
        mirror.states()[0] == "faulty"
        and "did not answer" in mirror.describe()["base_bdevs_list"][0]["cause"]
    )
    mirror.mend(0)
    mirror.wait_in_sync()
    assert io.read(0) == C and mirror.is_equal()


def test_hosts_do_not_wait_with_a_rebuild_whose_target_hangs(kept, connect):
    mirror = Mirror(kept, io_timeout_ms=300)
    io = connect(mirror.export).io
    io.write(0, A)
    kept.rpc("bdev_raid_remove_base_bdev", name="EE_m1")
    mirror.inject(1, "write", "pending")
    kept.rpc("bdev_raid_add_base_bdev", raid_bdev="md", base_bdev="EE_m1")
    wait_until(lambda: mirror.states()[1] == "faulty", "the member to be dropped")
    io.write(0, B)
    mirror.mend(1)
    mirror.wait_in_sync()
    assert mirror.read(1, 0) == B


@both_ways
def test_a_crash_resyncs_the_regions_that_were_written_and_a_stop_none(kept, connect, superblock):
    mirror = Mirror(kept, superblock=superblock)
    far = 40 * MiB // 512
    connect(mirror.export).io.write(far, A * 8)
    kept.stop()
    kept.start()
    assert copied(kept) == 0
    connect(mirror.export).io.write(0, A * 8)
    kept.kill()
    mirror.write(1, 1, B)
    kept.start()
    assert 0 < copied(kept) <= 64 * KiB and mirror.is_equal()


def test_what_was_read_during_a_resync_is_still_there_when_its_member_goes(kept, connect):
    mirror = Mirror(kept, superblock=True)
    io = connect(mirror.export).io
    for lba in range(0, 16 * MiB // 512, 256):
        io.write(lba, A * 256)
    kept.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=1)
    kept.kill()
    mirror.write(0, 32_000, B)
    kept.start()
    io = connect(mirror.export).io
    assert io.read(32_000) == B and mirror.describe()["process"]["type"] == "resync"
    mirror.unplug(0)
    assert io.read(32_000) == B


@both_ways
@pytest.mark.parametrize(
    "writes", [100, pytest.param(10_000, marks=[pytest.mark.full, pytest.mark.timeout(1200)])]
)
def test_a_member_that_returns_gets_only_what_it_missed(kept, connect, superblock, writes):
    mirror = Mirror(kept, size=1024 * GiB, block_size=4096, superblock=superblock)
    io, rng = connect(mirror.export).io, random.Random(3)
    mirror.unplug(1)
    written = {lba: rng.randbytes(4096) for lba in rng.sample(range(mirror.export.size // 4096), writes)}
    lbas = list(written)
    for first in range(0, writes, 100):
        for request in [io.submit_write(lba, written[lba]) for lba in lbas[first : first + 100]]:
            io.wait(request)
    kept.stop()
    kept.start()
    # Data all around, as on a disk that cannot tell its holes.
    for lba in lbas:
        first = max(lba - 16, 0)
        around = range(first, min(lba + 16, mirror.export.size // 4096))
        mirror.write(0, first, b"".join(written.get(each, b"n" * 4096) for each in around))
    mirror.plug(1)
    print(wait_in_sync(kept, "md", timeout=900)["copied_bytes"], "bytes copied after", writes, "writes")
    assert 0.9 * writes * 64 * KiB < copied(kept) <= writes * 64 * KiB
    assert all(mirror.read(1, lba) == data for lba, data in written.items())


def test_a_member_with_a_write_cache_gets_again_what_it_may_have_lost(kept, connect):
    mirror = Mirror(kept, superblock=True, bdev={"write_cache": True})
    connect(mirror.export).io.write(9, A)
    mirror.unplug(1)
    mirror.write(1, 9, bytes(512))
    mirror.plug(1)
    mirror.wait_in_sync()
    assert mirror.read(1, 9) == A


@both_ways
def test_a_rebuild_skips_holes_keeps_its_limit_and_resumes(kept, connect, superblock):
    mirror = Mirror(kept, size=64 * GiB, superblock=superblock)
    io, data = connect(mirror.export).io, random.Random(4).randbytes(128 * KiB)
    for lba in range(0, 8 * MiB // 512, 256):
        io.write(lba, data)
    kept.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=1, process_window_size_kb=128)
    kept.rpc("bdev_raid_remove_base_bdev", name="EE_m1")
    new, mirror.paths[1] = kept.create_bdev("aio", 64 * GiB)
    kept.rpc("bdev_raid_add_base_bdev", raid_bdev="md", base_bdev=new)
    with pytest.raises(RpcError, match="only member of array 'md' that has all data"):
        kept.rpc("bdev_raid_remove_base_bdev", name="EE_m0")
    wait_until(lambda: mirror.describe()["copied_bytes"] >= 256 * KiB, "some progress")
    process = mirror.describe()["process"]
    assert (process["type"], process["target"]) == ("rebuild", new) and process["progress"][
        "seconds_left"
    ] > 0
    kept.stop()
    kept.start()
    assert mirror.describe()["process"]["progress"]["blocks"] >= 512
    kept.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=0)
    assert copied(kept) <= 8 * MiB - 256 * KiB
    assert mirror.read(1, 0, 16384) == data * 64 and mirror.paths[1].stat().st_blocks * 512 < 10 * MiB


@both_ways
def test_a_mirror_starts_degraded_only_from_a_member_that_is_up_to_date(kept, connect, superblock):
    mirror = Mirror(kept, superblock=superblock)
    connect(mirror.export).io.write(0, A)
    kept.stop()
    mirror.hide(0)
    kept.start()
    assert mirror.states() == ["missing", "in_sync"]
    connect(mirror.export).io.write(0, B)
    kept.kill()
    mirror.hide(0)
    mirror.hide(1)
    kept.start()
    assert "'EE_m1' is missing, and no other is up to date" in mirror.describe()["cause"]
    mirror.hide(1)
    mirror.wait_in_sync()
    wait_until(lambda: not kept.rpc("heddle_get_pending"), "the namespace")
    assert connect(mirror.export).io.read(0) == B and mirror.is_equal()


def run_alone(make_target, connect, mirror, number, data):
    """On a machine that knows nothing of the array."""
    target = make_target()
    name, _ = target.create_bdev("aio", path=mirror.paths[number])
    target.rpc("bdev_wait_for_examine")
    wait_until(lambda: "may have newer data" in describe(target, "md").get("cause", ""), "the refusal")
    if number:
        target.rpc("heddle_raid_start", name="md", base_bdev=name)
    else:
        target.rpc("bdev_raid_remove_base_bdev", name=describe(target, "md")["base_bdevs_list"][1]["name"])
    connect(target.export_bdev("md")).io.write(0, data)
    target.stop()


def test_members_that_have_both_run_alone_need_the_operators_choice(kept, make_target, connect):
    mirror = Mirror(kept, superblock=True)
    kept.stop()
    run_alone(make_target, connect, mirror, 0, A)
    run_alone(make_target, connect, mirror, 1, B)
    kept.start()
    array = mirror.describe()
    assert array["state"] == "configuring" and "'EE_m0' and 'EE_m1' have each run without" in array["cause"]
    assert (mirror.read(0, 0), mirror.read(1, 0)) == (A, B)
    kept.ctl("heddle_raid_start", "md", "EE_m1")
    mirror.wait_in_sync()
    assert mirror.read(0, 0) == mirror.read(1, 0) == B


def test_a_member_that_has_run_elsewhere_is_overwritten_only_on_request(kept, make_target, connect):
    mirror = Mirror(kept, superblock=True)
    mirror.unplug(1)
    run_alone(make_target, connect, mirror, 1, B)
    mirror.plug(1)
    wait_until(
        lambda: "has run without" in mirror.describe()["base_bdevs_list"][1].get("cause", ""), "a refusal"
    )
    assert mirror.read(1, 0) == B
    wait_until(lambda: not kept.rpc("bdev_get_bdevs", name="EE_m1")[0]["claimed"], "its release")
    kept.rpc("bdev_raid_add_base_bdev", raid_bdev="md", base_bdev="EE_m1")
    mirror.wait_in_sync()
    assert mirror.is_equal()


def test_an_old_copy_of_a_member_is_rebuilt_whole(kept, connect, tmp_path):
    mirror = Mirror(kept, size=2 * MiB, superblock=True)
    kept.stop()
    shutil.copy(mirror.paths[0], tmp_path / "old")
    kept.start()
    connect(mirror.export).io.write(0, A)
    kept.stop()
    write_at(mirror.paths[0], 0, (tmp_path / "old").read_bytes())
    kept.start()
    assert connect(mirror.export).io.read(0) == A
    mirror.wait_in_sync()
    assert mirror.is_equal()


def test_a_member_that_is_newer_than_the_array_is_overwritten_only_on_request(kept, connect):
    mirror = Mirror(kept, size=2 * MiB, superblock=True)
    kept.stop()
    old = mirror.paths[0].read_bytes()
    kept.start()
    connect(mirror.export).io.write(0, A)
    kept.stop()
    write_at(mirror.paths[0], 0, old)
    mirror.hide(1)
    kept.start()
    for _ in range(3):  # The array's sequence passes the member's.
        connect(mirror.export).io.write(1024, B)
        kept.stop()
        kept.start()
    mirror.hide(1)
    wait_until(lambda: "is newer" in mirror.describe()["base_bdevs_list"][1].get("cause", ""), "a refusal")
    assert mirror.read(1, 0) == A
    kept.rpc("bdev_raid_add_base_bdev", raid_bdev="md", base_bdev="EE_m1")
    mirror.wait_in_sync()
    assert mirror.is_equal()


def test_a_blank_disk_that_is_added_with_a_members_uuid_is_rebuilt_whole(kept, connect):
    uuid = "5d0c1c0e-7a53-4a0b-9a57-0d6c3b1f2e44"
    first, _ = kept.create_bdev("aio", 2 * MiB)
    lost, _ = kept.create_bdev("aio", 2 * MiB, uuid=uuid)
    kept.rpc("bdev_raid_create", name="md", raid_level="raid1", base_bdevs=[first, lost])
    wait_in_sync(kept, "md")
    connect(kept.export_bdev("md")).io.write(0, A)
    kept.rpc("bdev_aio_delete", name=lost)
    blank, path = kept.create_bdev("aio", 2 * MiB, uuid=uuid)
    kept.rpc("bdev_raid_add_base_bdev", raid_bdev="md", base_bdev=blank)
    wait_in_sync(kept, "md")
    assert path.read_bytes()[:512] == A


@pytest.mark.parametrize("present", [0, 1], ids=["in sync", "catching up"])
def test_either_member_of_a_rebuild_starts_alone_only_on_request(kept, make_target, connect, present):
    mirror = Mirror(kept, superblock=True)
    io = connect(mirror.export).io
    io.write(40 * MiB // 512, A)
    mirror.unplug(1)
    for lba in range(0, 16 * MiB // 512, 256):
        io.write(lba, B * 256)
    kept.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=1, process_window_size_kb=128)
    mirror.plug(1)
    wait_until(lambda: mirror.describe()["copied_bytes"], "some progress")
    kept.stop()
    assert read_superblock(mirror.paths[present]).entries[1].state == RECOVERING
    other = make_target()
    name, _ = other.create_bdev("aio", path=mirror.paths[present])
    other.rpc("bdev_wait_for_examine")
    cause = "no other is up to date" if present else "may have newer data"
    wait_until(lambda: cause in describe(other, "md").get("cause", ""), "the refusal")
    other.rpc("heddle_raid_start", name="md", base_bdev=name)
    assert connect(other.export_bdev("md")).io.read(40 * MiB // 512) == A


def test_a_new_array_on_the_members_of_a_degraded_one_starts_from_the_current_one(kept, connect):
    mirror = Mirror(kept)
    mirror.unplug(0)
    connect(mirror.export).io.write(0, A)
    kept.rpc("bdev_raid_delete", name="md")
    mirror.plug(0)
    kept.rpc("bdev_raid_create", **mirror.params)
    mirror.wait_in_sync()
    assert mirror.read(0, 0) == mirror.read(1, 0) == A


def test_a_mirror_with_no_state_is_copied_whole_at_each_start(target):
    mirror = Mirror(target)
    target.kill()
    mirror.write(0, 3, A)
    mirror.write(1, 90_000, B)
    target.restart()
    mirror.wait_in_sync()
    assert mirror.read(1, 3) == A and mirror.is_equal()


def test_a_mirror_with_no_state_is_not_copied_from_a_stale_member(target, connect):
    mirror = Mirror(target)
    config = target.write_config()
    mirror.inject(0, "all", num=10**6)
    connect(mirror.export).io.write(0, A)
    target.kill()
    target.start("-c", config)
    mirror.wait_in_sync()
    assert mirror.read(0, 0) == mirror.read(1, 0) == A
    target.rpc("bdev_raid_delete", name="md")
    assert not list(target.socket.parent.glob("*array*"))


def restart(mirror, keeps_witness=False):
    mirror.target.kill()
    if not keeps_witness:
        # A kill in mid-save leaves a temporary file beside the witness.
        for path in list(mirror.target.socket.parent.glob("*.array-*")):
            path.unlink()
    mirror.target.start()
    for number in range(2):
        mirror.plug(number)


@pytest.mark.parametrize("lba", [0, 2048], ids=["data at the start", "zeros at the start"])
def test_after_a_reboot_a_mirror_with_no_state_starts_only_from_equal_members(target, connect, lba):
    mirror = Mirror(target, size=4 * MiB + 512)
    connect(mirror.export).io.write(lba, A)
    restart(mirror)
    target.rpc("bdev_raid_create", **mirror.params)
    mirror.wait_in_sync()
    mirror.write(1, 8192, B)
    restart(mirror)
    with pytest.raises(RpcError, match="either may be stale"):
        target.rpc("bdev_raid_create", **mirror.params)
    target.rpc("bdev_raid_create", **mirror.params | {"base_bdevs": mirror.names[::-1], "force": True})
    mirror.wait_in_sync()
    assert mirror.read(0, 8192) == B


def test_a_member_that_starts_with_zeros_is_overwritten_only_if_no_write_is_lost(target, connect):
    mirror = Mirror(target, size=4 * MiB)
    io = connect(mirror.export).io
    io.write(2048, A)
    mirror.unplug(0)
    io.write(2048, B)
    io.write(6144, C)

    def refuse(*members):
        with pytest.raises(RpcError, match="either may be stale; name the member to keep first"):
            target.rpc("bdev_raid_create", **mirror.params | {"base_bdevs": members})

    restart(mirror, keeps_witness=True)
    target.rpc("bdev_raid_create", **mirror.params)
    mirror.wait_in_sync()
    assert mirror.read(0, 2048) == B
    # The witness takes a blank replacement for the member that was in sync.
    mirror.write(0, 0, bytes(4 * MiB))
    restart(mirror, keeps_witness=True)
    refuse(*mirror.names)
    restart(mirror)
    refuse(*mirror.names)
    refuse(target.create_bdev("malloc", 4 * MiB)[0], mirror.names[1])
    # A member that has the newer zeros in one piece, and is equal in the others, is not blank.
    mirror.write(0, 2048, B)
    refuse(*mirror.names[::-1])
    mirror.write(0, 2048, bytes(512))
    target.rpc("bdev_raid_create", **mirror.params | {"base_bdevs": mirror.names[::-1]})
    mirror.wait_in_sync()
    assert (mirror.read(0, 2048), mirror.read(0, 6144)) == (B, C)


def test_a_stranger_that_starts_with_zeros_does_not_replace_a_member(target, connect):
    mirror = Mirror(target, size=4 * MiB)
    connect(mirror.export).io.write(2048, A)
    restart(mirror, keeps_witness=True)
    stranger, path = target.create_bdev("aio", 4 * MiB)
    write_at(path, 2 * MiB, B)
    with pytest.raises(RpcError, match="name the member to keep first"):
        target.rpc("bdev_raid_create", **mirror.params | {"base_bdevs": [mirror.names[0], stranger]})


def test_a_mirror_with_no_state_does_not_read_the_holes_of_its_members(target):
    names, paths = zip(*(target.create_bdev("aio", 256 * GiB) for _ in range(2)), strict=True)
    write_at(paths[1], 200 * GiB, A)
    with pytest.raises(RpcError, match=f"differ in the MiB at byte {200 * GiB}"):
        target.rpc("bdev_raid_create", name="md", raid_level="raid1", base_bdevs=names)


def test_a_mirror_with_no_state_is_not_copied_from_a_blank_member(target, connect):
    mirror = Mirror(target, size=MiB)
    connect(mirror.export).io.write(0, A)
    mirror.write(0, 0, bytes(512))
    target.kill()
    target.start()
    for number in range(2):
        mirror.plug(number)
    with pytest.raises(RpcError, match="'EE_m1' holds data"):
        target.rpc("bdev_raid_create", **mirror.params)
    target.rpc("bdev_raid_create", **mirror.params | {"base_bdevs": mirror.names[::-1]})
    mirror.wait_in_sync()
    assert mirror.read(0, 0) == A


def test_a_removed_member_loses_its_superblock(kept, connect):
    mirror = Mirror(kept, size=2 * MiB, superblock=True)
    connect(mirror.export).io.write(0, A)
    kept.rpc("bdev_raid_remove_base_bdev", name="EE_m0")
    assert read_at(mirror.paths[0], 0, MAP_OFFSET) == bytes(MAP_OFFSET) and mirror.read(0, 0) == A
    # Without it the last member could not start the array again.
    kept.rpc("bdev_raid_remove_base_bdev", name="EE_m1")
    assert read_superblock(mirror.paths[1]).entries[1].state == IN_SYNC


@pytest.mark.full
def test_a_mirror_starts_after_a_crash_just_as_a_rebuilt_member_became_its_last(kept, connect):
    mirror = Mirror(kept, size=18 * MiB, superblock=True, io_timeout_ms=0)
    mirror.unplug(1)
    io = connect(mirror.export).io
    io.write(0, A)
    kept.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=1, process_window_size_kb=4096)
    for number in range(32):
        io.write(1024 + 256 * number, B * 256)
    mirror.plug(1)
    wait_until(lambda: mirror.read(1, 1024) == B, "the rebuild to pause after its large window")
    # The first write to a region starts a save, which holds back the one that would end the rebuild.
    before = read_superblock(mirror.paths[1]).sequence
    mirror.inject(0, "write", "pending")
    io.submit_write(16 * MiB // 512, C)
    wait_until(lambda: read_superblock(mirror.paths[1]).sequence > before, "a save to begin")
    kept.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=0)
    mirror.wait_in_sync()
    mirror.inject(1, "write", num=10**6)
    mirror.unplug(0)
    wait_until(lambda: "cause" in mirror.describe(), "a save to fail")
    kept.kill()
    kept.start()
    mirror.plug(0)
    mirror.wait_in_sync()
    assert mirror.read(0, 0) == A and mirror.is_equal()


@pytest.mark.full
def test_a_member_is_not_added_while_its_removal_waits_for_its_io(kept, connect):
    mirror = Mirror(kept, size=2 * MiB, superblock=True)
    mirror.unplug(1)
    io = connect(mirror.export).io
    io.write(0, A)
    mirror.inject(0, "write", "pending")
    io.submit_write(0, B)
    io.read(1)  # The write came before it.
    kept.rpc("bdev_raid_remove_base_bdev", name="EE_m0")
    addition = {"raid_bdev": "md", "base_bdev": "EE_m0"}
    with pytest.raises(RpcError, match="still letting go"):
        kept.rpc("bdev_raid_add_base_bdev", **addition)
    mirror.mend(0)
    wait_until(lambda: not kept.rpc("bdev_get_bdevs", name="EE_m0")[0]["claimed"], "its release")
    kept.rpc("bdev_raid_add_base_bdev", **addition)
    assert mirror.states() == ["in_sync", "missing"]


def test_a_mirror_that_cannot_save_gives_the_status_of_its_last_member(kept, connect):
    mirror = Mirror(kept, size=2 * MiB, superblock=True)
    mirror.unplug(1)
    mirror.inject(0, "write", num=10**6)
    connect(mirror.export).io.write(0, A, status=Status.INTERNAL_ERROR)


def is_held_alone(host):
    return host.identify(0, nsid=1)[384] & 1


def test_a_remote_member_that_is_lost_rejoins_when_its_target_is_back(kept, make_target, connect, tmp_path):
    remote = make_target("--state-dir", tmp_path / "remote")
    far = remote.export("aio", 8 * MiB)
    timeouts = {"ctrlr_loss_timeout_sec": 1, "reconnect_delay_sec": 1}
    kept.rpc("bdev_nvme_attach_controller", name="Far", subnqn=far.nqn, **far.listen_address, **timeouts)
    kept.rpc("bdev_split_create", base_bdev="Farn1", split_count=1)
    near, path = kept.create_bdev("aio", 8 * MiB)
    members = ["Farn1p0", near]
    kept.rpc(
        "bdev_raid_create", name="md", raid_level="1", base_bdevs=members, superblock=True, io_timeout_ms=300
    )
    wait_in_sync(kept, "md")
    host = connect(kept.export_bdev("md"))
    # A killed process's writes may still land there, so a new one must not claim to hold it alone.
    assert not is_held_alone(host) and is_held_alone(connect(far))
    with Load(host.io) as load:
        remote.kill()
        wait_until(lambda: describe(kept, "md")["base_bdevs_list"][0]["state"] == "missing", "the loss")
        load.advance()
        assert read_superblock(path).entries[0].state == FAULTY
        remote.start()
        wait_in_sync(kept, "md")
    assert path.read_bytes()[MiB:] == far.path.read_bytes()[MiB:]


@pytest.mark.full
def test_regions_are_cleaned_when_the_writes_have_ended(kept, connect):
    mirror = Mirror(kept, superblock=True)
    connect(mirror.export).io.write(40 * MiB // 512, A)
    assert read_superblock(mirror.paths[1]).dirty == [2]
    wait_until(lambda: not read_superblock(mirror.paths[1]).dirty, "the region to be cleaned")


@pytest.mark.parametrize("kind", ["aio", "malloc"])
def test_an_upgrade_keeps_what_a_mirror_knows_even_without_a_state_directory(target, connect, kind):
    stale, current = (target.create_bdev(kind, 4 * MiB)[0] for _ in range(2))
    target.rpc("bdev_raid_create", name="md", raid_level="raid1", base_bdevs=[stale, current])
    wait_in_sync(target, "md")
    host = connect(target.export_bdev("md"))
    identifiers = host.descriptors()
    target.rpc("bdev_raid_remove_base_bdev", name=stale)
    for lba in range(0, 8192, 256):
        host.io.write(lba, A * 256)
    target.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=1, process_window_size_kb=128)
    target.rpc("bdev_raid_add_base_bdev", raid_bdev="md", base_bdev=stale)
    wait_until(lambda: describe(target, "md")["copied_bytes"], "some progress")
    target.ctl("upgrade")
    target.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=0)
    assert host.io.read(8191) == A and host.descriptors() == identifiers
    assert copied(target) < 4 * MiB
    target.rpc("bdev_raid_remove_base_bdev", name=current)
    assert host.io.read(8191) == A
