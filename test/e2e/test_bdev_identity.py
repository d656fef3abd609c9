"""A file bdev serves its own disk and no other, and shares it with no other writer."""

import contextlib
import fcntl
import json
import os
import re
import shlex
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

from support import MiB, RpcError, free_port, run, wait_until
from support.control import entry, failed_start, pending, read_journal, refusal, write_config, write_journal
from support.hung import needs_mounts
from support.raw import Status, nvme
from support.raw import reservations as r

ENGINES = ["aio", "uring"]
QEMU = "qemu-system-x86_64"
needs_qemu = pytest.mark.skipif(not shutil.which(QEMU), reason="needs QEMU")


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def target(make_target, state):
    return make_target("--state-dir", state)


def image(path, letter=b"a"):
    path.write_bytes(letter * MiB)
    return path


def replace_by_copy(path):
    Path(shutil.copy(path, f"{path}.copy")).replace(path)


def uuid_of(target, name):
    return target.rpc("bdev_get_bdevs", name=name)[0]["uuid"]


def saved_identity(state, name):
    return read_journal(state)[f"bdev\t{name}"]["params"]["identity"]


def cause_of(target, name):
    """Why the bdev is pending, once it has been tried."""
    wait_until(lambda: "another disk" in pending(target).get(f"bdev {name}", ""), "the refusal")
    return pending(target)[f"bdev {name}"]


def follow_advice(target, text, *flags):
    target.ctl(*shlex.split(re.search("run: heddlectl (.*)", text)[1]), *flags)


def wait_until_restored(target):
    wait_until(lambda: not pending(target), "all to be restored")


def assert_fails(io, request):
    assert io.wait(request, status=None).status != Status.SUCCESS


@pytest.mark.parametrize("kind", ENGINES)
@pytest.mark.parametrize("given", [{}, {"uuid": "5c1e8c52-0000-4000-8000-000000000001"}])
def test_disks_that_trade_paths_are_not_served(target, connect, tmp_path, kind, given):
    ours, theirs = image(tmp_path / "ours"), image(tmp_path / "theirs", b"b")
    link = tmp_path / "link"
    link.symlink_to(ours)
    export, other = target.export(kind, path=link, bdev=given), target.export(kind, path=theirs)
    before = uuid_of(target, export.bdev)
    target.kill()
    link.unlink()
    link.symlink_to(theirs)
    target.start()
    cause = cause_of(target, export.bdev)
    assert re.search(f"was .inode:{ours.stat().st_ino} .* now .inode:{theirs.stat().st_ino} ", cause)
    assert cause in target.ctl("status").stdout
    assert cause in target.ctl("doctor", status=1).stdout
    wait_until(lambda: cause in target.log, "the log to say so")
    assert [bdev["name"] for bdev in target.rpc("bdev_get_bdevs")] == [other.bdev]
    assert "--filename" in cause
    follow_advice(target, cause, "--filename", ours)
    wait_until_restored(target)
    assert uuid_of(target, export.bdev) == before
    assert connect(export).io.read(0) == b"a" * 512


@pytest.mark.parametrize("renews", [False, True])
def test_a_restored_image_is_accepted_with_its_reservations(target, connect, renews):
    export = target.export("aio")
    holder = connect(export)
    before = holder.namespace().nguid
    holder.io.execute(*r.register(r.REGISTER, new_key=1, persistence=r.PERSIST))
    holder.io.execute(*r.acquire(r.ACQUIRE, 1, r.WRITE_EXCLUSIVE))
    target.kill()
    replace_by_copy(export.path)
    target.start()
    follow_advice(target, cause_of(target, export.bdev), *["--new-uuid"] * renews)
    seen = set()
    for _ in range(2):
        wait_until_restored(target)
        stranger = connect(export)
        seen.add(stranger.namespace().nguid)
        stranger.io.write(0, bytes(512), status=Status.RESERVATION_CONFLICT)
        target.kill()
        target.start()
    assert len(seen) == 1
    assert (before in seen) != renews


def test_what_cannot_be_accepted_changes_nothing(target, state):
    export = target.export("aio", namespace={"uuid": str(uuid.uuid4())})
    ram, _ = target.create_bdev()
    saved = read_journal(state)
    target.rpc("heddle_accept_disk", name=export.bdev)
    assert "in use" in refusal(target, "heddle_accept_disk", name=export.bdev, new_uuid=True).message
    assert "neither" in refusal(target, "heddle_accept_disk", name=ram).message
    assert "does not exist" in refusal(target, "heddle_accept_disk", name="none").message
    target.kill()
    export.path.unlink()
    target.start()
    assert str(export.path) in refusal(target, "heddle_accept_disk", name=export.bdev).message
    image(export.path)
    assert "of its own" in refusal(target, "heddle_accept_disk", name=export.bdev, new_uuid=True).message
    assert read_journal(state) == saved


