"""Linux uses volumes: a mounted ext4 is snapshotted under load, and its clone mounts and checks clean."""

import os
import threading

from support import MiB, run, wait_until
from support.guest.kernel import modprobe
from support.pools import create_pool, export_volume, listed


def test_the_clone_of_a_mounted_ext4_has_what_was_synced_and_passes_fsck(
    target, linux_host, tmp_path, cleanup
):
    def attach(alias):
        return linux_host.connect(export_volume(target, alias), nr_io_queues=1).namespace()

    def mount(device, name):
        (point := tmp_path / name).mkdir()
        run("mount", device, point)
        cleanup.callback(run, "umount", point, status=None)
        return point

    def save(path, data):
        with path.open("wb") as file:
            file.write(data)
            os.fsync(file.fileno())

    modprobe("ext4")
    create_pool(target, "tank", "128M", "--cluster-size", "256K")
    target.ctl("volume", "create", "tank/vm", "32M")
    device = attach("tank/vm")
    run("mkfs.ext4", "-q", "-b", 4096, "-J", "size=4", device)
    original = mount(device, "original")
    save(original / "kept", kept := os.urandom(MiB))

    synced, stop = [], threading.Event()

    def churn():
        while not stop.is_set() and len(synced) < 1000:
            save(original / f"file{len(synced)}", data := os.urandom(5000))
            synced.append(data)

    writer = threading.Thread(target=churn)
    writer.start()
    try:
        wait_until(lambda: len(synced) > 3, "the writer")
        before = list(synced)
        target.ctl("volume", "snapshot", "tank/vm", "live")
        goal = min(len(synced) + 2, 1000)
        wait_until(lambda: len(synced) >= goal, "the writer to go on")
    finally:
        stop.set()
        writer.join()
    save(original / "kept", b"changed")

    target.ctl("volume", "clone", "tank/vm@live", "copy")
    twin = attach("tank/copy")
    clone = mount(twin, "clone")
    assert (clone / "kept").read_bytes() == kept
    assert [(clone / f"file{number}").read_bytes() for number in range(len(before))] == before
    save(clone / "own", os.urandom(2 * MiB))
    used = listed(target, "volume")["tank/copy"]["used"]
    (clone / "own").unlink()
    run("sync", "-f", clone)
    run("fstrim", clone)
    wait_until(lambda: listed(target, "volume")["tank/copy"]["used"] < used - MiB, "fstrim to free space")
    for point, disk in ((clone, twin), (original, device)):
        run("umount", point)
        run("e2fsck", "-fn", disk)
    assert run("debugfs", "-R", "cat kept", device).stdout == "changed"
