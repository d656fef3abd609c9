"""The aio and uring bdevs on real block devices and file systems, and hugepages."""

import contextlib
import fcntl
import hashlib
import os
import re
import struct
import uuid
from pathlib import Path

import pytest

from support import BUILD, KiB, MiB, RpcError, run, wait_until
from support.control import pending, write_journal
from support.guest.hardware import TWO_SSDS
from support.guest.kernel import modprobe, mounted, ram_disk, set_hugepages
from support.raw import Io, Load, Status, command, nvme

ENGINES = ["aio", "uring"]


@contextlib.contextmanager
def loop_device(image, *flags):
    modprobe("loop")
    device = Path(run("losetup", "--find", "--show", *flags, image).stdout.strip())
    try:
        yield device
    finally:
        run("losetup", "--detach", device)


@contextlib.contextmanager
def file_system(kind, source, directory, options="defaults"):
    modprobe(*{kind} - {"ramfs", "tmpfs"})
    directory.mkdir(exist_ok=True)
    run("mount", "-t", kind, "-o", options, source, directory)
    try:
        yield directory
    finally:
        run("umount", "--lazy", directory)


@contextlib.contextmanager
def mapped_device(base, name):
    """A device-mapper volume, with a UUID as LVM gives one. Yields its path."""
    modprobe("dm-mod")
    run(
        "dmsetup",
        "--noudevsync",
        "create",
        name,
        "--uuid",
        f"TEST-{name}",
        "--table",
        f"0 32768 linear {base} 0",
    )
    try:
        yield Path(
            "/dev", run("dmsetup", "info", "-c", "--noheadings", "-o", "blkdevname", name).stdout.strip()
        )
    finally:
        run("dmsetup", "--noudevsync", "resume", name)
        run("dmsetup", "--noudevsync", "remove", "--deferred", name)


def derived_uuid(identity):
    """Hosts store these, so no release may derive them in another way."""
    space = uuid.UUID("6b1d52e7-943a-4c08-b57e-21c90fd3864a")
    return str(uuid.UUID(bytes=hashlib.sha1(space.bytes + identity.encode()).digest()[:16], version=5))


def sparse_file(path, size=16 * MiB):
    with path.open("wb") as file:
        file.truncate(size)
    return path


def uuid_of(target, path):
    name, _ = target.create_bdev("aio", path=path)
    (described,) = target.rpc("bdev_get_bdevs", name=name)
    target.rpc("bdev_aio_delete", name=name)
    return described["uuid"]


def disk_counter(device, index):
    return int(Path("/sys/block", device.name, "stat").read_text().split()[index])