def test_a_new_uuid_is_refused_while_hosts_would_see_an_old_one_through_layers(target, state):
    name, path = target.create_bdev("aio")
    (part,) = target.rpc("bdev_split_create", base_bdev=name, split_count=1)
    target.export_bdev(part, namespace={"uuid": str(uuid.uuid4())})
    target.kill()
    path.unlink()
    image(path)
    target.start()
    assert "of its own" in refusal(target, "heddle_accept_disk", name=name, new_uuid=True).message


def test_a_new_uuid_makes_new_disks_of_the_volumes_of_a_store(target, connect):
    name, path = target.create_bdev("aio", 32 * MiB)
    target.rpc("bdev_lvol_create_lvstore", bdev_name=name, lvs_name="pool", cluster_sz=MiB)
    volumes = [
        target.rpc("bdev_lvol_create", lvs_name="pool", lvol_name=each, size_in_mib=1) for each in "ab"
    ]
    export = target.export_bdev(volumes[0])
    fixed = target.export_bdev(volumes[1], namespace={"eui64": "cd" * 8})
    seen = [connect(export).descriptors()]
    for flags in (["--new-uuid"], [], ["--new-uuid"]):
        target.kill()
        replace_by_copy(path)
        target.start()
        cause = cause_of(target, name)
        if len(seen) == 1:
            assert "of its own" in refusal(target, "heddle_accept_disk", name=name, new_uuid=True).message
            target.rpc("nvmf_delete_subsystem", nqn=fixed.nqn)
        follow_advice(target, cause, *flags)
        wait_until_restored(target)
        seen.append(connect(export).descriptors())
    assert seen[0] != seen[1] == seen[2] != seen[3] != seen[0]


def test_export_fails_while_its_disk_is_pending(target, tmp_path):
    path = image(tmp_path / "disk.img")
    target.ctl("export", path, "--listen", f"127.0.0.1:{(port := free_port())}", "--no-discovery")
    target.kill()
    replace_by_copy(path)
    target.start()
    again = ("export", path, "--listen", f"127.0.0.1:{port}", "--no-discovery")
    follow_advice(target, target.ctl(*again, status=1).stderr)
    target.ctl(*again)


def test_an_entry_without_a_uuid_keeps_the_derived_one_and_is_guarded_from_then_on(
    make_target, state, tmp_path
):
    call = entry("bdev_aio_create", name="disk", filename=str(image(tmp_path / "disk")), block_size=16384)
    stateless = make_target()
    derived = uuid_of(stateless, stateless.create_bdev("aio", path=tmp_path / "disk")[0])
    stateless.stop()
    write_journal(state, {"bdev\tdisk": call})
    target = make_target("--state-dir", state)
    wait_until_restored(target)
    assert uuid_of(target, "disk") == derived
    target.kill()
    replace_by_copy(tmp_path / "disk")
    follow_advice(target.start(), cause_of(target, "disk"))
    wait_until_restored(target)
    assert uuid_of(target, "disk") == derived


def test_a_configuration_file_gives_the_same_uuid_as_a_seed_and_is_checked_once_saved(
    make_target, state, tmp_path
):
    disk = image(tmp_path / "disk")
    config = write_config(tmp_path / "c.json", entry("bdev_aio_create", name="disk", filename=str(disk)))
    seen = set()
    for flags in ([], ["--state-dir", state]):
        target = make_target("-c", config, *flags)
        seen.add(uuid_of(target, "disk"))
        saved = target.ctl("save_config").stdout
        target.stop()
    assert len(seen) == 1
    config.write_text(saved)
    replace_by_copy(disk)
    assert re.search("another disk.*leave out 'identity'", failed_start(tmp_path, "-c", config))


def test_a_disk_that_is_exported_again_has_the_same_uuid(target):
    name, path = target.create_bdev("aio")
    before = uuid_of(target, name)
    target.rpc("bdev_aio_delete", name=name)
    assert uuid_of(target, target.create_bdev("aio", path=path)[0]) == before


def test_a_fact_that_only_one_kernel_reports_makes_no_other_disk(target, state):
    name, path = target.create_bdev("aio")
    inode, *others = saved_identity(state, name).split()
    target.rpc("bdev_aio_delete", name=name)
    for identity in (inode, " ".join([inode, *others, "later:1"])):
        target.rpc("bdev_aio_delete", name=target.create_bdev("aio", path=path, identity=identity)[0])
    for identity in (inode + "0", inode[:-1], "size:1", " ".join([inode, *others]) + "0"):
        with pytest.raises(RpcError, match="another disk"):
            target.create_bdev("aio", path=path, identity=identity)


@contextlib.contextmanager
def loop_device(path):
    device = Path(run("losetup", "--find", "--show", path).stdout.strip())
    try:
        yield device
    finally:
        run("losetup", "--detach", device)


