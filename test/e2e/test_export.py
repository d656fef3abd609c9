"""heddlectl export: which disk it serves and finds again, and what status and doctor say of access."""

import json
import os
import re
import shlex
import shutil
import stat
import subprocess

import pytest

from support import HEDDLECTL, Export, MiB, free_port, run, wait_until
from support.control import UUID, pending
from support.keys import HOST_NQN, Key, admit, revoke_previous_keys, set_keys
from support.raw import Identity
from support.tls import tls_key

HEADERS = {"qcow2": b"QFI\xfb", "VMDK": b"KDMV", "VHDX": b"vhdxfile"}


@pytest.fixture
def target(make_target, tmp_path):
    return make_target("--state-dir", tmp_path / "state")


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk.img").write_bytes(b"d" * MiB)
    return tmp_path / "disk.img"


def export(target, disk, *flags):
    port = free_port()
    words = shlex.split(target.ctl("export", disk, "--listen", f"127.0.0.1:{port}", *flags).stdout)
    return Export(words[words.index("-n") + 1], "127.0.0.1", port)


def saved_bdevs(target):
    calls = target.rpc("framework_get_config", name="bdev")
    return [call["params"] for call in calls if call["method"] == "bdev_aio_create"]


def planned(output):
    return [json.loads(request)["params"] for request in output.split("Request:\n")[1:]]


@pytest.mark.parametrize("name", HEADERS)
def test_an_image_is_refused_unless_forced(target, connect, disk, name):
    disk.write_bytes(HEADERS[name].ljust(MiB, b"\0"))
    refusal = target.ctl("export", disk, "--listen", f"127.0.0.1:{free_port()}", status=1).stderr
    assert re.search(f"is a {name} image.*qemu-img convert.*--force", refusal)
    assert saved_bdevs(target) == []
    assert connect(export(target, disk, "--force")).io.read(0).startswith(HEADERS[name])
    assert saved_bdevs(target)[0]["force"] is True


@pytest.mark.parametrize("flags", [[], ["--force"]])
def test_a_header_that_a_host_wrote_does_not_stop_an_update(target, connect, disk, flags):
    connect(export(target, disk)).io.write(0, header := HEADERS["qcow2"].ljust(512, b"\0"))
    way = export(target, disk, "--allow-host", HOST_NQN, *flags)
    assert connect(way, Identity(HOST_NQN)).io.read(0) == header


def test_the_uuid_is_the_bdevs_and_cannot_change(target, disk):
    given = "5c1e8c52-abcd-4000-8000-000000000001"
    way = export(target, disk, "--uuid", given)
    assert saved_bdevs(target)[0]["uuid"] == given
    assert target.rpc("nvmf_get_subsystems", nqn=way.nqn)[0]["namespaces"][0]["uuid"] == given
    requests = planned(run(HEDDLECTL, "--dry-run", "export", disk, "--uuid", given).stdout)
    assert "uuid" not in requests[2]["namespace"]
    export(target, disk, "--uuid", given.upper())
    assert "'uuid' cannot change" in target.ctl("export", disk, "--uuid", UUID, status=1).stderr


def test_a_write_cache_is_asked_for_only_by_its_flag(target, disk):
    assert planned(run(HEDDLECTL, "--dry-run", "export", disk, "--write-cache").stdout)[0]["write_cache"]
    export(target, disk)
    assert not saved_bdevs(target)[0].get("write_cache")
    assert "'write_cache' cannot change" in target.ctl("export", disk, "--write-cache", status=1).stderr


def test_a_write_cache_is_saved_and_outlasts_an_update(target, disk):
    for flags in (["--write-cache"], ["--write-cache"], []):
        export(target, disk, *flags)
        assert saved_bdevs(target)[0]["write_cache"] is True


def move(target, disk):
    """Tells the target that the exported disk has another path."""
    (bdev,) = saved_bdevs(target)
    target.kill()
    moved = disk.rename(disk.with_name("moved.img"))
    target.start().rpc("framework_wait_init")
    target.ctl("heddle_accept_disk", bdev["name"], "--filename", moved)
    wait_until(lambda: not pending(target), "all to be restored")
    return moved