@pytest.mark.parametrize(("kind", "block_size"), [("aio", 4096), ("uring", 512)])
def test_a_block_device_gets_the_data_the_flushes_and_the_discards(target, connect, kind, block_size):
    with ram_disk(block_size=block_size, cache_size=8) as device:
        target.rpc(f"bdev_{kind}_create", name="disk", filename=str(device), write_cache=True)
        export = target.export_bdev("disk")
        assert export.block_size == block_size
        io = connect(export).io
        with Load(io) as load:
            pass
        with device.open("rb") as kernel_view:
            assert kernel_view.read(4 * KiB) == load.acknowledged[0]
        assert disk_counter(device, 15) == 0
        io.execute(command(Io.FLUSH, 1))
        assert disk_counter(device, 15) == 1
        io.write(0, os.urandom(4 * KiB), flags=nvme.FUA)
        assert disk_counter(device, 15) == 2
        io.execute(nvme.blocks(Io.WRITE_ZEROES, 0, 1))
        assert io.read(0) == bytes(block_size)
        io.execute(*nvme.deallocate([(0, MiB // block_size)]))
        assert disk_counter(device, 13) * 512 == MiB
        target.rpc(f"bdev_{kind}_delete", name="disk")


def test_a_block_device_that_cannot_be_served_is_refused_with_the_cause(target, tmp_path):
    with ram_disk(block_size=4096) as device:
        with pytest.raises(RpcError, match="has blocks of 4096 bytes"):
            target.create_bdev("aio", path=device, block_size=512)
        run("mkfs.ext4", "-q", device)
        with mounted(device, tmp_path / "mount"), pytest.raises(RpcError, match="it is mounted"):
            target.create_bdev("aio", path=device, block_size=4096)
        name, _ = target.create_bdev("aio", path=device, block_size=4096)
        assert run("mount", "-t", "ext4", device, tmp_path / "mount", status=None).returncode != 0
        target.rpc("bdev_aio_delete", name=name)
    with loop_device(sparse_file(tmp_path / "image"), "--read-only") as device:
        with pytest.raises(RpcError, match="is read-only; set readonly"):
            target.create_bdev("aio", path=device)
        target.create_bdev("aio", path=device, readonly=True)


@pytest.mark.parametrize("kind", ENGINES)
def test_a_device_that_vanishes_fails_only_its_own_namespace(target, connect, kernel_log, kind):
    with ram_disk() as device:
        export = target.export(kind, path=device)
        target.add_namespace(export.nqn, target.create_bdev(kind)[0])
        host = connect(export)
        writes = [host.io.submit_write(8 * index, bytes(4 * KiB)) for index in range(64)]
    with Load(host.add_queue(), nsid=2) as load:
        outcomes = {host.io.wait(write, status=None).status for write in writes}
        assert outcomes <= {Status.SUCCESS, Status.WRITE_FAULT}
        host.io.write(0, bytes(512), status=Status.WRITE_FAULT)
        host.io.read(0, status=Status.UNRECOVERED_READ_ERROR)
        event = host.request_event(nvme.NAMESPACE_NOTICES)
        target.rpc(f"bdev_{kind}_rescan", name=export.bdev)
        host.wait_event(event)
        assert host.active_namespaces() == [2]
        load.advance()


@pytest.mark.parametrize("kind", ENGINES)
def test_a_stuck_disk_holds_up_no_other(target, connect, kind):
    with ram_disk(cache_size=8) as base, mapped_device(base, kind) as device:
        export = target.export(kind, path=device)
        target.add_namespace(export.nqn, target.create_bdev(kind)[0])
        host = connect(export)
        run("dmsetup", "--noudevsync", "suspend", kind)
        stuck = []
        for queue in [host.add_queue() for _ in range(6)]:
            stuck += [(queue, queue.submit_read(0)) for _ in range(100)]
            for entry in 4 * [command(Io.FLUSH, 1), nvme.blocks(Io.WRITE_ZEROES, 0, 8)]:
                stuck.append((queue, queue.submit(entry)))
            queue.read(0, nsid=2)
        with Load(host.io, nsid=2):
            pass
        host.io.execute(command(Io.FLUSH, 2))
        assert [request for _, request in stuck if request.done] == []
        run("dmsetup", "--noudevsync", "resume", kind)
        for queue, request in stuck:
            queue.wait(request)
        assert target.rpc("bdev_get_bdevs", name=export.bdev)[0]["uuid"] == derived_uuid(
            f"disk TEST-{kind}\n"
        )
        target.rpc(f"bdev_{kind}_delete", name=export.bdev)


def test_files_without_direct_io_go_through_the_page_cache(target, connect, tmp_path):
    with ram_disk(block_size=4096) as device:
        run("mkfs.ext4", "-q", device)
        with (
            file_system("ext4", device, tmp_path / "large_sectors") as large_sectors,
            file_system("ramfs", "none", tmp_path / "ramfs") as ramfs,
        ):
            for kind, folder in [("aio", ramfs), ("uring", ramfs), ("aio", large_sectors)]:
                export = target.export(kind, path=sparse_file(folder / kind))
                io = connect(export).io
                with Load(io, lba=1) as load:
                    pass
                io.execute(nvme.blocks(Io.WRITE_ZEROES, 1, 1))
                assert export.path.read_bytes()[: 9 * 512] == bytes(1024) + load.acknowledged[1][512:]
                target.rpc(f"bdev_{kind}_delete", name=export.bdev)
    wait_until(lambda: target.log.count("takes no direct I/O of 512 bytes") == 3, "a notice for each")


@pytest.mark.parametrize("kind", ["ext4", "xfs"])
def test_a_files_uuid_outlasts_a_change_of_its_device_number(target, tmp_path, kind):
    image = sparse_file(tmp_path / "image", 300 * MiB if kind == "xfs" else 8 * MiB)
    run(f"mkfs.{kind}", "-q", image)
    found = []
    with loop_device(image) as first, loop_device(image) as second:
        for device in (first, second):
            with file_system(kind, device, tmp_path / "mount") as folder:
                found.append(uuid_of(target, folder / "disk" if found else sparse_file(folder / "disk")))
    assert found[0] == found[1]


def test_a_files_and_an_nvme_disks_uuid_are_derived_as_they_always_were(target, linux_host, nvmet, tmp_path):
    path = sparse_file(tmp_path / "disk")
    machine = Path("/etc/machine-id").read_text().strip() if Path("/etc/machine-id").exists() else ""
    file_system_id = struct.pack("<Q", os.statvfs(path).f_fsid).hex().upper()
    inode_and_birth = run("stat", "--printf", "inode %i\nborn %.9W\n", path).stdout
    assert uuid_of(target, path) == derived_uuid(
        f"machine {machine}\nfile system {file_system_id}\n{inode_and_birth}"
    )
    device = linux_host.connect(nvmet.export()).namespace()
    assert uuid_of(target, device) == derived_uuid(
        f"disk {Path('/sys/block', device.name, 'wwid').read_text()}"
    )


def test_a_devices_uuid_follows_its_data_or_else_its_path(target, tmp_path):
    image = sparse_file(tmp_path / "image")
    with image.open("r+b") as file:  # An MBR with two partitions.
        entries = b"".join(struct.pack("<4xB3xII", 0x83, 2048 * number, 2048) for number in (1, 2))
        file.write(bytes(446) + entries.ljust(64, b"\0") + b"\x55\xaa")
    with loop_device(image, "--partscan") as first, loop_device(image) as second:
        with loop_device(image, "--offset", MiB) as shifted:
            distinct = {uuid_of(target, device) for device in (first, shifted, f"{first}p1", f"{first}p2")}
        assert len(distinct) == 4
        assert uuid_of(target, first) == uuid_of(target, second)
    link = tmp_path / "link"
    with ram_disk() as first, ram_disk() as second:
        link.symlink_to(first)
        before = uuid_of(target, link)
        link.unlink()
        link.symlink_to(second)
        assert uuid_of(target, link) == before != uuid_of(target, second)


def wait_for_refusal(target, name):
    wait_until(lambda: "another disk" in pending(target).get(f"bdev {name}", ""), "the refusal")


@pytest.mark.full
def test_linux_drops_a_ram_disk_that_a_script_makes_again_with_the_same_uuid(target, linux_host, kernel_log):
    given = {"uuid": "5c1e8c52-0000-4000-8000-000000000001"}
    export = target.export("malloc", bdev=given, serial_number="RAM")
    device = linux_host.connect(export, reconnect_delay=1).namespace()
    assert Path("/sys/block", device.name, "uuid").read_text().strip() == given["uuid"]
    with device.open("rb", buffering=0) as old:
        target.kill()
        target.start()
        target.export("malloc", bdev=given, serial_number="RAM", nqn=export.nqn, port=export.port)
        wait_until(lambda: "identifiers changed for nsid 1" in kernel_log.text, "Linux to notice")
        wait_until(lambda: old.seek(0, os.SEEK_END) == 0, "the old disk to go")


def test_a_loop_device_with_another_file_is_not_served(make_target, tmp_path):
    target = make_target("--state-dir", tmp_path / "state")
    with loop_device(sparse_file(tmp_path / "public")) as device:
        name, _ = target.create_bdev("aio", path=device)
        target.stop()
    with loop_device(sparse_file(tmp_path / "private")) as successor:
        assert successor == device
        wait_for_refusal(target.start(), name)
        target.stop()


def test_a_device_without_an_identifier_is_known_by_its_size(make_target, tmp_path):
    target = make_target("--state-dir", tmp_path / "state")
    with ram_disk() as base, loop_device(base, "--sizelimit", MiB) as device:
        assert uuid_of(target, device) != uuid_of(target, device)
        name, _ = target.create_bdev("aio", path=device)
        with device.open("rb") as file:  # LOOP_GET_STATUS64 and LOOP_SET_STATUS64, for lo_sizelimit.
            status = bytearray(fcntl.ioctl(file, 0x4C05, bytes(232)))
            struct.pack_into("Q", status, 32, 2 * MiB)
            fcntl.ioctl(file, 0x4C04, status)
        target.rpc("bdev_aio_rescan", name=name)
        target.stop()
        target.start()
        wait_until(lambda: not pending(target), "the grown device to be restored")
        target.stop()
    with ram_disk() as base, loop_device(base):
        wait_for_refusal(target.start(), name)
        target.stop()


@contextlib.contextmanager
def virtio_disk(ssd, qmp, **properties):
    """A disk in the SSD's slot."""
    modprobe("virtio_blk")
    ssd.unplug()
    node = f"plain{uuid.uuid4().hex[:8]}"
    qmp("blockdev-add", driver="null-co", size=1 << 24, **{"node-name": node, "read-zeroes": True})
    qmp("device_add", driver="virtio-blk-pci", id="plain", drive=node, bus=ssd.slot, **properties)
    try:
        wait_until((ssd.sysfs / "resource1").exists, "the disk to come")
        ssd.bind("virtio-pci")
        (disk,) = wait_until(lambda: list(ssd.sysfs.glob("virtio*/block/*")), "its block device")
        wait_until(Path("/dev", disk.name).exists, "its node")
        yield Path("/dev", disk.name)
    finally:
        qmp("device_del", id="plain")
        wait_until(
            lambda: all(child["name"] != "plain" for child in qmp("qom-list", path="/machine/peripheral")),
            "the disk to go",
        )
        ssd.plug()


@pytest.mark.full
@pytest.mark.guest(**TWO_SSDS)
@pytest.mark.parametrize("serial", [{}, {"serial": "0001"}], ids=["no serial", "equal serials"])
def test_equal_disks_are_told_apart_by_their_slots(make_target, switch, qmp, tmp_path, serial):
    target = make_target("--state-dir", tmp_path / "state")
    with virtio_disk(switch.twins[0], qmp, **serial) as first:
        name, _ = target.create_bdev("aio", path=first)
        target.stop()
    with virtio_disk(switch.twins[1], qmp, **serial) as second:
        assert second == first
        target.start()
        wait_until(lambda: f"slot:{switch.twins[1].address}" in target.log, "the refusal")
        assert not target.rpc("bdev_get_bdevs")
        target.stop()
    with virtio_disk(switch.twins[0], qmp, **serial):
        target.start()
        assert wait_until(lambda: target.rpc("bdev_get_bdevs"), "the disk to be served")[0]["name"] == name
        target.stop()


def test_a_uuid_that_came_from_a_device_number_is_kept_and_saved(make_target, tmp_path):
    machine = Path("/etc/machine-id").read_text().strip() if Path("/etc/machine-id").exists() else ""
    link = tmp_path / "link"
    call = {"method": "bdev_aio_create", "params": {"name": "a", "filename": str(link)}}
    write_journal(tmp_path / "state", {"bdev\ta": call})
    target = make_target("--state-dir", tmp_path / "state", start=False)
    with ram_disk() as first, ram_disk() as second:
        number = Path("/sys/block", first.name, "dev").read_text()
        for device in (first, second):
            link.symlink_to(device)
            target.start()
            wait_until(lambda: not pending(target), "the device to be restored")
            found = target.rpc("bdev_get_bdevs")[0]["uuid"]
            target.stop()
            link.unlink()
            assert found == derived_uuid(f"machine {machine}\ndevice {number}")


def test_a_file_in_a_clone_of_its_volume_is_another_disk(make_target, tmp_path):
    target = make_target("--state-dir", tmp_path / "state")
    volume = sparse_file(tmp_path / "volume", 8 * MiB)
    run("mkfs.ext4", "-q", volume)
    with loop_device(volume) as device, file_system("ext4", device, tmp_path / "a") as folder:
        sparse_file(folder / "disk")
    run("cp", volume, tmp_path / "clone")
    found = set()
    for image, name in ((volume, "a"), (tmp_path / "clone", "b")):
        with loop_device(image) as device, file_system("ext4", device, tmp_path / name) as folder:
            found.add(uuid_of(target, folder / "disk"))
    assert len(found) == 2


def test_an_image_under_a_loop_device_is_refused_for_writing(target, tmp_path):
    image = sparse_file(tmp_path / "image", 8 * MiB)
    run("mkfs.ext4", "-q", image)
    (tmp_path / "link").symlink_to(image)
    with loop_device(image) as device, file_system("ext4", device, tmp_path / "mount"):
        with pytest.raises(RpcError, match=f"in use by {device}"):
            target.create_bdev("aio", path=tmp_path / "link")
        target.create_bdev("aio", path=image, readonly=True)


def free_hugepages():
    return int(Path("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages").read_text())


def test_hugepages_are_used_side_by_side_unless_declined(make_target, connect):
    set_hugepages(48)
    declining = make_target("--no-huge")
    with Load(connect(declining.export()).io):
        assert free_hugepages() == 48
    for _ in range(2):
        before = free_hugepages()
        target = make_target()
        with Load(connect(target.export("aio")).io):
            assert free_hugepages() < before


def test_chunks_need_no_root_and_waste_few_hugepages():
    set_hugepages(48)
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    with (BUILD / "test/unit/env_env").open("rb") as program:
        output = run(*nobody, f"/proc/self/fd/{program.fileno()}", pass_fds=[program.fileno()]).stdout
    # Each slab costs one page more than it holds, and the EAL takes one. Without slabs, half would be lost.
    assert int(re.search(r"(\d+) of 64 chunks are huge", output)[1]) >= 40
    assert "the chunk is huge" in output