@needs_mounts
def test_a_loop_device_whose_file_the_daemon_cannot_open_is_known_by_path_and_size(
    make_target, cleanup, state, tmp_path
):
    """The first files of two new file systems have the same inode number."""
    files = []
    for name in ("ours", "theirs"):
        (tmp_path / name).mkdir()
        run("mount", "-t", "tmpfs", "none", tmp_path / name)
        cleanup.callback(run, "umount", "--lazy", tmp_path / name)
        files.append(image(tmp_path / name / "disk"))
        files[-1].chmod(0)
    ours, theirs = files
    unprivileged = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    target = make_target("--state-dir", state, prefix=unprivileged)
    with loop_device(ours) as device:
        name, _ = target.create_bdev("aio", path=device)
        identity = saved_identity(state, name)
        assert identity.startswith(f"inode:{theirs.stat().st_ino} offset:0 ")
        os.truncate(ours, 2 * MiB)
        run("losetup", "--set-capacity", device)
        target.rpc("bdev_aio_rescan", name=name)
        grown = saved_identity(state, name)
        target.rpc("bdev_aio_delete", name=name)
        target.rpc("bdev_aio_delete", name=target.create_bdev("aio", path=device, identity=grown)[0])
        with pytest.raises(RpcError, match="another disk"):
            target.create_bdev("aio", path=device, identity=identity)
    with loop_device(theirs) as device, pytest.raises(RpcError, match="another disk"):
        target.create_bdev("aio", path=device, identity=identity)


@needs_mounts
def test_the_file_of_a_loop_device_may_move_and_grow_if_the_daemon_can_open_it(target, state, tmp_path):
    with loop_device(image(tmp_path / "disk")) as device:
        name, _ = target.create_bdev("aio", path=device)
        identity = saved_identity(state, name)
        target.rpc("bdev_aio_delete", name=name)
        os.truncate((tmp_path / "disk").rename(tmp_path / "moved"), 2 * MiB)
        run("losetup", "--set-capacity", device)
        target.rpc("bdev_aio_delete", name=target.create_bdev("aio", path=device, identity=identity)[0])


# Files that change under the target


@pytest.mark.parametrize("kind", ENGINES)
def test_a_write_does_not_grow_a_truncated_file_again(target, connect, kind):
    export = target.export(kind)
    io = connect(export).io
    io.write(8000, b"x" * 512)
    os.truncate(export.path, MiB)
    assert_fails(io, io.submit_write(16000, b"y" * 512))
    assert export.path.stat().st_size == MiB
    os.truncate(export.path, 16 * MiB)
    io.read(8000, status=Status.UNRECOVERED_READ_ERROR)
    assert "has shrunk" in target.ctl("doctor", status=1).stdout
    follow_advice(target, target.ctl("status").stdout)
    io.write(16000, b"y" * 512)
    assert "FAILING" not in target.ctl("status").stdout


@pytest.mark.parametrize("kind", ENGINES)
@pytest.mark.parametrize("left", [0, MiB, 16 * MiB - 4096])
def test_a_file_that_is_cut_and_regrown_between_two_commands_fails_its_io(target, connect, kind, left):
    export = target.export(kind)
    io, last = connect(export).io, export.size // 512 - 8
    for _ in range(2):
        # None of these is a cut, though they change the last page or the size.
        io.write(last, b"x" * 4096)
        io.execute(*nvme.deallocate([(0, last + 8)]))
        io.write(0, b"x" * 4096)
        io.execute(*nvme.copy(last, [(0, 8)]))
        os.truncate(export.path, export.size + MiB)
        os.truncate(export.path, export.size)
        assert io.read(last) == b"x" * 512

        os.truncate(export.path, left)
        os.truncate(export.path, export.size)
        io.read(last, status=Status.UNRECOVERED_READ_ERROR)
        assert_fails(io, io.submit_write(0, b"y" * 512))
        follow_advice(target, target.ctl("status").stdout)
        assert io.read(last) == bytes(512)


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_restart_does_not_forget_that_a_file_was_cut(target, connect, state, end):
    export = target.export("aio")
    io = connect(export).io
    io.write(8000, b"x" * 512)
    os.truncate(export.path, MiB)
    os.truncate(export.path, export.size)
    if end == "kill":
        io.read(8000, status=Status.UNRECOVERED_READ_ERROR)
    getattr(target, end)()
    wait_until_restored(target.start())
    connect(export).io.read(8000, status=Status.UNRECOVERED_READ_ERROR)
    follow_advice(target, target.ctl("status").stdout)
    target.kill()
    wait_until_restored(target.start())
    assert connect(export).io.read(8000) == bytes(512)
    assert not list(state.glob("shrunk-*"))