@pytest.mark.parametrize("by", ["old", "new", "nqn"])
def test_a_moved_disk_is_found_by_each_name(target, disk, by):
    way = export(target, disk)
    moved = move(target, disk)
    assert export(target, moved).nqn == way.nqn
    target.ctl("unexport", {"old": disk, "new": moved, "nqn": way.nqn}[by])
    assert saved_bdevs(target) == []


def test_a_path_that_another_disk_took_does_not_open_the_first(target, disk):
    way = export(target, disk)
    moved = move(target, disk)
    disk.write_bytes(bytes(MiB))
    assert f"which is {moved} now" in target.ctl("export", disk, "--allow-any-host", status=1).stderr
    assert "loopback_users" in target.rpc("nvmf_get_subsystems", nqn=way.nqn)[0]


@pytest.mark.parametrize("by_nqn", [False, True])
def test_unexport_takes_what_other_calls_made(target, disk, by_nqn):
    way = target.export("uring", path=disk)
    target.ctl("unexport", way.nqn if by_nqn else disk)
    assert target.rpc("bdev_get_bdevs") == [] and len(target.rpc("nvmf_get_subsystems")) == 1


@pytest.fixture
def loops(tmp_path, cleanup):
    """Two block devices."""
    if os.geteuid() != 0 or not shutil.which("losetup") or subprocess.call(["unshare", "-m", "true"]):
        pytest.skip("needs root, for loop devices and a /dev of its own")
    devices = []
    for name in "ab":
        (tmp_path / name).write_bytes(name.encode() * MiB)
        devices.append(run("losetup", "--find", "--show", tmp_path / name).stdout.strip())
        cleanup.callback(run, "losetup", "--detach", devices[-1])
    return [os.stat(device).st_rdev for device in devices]


class Dev:
    """A directory that commands see as /dev."""

    def __init__(self, path):
        self.path = path
        path.mkdir()
        os.mknod(path / "null", stat.S_IFCHR | 0o666, os.stat("/dev/null").st_rdev)
        self.prefix = ["unshare", "-m", "sh", "-c", 'mount --bind "$0" /dev && exec "$@"', path]

    def add(self, name, number, *links):
        (self.path / name).unlink(missing_ok=True)
        os.mknod(self.path / name, stat.S_IFBLK | 0o600, number)
        for link in (self.path / link for link in links):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(f"/dev/{name}")


def test_a_kernel_name_is_sent_as_its_best_link(tmp_path, loops):
    def plan(path):
        return planned(run(*dev.prefix, HEDDLECTL, "--dry-run", "export", path).stdout)

    dev = Dev(tmp_path / "dev")
    dev.add("sda", loops[0], "disk/by-id/wwn-0", "zvol/a/a", "disk/by-path/a")
    dev.add("sdb", loops[1], "disk/by-id/lvm-pv-uuid-1")
    expected = plan("/dev/sdb")
    assert expected[0]["filename"] == "/dev/sdb"
    for link in ("disk/by-path/b", "zvol/pool/set/b", "disk/by-id/ata-b", "disk/by-id/wwn-1"):
        dev.add("sdb", loops[1], link)
        expected[0]["filename"] = f"/dev/{link}"
        assert plan("/dev/sdb") == expected
    assert plan("/dev/disk/by-path/b")[0]["filename"] == "/dev/disk/by-path/b"


def test_disks_that_trade_kernel_names_keep_their_exports(make_target, connect, tmp_path, loops):
    def ctl(*arguments, **options):
        return run(*dev.prefix, HEDDLECTL, "-s", target.socket, *arguments, **options)

    dev = Dev(tmp_path / "dev")
    dev.add("sda", loops[0], "disk/by-id/a")
    dev.add("sdb", loops[1], "disk/by-id/b")
    target, port = make_target("--state-dir", tmp_path / "state", prefix=dev.prefix), free_port()
    nqn = ctl("export", "/dev/sda", "--listen", f"127.0.0.1:{port}").stdout.split()[-1]
    ctl("export", "/dev/sdb", "--listen", f"127.0.0.1:{port}")
    target.stop()
    dev.add("sdb", loops[0], "disk/by-id/a")
    dev.add("sda", loops[1], "disk/by-id/b")
    target.start().rpc("framework_wait_init")
    assert connect(Export(nqn, "127.0.0.1", port)).io.read(0) == b"a" * 512
    assert nqn in ctl("export", "/dev/sdb", "--allow-host", HOST_NQN).stdout
    assert "give the bdev" in ctl("unexport", "/dev/sda", status=1).stderr
    ctl("unexport", "/dev/disk/by-id/b")
    assert "by /dev/disk/by-id/b" in ctl("export", "/dev/sda", "--allow-any-host", status=1).stderr
    ctl("unexport", "--force", "/dev/sda")
    assert saved_bdevs(target) == []