@pytest.mark.parametrize("remedy", ["accept", "delete"])
def test_the_record_of_a_cut_goes_with_its_file_or_its_bdev(target, connect, state, remedy):
    export = target.export("aio", path=image(state.parent / "disk"))
    os.truncate(export.path, 4096)
    connect(export).io.read(0, status=Status.UNRECOVERED_READ_ERROR)
    assert list(state.glob("shrunk-*"))
    if remedy == "delete":
        target.rpc("bdev_aio_delete", name=export.bdev)
    else:
        target.kill()
        image(state.parent / "backup", b"b").replace(export.path)
        follow_advice(target.start(), cause_of(target, export.bdev))
        wait_until_restored(target)
        assert connect(export).io.read(0) == b"b" * 512
    assert not list(state.glob("shrunk-*"))


@pytest.mark.parametrize("kind", ENGINES)
def test_a_renamed_file_is_served_only_while_no_other_has_its_path(target, connect, tmp_path, kind):
    export = target.export(kind, path=image(tmp_path / "disk"))
    io = connect(export).io
    moved = export.path.rename(tmp_path / "moved")
    io.write(0, b"x" * 512)
    image(export.path, b"b")
    assert_fails(io, io.submit_write(0, b"y" * 512))
    io.read(0, status=Status.UNRECOVERED_READ_ERROR)
    moved.replace(export.path)
    assert io.read(0) == b"x" * 512

    export.path.rename(moved)
    image(export.path, b"b")
    io.read(0, status=Status.UNRECOVERED_READ_ERROR)
    follow_advice(target, target.ctl("status").stdout)
    assert io.read(0) == b"b" * 512


@pytest.mark.parametrize("kind", ENGINES)
def test_a_replaced_file_fails_its_io_until_it_is_accepted(target, connect, tmp_path, kind):
    export = target.export(kind, path=image(tmp_path / "disk"))
    before = uuid_of(target, export.bdev)
    io = connect(export).io
    image(tmp_path / "backup", b"b").replace(export.path)
    assert_fails(io, io.submit_write(1, b"x" * 512))
    io.read(0, status=Status.UNRECOVERED_READ_ERROR)
    assert "replaced" in refusal(target, f"bdev_{kind}_rescan", name=export.bdev).message
    follow_advice(target, target.ctl("status").stdout)
    io.write(1, b"y" * 512)
    assert io.read(0) + b"y" * 512 == b"b" * 512 + b"y" * 512 == export.path.read_bytes()[:1024]
    with export.path.open("r+b") as file, pytest.raises(BlockingIOError):
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    target.kill()
    wait_until_restored(target.start())
    assert uuid_of(target, export.bdev) == before


def test_a_block_that_may_tear_is_refused_unless_forced(target):
    with pytest.raises(RpcError, match="at most 4096, or set force"):
        target.create_bdev("aio", block_size=16384)
    target.create_bdev("aio", block_size=16384, force=True)


# Exclusive use


def qemu_command(path, read_only):
    drive = f"file={path},format=raw,if=virtio,readonly={'on' if read_only else 'off'}"
    return [QEMU, "-S", "-nodefaults", "-display", "none", "-m", "16", "-qmp", "stdio", "-drive", drive]


@contextlib.contextmanager
def qemu(path, read_only=False):
    """A stopped machine. It answers on its monitor once it has its disk."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(qemu_command(path, read_only), text=True, **pipes) as process:
        try:
            print(json.dumps({"execute": "qmp_capabilities"}), file=process.stdin, flush=True)
            assert any("return" in json.loads(line) for line in process.stdout)
            yield
        finally:
            process.kill()


def assert_qemu_is_refused(path):
    quit_at_once = '{"execute": "qmp_capabilities"} {"execute": "quit"}'
    assert "lock" in run(*qemu_command(path, False), input=quit_at_once, status=1).stderr


@needs_qemu
def test_qemu_and_the_target_keep_each_other_from_writing(target, tmp_path):
    disk = image(tmp_path / "disk")
    with qemu(disk), pytest.raises(RpcError, match="locked by another process"):
        target.create_bdev("aio", path=disk)
    target.create_bdev("aio", path=disk)
    assert_qemu_is_refused(disk)


@needs_qemu
def test_qemu_may_read_what_the_target_only_reads(target, tmp_path):
    disk = image(tmp_path / "disk")
    target.create_bdev("aio", path=disk, readonly=True)
    assert_qemu_is_refused(disk)
    with qemu(disk, read_only=True):
        pass


def test_a_file_with_a_posix_lock_is_refused(target, tmp_path):
    with image(tmp_path / "disk").open("r+b") as holder:
        fcntl.lockf(holder, fcntl.LOCK_EX)
        with pytest.raises(RpcError, match="locked by another process"):
            target.create_bdev("aio", path=tmp_path / "disk")