def cells(target, heading):
    """The rows of one of the tables of status."""
    (table,) = [table for table in target.ctl("status").stdout.split("\n\n") if table.startswith(heading)]
    return [re.split("  +", line) for line in table.splitlines()[1:]]


def test_status_names_the_local_users(target, disk):
    users = "local users: root, the daemon's, .*nobody, 54321"
    way = export(target, disk, "--allow-user=nobody", "--allow-user=54321")
    assert re.fullmatch(users, cells(target, "SUBSYSTEM")[0][2])
    admit(target, way)
    assert re.fullmatch(f"1; on loopback, {users}", cells(target, "SUBSYSTEM")[0][2])
    export(target, disk, "--allow-any-host")
    assert cells(target, "SUBSYSTEM")[0][2] == "any"


def test_status_shows_how_each_host_authenticates(target, tmp_path):
    one_way = {"dhchap_key": Key(tmp_path)}
    two_way, tls = one_way | {"dhchap_ctrlr_key": Key(tmp_path)}, {"psk": tls_key(tmp_path)}
    kinds = {"none": {}, "dhchap": one_way, "dhchap two-way": two_way, "tls": tls}
    kinds |= {"tls, dhchap": tls | one_way, "tls, dhchap two-way": tls | two_way}
    way = target.export("null")
    for number, keys in enumerate(kinds.values()):
        admit(target, way, f"{HOST_NQN}{number}", **keys)
    expected = [[way.nqn, f"{HOST_NQN}{number}", text] for number, text in enumerate(kinds)]
    assert sorted(cells(target, "ALLOWED IN")) == expected


@pytest.mark.parametrize(("use", "make", "text"), [("dhchap_key", Key, "dhchap"), ("psk", tls_key, "tls")])
@pytest.mark.parametrize("revokes", [False, True])
def test_status_shows_an_old_key_until_the_change_ends(target, tmp_path, use, make, text, revokes):
    way = admit(target, target.export("null"), **{use: (old := make(tmp_path))})
    set_keys(target, way, **{use: make(tmp_path)})
    assert cells(target, "ALLOWED IN")[0][2] == f"{text}; old key still accepted"
    if revokes:
        revoke_previous_keys(target, way)
    else:
        target.rpc("keyring_file_remove_key", name=old.name)
    assert cells(target, "ALLOWED IN")[0][2] == text


def test_status_and_doctor_name_a_missing_key(target, tmp_path):
    lost = Key(tmp_path)
    way = admit(target, target.export("null"), dhchap_key=Key(tmp_path), dhchap_ctrlr_key=lost)
    assert "needs the key" not in target.ctl("doctor", status=None).stdout
    target.kill()
    lost.path.unlink()
    target.start().rpc("framework_wait_init")
    assert cells(target, "ALLOWED IN")[0][2] == f"dhchap two-way; missing key {lost.name}"
    (finding,) = re.findall("PROBLEM.*needs the key.*", target.ctl("doctor", status=1).stdout)
    assert f"host {HOST_NQN} of {way.nqn} needs the key {lost.name}," in finding


def test_status_filters_by_path_host_or_nqn_and_prints_json(target, disk):
    mine, other = export(target, disk, "--allow-host", HOST_NQN), target.export("null")
    for text in (mine.nqn, HOST_NQN, disk, f"../{disk.parent.name}/{disk.name}"):
        shown = target.ctl("status", text, cwd=disk.parent).stdout
        assert HOST_NQN in shown and str(disk) in shown and other.nqn not in shown
    assert "Nothing matches" in target.ctl("status", "absent").stdout
    report = json.loads(target.ctl("status", "--json", disk).stdout)
    (namespace,) = report["namespaces"]
    assert (namespace["nqn"], namespace["size"], namespace["backend"]) == (mine.nqn, MiB, str(disk))
    assert [host["authentication"] for host in report["allowed_hosts"]] == ["none"]
