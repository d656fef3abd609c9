"""A store or an array is found again where the target has made it, and never where a host has written one."""

import os
import shutil

import pytest

from support import BUILD, NVMF_TGT, MiB, run, wait_until
from support.arrays import MAP_OFFSET, read_at, wait_in_sync, wait_moved
from support.control import entry, write_config
from support.lvol import Disk, Store
from support.rpc import RpcError
from support.upgrade import upgrade


@pytest.fixture
def target(make_target, tmp_path):
    return make_target("--state-dir", tmp_path / "state", cores=2)


@pytest.fixture
def store(target, connect):
    return Store(target, connect)


@pytest.fixture
def guest_image(make_target, connect):
    """What a host that runs Heddle itself would have on its disk."""
    guest = make_target()
    store = Store(guest, connect, 2 * MiB, name="guest", cluster_sz=64 * 1024)
    store.create("a", MiB)
    guest.stop()
    return store.path


def store_names(target):
    target.rpc("bdev_wait_for_examine")
    return [each["name"] for each in target.rpc("bdev_lvol_get_lvstores")]


def test_a_store_that_a_host_has_written_into_a_volume_is_left_alone(target, store, guest_image):
    disk = store.disk("a")
    disk.write(0, guest_image.read_bytes())
    store.snapshot("a", "s")
    store.clone("s", "b")
    target.rpc("nvmf_delete_subsystem", nqn=disk.export.nqn)
    store.reload()
    assert store_names(target) == ["lvs"]
    target.rpc("bdev_examine", name="lvs/b")
    assert store_names(target) == ["lvs", "guest"]
    store.reload()
    wait_until(lambda: store_names(target) == ["lvs", "guest"], "the saved request to be carried out")


@pytest.mark.parametrize("through", ["the file", pytest.param("a part", marks=pytest.mark.full)])
def test_a_store_that_a_host_has_written_into_a_file_is_left_alone(target, connect, guest_image, through):
    def create():
        target.create_bdev("aio", path=path, name="given")
        if through == "a part":
            target.rpc("bdev_split_create", base_bdev="given", split_count=2)
        return "given" if through == "the file" else "givenp1"

    def delete():
        if through == "a part":
            target.rpc("bdev_split_delete", base_bdev="given")
        target.rpc("bdev_aio_delete", name="given")

    path = target.directory / "given.img"
    path.write_bytes(bytes(16 * MiB))
    try:
        os.setxattr(path, "user.test", b"")
    except OSError:
        pytest.skip("the file system has no extended attributes")
    Disk(target.export_bdev(create()), connect).write(0, guest_image.read_bytes())
    delete()
    written, name = path.read_bytes(), create()
    assert store_names(target) == []
    assert "bdev_examine" in target.rpc("heddle_lvol_get_unloaded")[0]["cause"]
    target.export_bdev(name)
    assert not target.rpc("heddle_lvol_get_unloaded") and path.read_bytes() == written
    delete()
    target.rpc("bdev_lvol_create_lvstore", bdev_name=create(), lvs_name="own", force=True)
    delete()
    create()
    assert store_names(target) == ["own"]


@pytest.mark.full
def test_a_block_device_gives_only_the_store_that_was_made_on_it(target, guest_image, tmp_path):
    def recreate():
        target.rpc("bdev_aio_delete", name="device")
        target.create_bdev("aio", path=device, name="device")
        return store_names(target)

    shutil.copy(guest_image, tmp_path / "backing")
    if os.geteuid() != 0 or not shutil.which("losetup") or not os.path.exists("/dev/loop-control"):
        pytest.skip("it needs root and loop devices")
    device = run("losetup", "--find", "--show", tmp_path / "backing").stdout.strip()
    try:
        target.create_bdev("aio", path=device, name="device")
        assert store_names(target) == []
        params = {"bdev_name": "device", "lvs_name": "own", "cluster_sz": 64 * 1024}
        target.rpc("bdev_lvol_create_lvstore", **params, force=True)
        assert recreate() == ["own"]
    finally:
        run("losetup", "--detach", device)


def test_a_file_exports_volumes_and_leaves_the_disks_of_hosts_alone(make_target, tmp_path, guest_image):
    nqn = "nqn.2016-06.io.spdk:cnode1"
    shutil.copy(guest_image, tmp_path / "given")
    entries = [entry("bdev_aio_create", name="given", filename=str(tmp_path / "given"))]
    entries += [entry("bdev_aio_create", name="base", filename=str(guest_image))]
    entries += [entry("nvmf_create_subsystem", nqn=nqn)]
    entries += [
        entry("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": n}) for n in ("guest/a", "given")
    ]
    config = write_config(tmp_path / "config.json", *entries)
    run(NVMF_TGT, "--check", "-c", config)
    target = make_target("-c", config)
    assert [each["base_bdev"] for each in target.rpc("bdev_lvol_get_lvstores")] == ["base"]
    assert len(target.rpc("nvmf_get_subsystems", nqn=nqn)[0]["namespaces"]) == 2


def test_automatic_examination_can_be_turned_off(make_target, tmp_path, guest_image):
    entries = [entry("bdev_set_options", bdev_auto_examine=False)]
    entries += [entry("bdev_aio_create", name="base", filename=str(guest_image))]
    target = make_target("-c", write_config(tmp_path / "config.json", *entries))
    assert store_names(target) == []
    target.rpc("bdev_examine", name="base")
    assert store_names(target) == ["guest"]


class Script:
    """Creates and deletes bdevs as an orchestrator does, so that each is examined before it is exported."""

    def __init__(self, target, connect, image):
        self.target, self.connect, self.image = target, connect, image.read_bytes()

    def files(self, *names):
        """Returns their names. Each is opened anew."""
        for name in names:
            path = self.target.directory / f"{name}.img"
            if name in {bdev["name"] for bdev in self.target.rpc("bdev_get_bdevs")}:
                self.target.rpc("bdev_aio_delete", name=name)
            self.target.create_bdev("aio", 4 * MiB, name=name, path=path if path.exists() else None)
            try:
                os.setxattr(path, "user.test", b"")
            except OSError:
                pytest.skip("the file system has no extended attributes")
        return list(names)

    def array(self, level, members, **params):
        params |= {} if level == "raid1" else {"strip_size_kb": 64}
        self.target.rpc("bdev_raid_create", name="md", raid_level=level, base_bdevs=members, **params)
        wait_in_sync(self.target, "md")
        return "md"

    def lend(self, bdev, offset=0, image=None):
        export = self.target.export_bdev(bdev)
        Disk(export, self.connect).write(offset, image or self.image)
        self.target.rpc("nvmf_delete_subsystem", nqn=export.nqn)

    def make_store(self, bdev):
        Store(self.target, self.connect, name="own", base=bdev, cluster_sz=64 * 1024, force=True)

    def refused(self):
        """The bdevs on which a store was seen and left alone. No store may be loaded."""
        assert store_names(self.target) == []
        unloaded = self.target.rpc("heddle_lvol_get_unloaded")
        return {each["base_bdev"] for each in unloaded if "bdev_examine" in each["cause"]}

    def check(self, recreate):
        """`recreate` deletes its bdev if that exists, creates it, and returns its name."""
        self.lend(recreate())
        name = recreate()
        assert name in self.refused()
        self.make_store(name)
        recreate()
        assert store_names(self.target) == ["own"]


@pytest.fixture
def script(make_target, connect, guest_image):
    return Script(make_target("--module", BUILD / "test/e2e/modules/libmirror.so"), connect, guest_image)


def attach(target, export):
    if target.rpc("bdev_nvme_get_controllers"):
        target.rpc("bdev_nvme_detach_controller", name="far")
    params = {"name": "far", "subnqn": export.nqn, **export.listen_address}
    return target.rpc("bdev_nvme_attach_controller", **params)[0]


def test_a_remote_namespace_gives_only_the_store_that_was_made_on_it(script, make_target):
    export = make_target().export("malloc", 4 * MiB)
    script.check(lambda: attach(script.target, export))


def test_a_remote_namespace_gives_only_the_array_that_was_made_on_it(script, make_target):
    def arrays():
        target.rpc("bdev_wait_for_examine")
        return target.rpc("bdev_raid_get_bdevs", category="all")

    target, export = script.target, make_target().export("malloc", 4 * MiB)
    script.array("raid0", script.files("a"), superblock=True)
    target.rpc("bdev_raid_delete", name="md")
    script.lend(attach(target, export), image=read_at(target.directory / "a.img", 0, MAP_OFFSET))
    name = attach(target, export)
    assert not arrays()
    script.lend(name, image=bytes(MAP_OFFSET))
    script.array("raid0", [name], superblock=True)
    target.rpc("bdev_raid_delete", name="md")
    attach(target, export)
    assert arrays()


def test_an_array_that_a_host_has_written_gives_no_store_when_it_is_created_by_name(script):
    script.make_store(script.array("raid0", script.files("a"), superblock=True))
    script.target.stop()
    script.target.start()
    script.lend(script.files("b")[0], image=(script.target.directory / "a.img").read_bytes())
    script.array("raid0", script.files("b"), superblock=True)
    assert script.refused() == {"md"}


@pytest.mark.parametrize(("level", "superblock"), [("raid0", True), ("raid1", False), ("concat", False)])
def test_an_array_gives_only_the_store_that_was_made_on_it(script, level, superblock):
    def recreate():
        script.target.stop()
        script.target.start()
        if level == "raid1":
            members.reverse()
        return script.array(level, script.files(*members), superblock=superblock)

    members = ["a", "b"]
    script.check(recreate)


def test_a_store_stays_with_a_mirror_that_takes_over_its_disk_and_replaces_it(target, connect, guest_image):
    script = Script(target, connect, guest_image)
    script.lend(script.files("a", "b", "c")[0])
    script.make_store("a")
    target.rpc("bdev_aio_delete", name="a")
    target.create_bdev("aio", name="a", path=target.directory / "a.img", examine=False)
    script.array("raid1", ["a", "b"])
    assert store_names(target) == ["own"]
    target.rpc("bdev_raid_remove_base_bdev", name="a")
    target.rpc("bdev_raid_add_base_bdev", raid_bdev="md", base_bdev="c")
    wait_in_sync(target, "md")
    target.rpc("bdev_raid_remove_base_bdev", name="b")
    target.restart()
    wait_until(lambda: store_names(target) == ["own"], "the store")
    assert target.rpc("bdev_lvol_get_lvstores")[0]["base_bdev"] == "md"


def test_a_store_stays_with_a_mirror_whose_first_members_had_no_id(target, connect, guest_image):
    script = Script(target, connect, guest_image)
    members = [target.create_bdev("null", 4 * MiB)[0] for _ in range(2)]
    script.array("raid1", members)
    for old, new in zip(members, script.files("a", "b"), strict=True):
        target.rpc("bdev_raid_remove_base_bdev", name=old)
        target.rpc("bdev_raid_add_base_bdev", raid_bdev="md", base_bdev=new)
        wait_in_sync(target, "md")
    script.make_store("md")
    target.restart()
    wait_in_sync(target, "md")
    assert store_names(target) == ["own"]


def test_a_store_on_a_mirror_is_not_loaded_from_one_member(script):
    script.make_store(script.array("raid1", script.files("a", "b")))
    script.target.stop()
    script.target.start()
    assert set(script.files("a", "b")) == script.refused()
    script.array("raid1", ["a", "b"])
    assert store_names(script.target) == ["own"]


def test_no_member_of_a_mirror_that_a_host_has_had_gives_a_store(script):
    script.lend(script.array("raid1", script.files("a", "b")))
    script.target.rpc("bdev_raid_remove_base_bdev", name="b")
    script.target.rpc("bdev_raid_add_base_bdev", raid_bdev="md", base_bdev=script.files("c")[0])
    wait_in_sync(script.target, "md")
    script.target.rpc("bdev_raid_delete", name="md")
    script.files("a", "b", "c")
    assert script.refused() == {"a", "b", "c"}


def test_the_destination_of_a_cancelled_move_gives_no_store(target, connect, guest_image):
    script = Script(target, connect, guest_image)
    script.lend(script.files("a", "b")[0])
    target.export_bdev("a")
    target.rpc("bdev_error_create", base_name="b")
    target.rpc("bdev_error_inject_error", name="EE_b", io_type="flush", error_type="pending", num=100)
    target.rpc("heddle_start_move", name="a", destination="EE_b", max_bandwidth_mb_sec=1)
    wait_until(lambda: read_at(target.directory / "b.img", 0, 8) == script.image[:8], "the first copy")
    target.rpc("heddle_cancel_move", name="a")
    target.rpc("bdev_error_inject_error", name="EE_b", io_type="clear", error_type="failure")
    target.rpc("bdev_error_resume_pending", name="EE_b")
    wait_moved(target, "a")
    target.rpc("bdev_error_delete", name="EE_b")
    script.files("b")
    assert script.refused() == {"b"}


def test_the_destination_of_a_refused_move_still_gives_its_store(target, connect, guest_image):
    script = Script(target, connect, guest_image)
    target.export_bdev(script.files("a")[0])
    path = target.directory / "b.img"
    path.write_bytes(script.image.ljust(4 * MiB, b"\0"))
    target.create_bdev("aio", name="b", path=path, examine=False)
    with pytest.raises(RpcError, match="holds data"):
        target.rpc("heddle_start_move", name="a", destination="b")
    script.files("b")
    assert store_names(target) == ["guest"]


def test_a_module_gives_only_the_store_that_was_made_on_its_bdev(script):
    def recreate():
        script.target.stop()
        script.target.start()
        script.files("a", "b")
        script.target.rpc("bdev_wait_for_examine")
        return "mirror"

    script.target.rpc("bdev_mirror_create", name="mirror", first=script.files("a", "b")[0], second="b")
    script.check(recreate)


def test_a_ram_disk_gives_only_the_store_that_was_made_on_it(script):
    def recreate():
        upgrade(script.target)
        return name

    name, _ = script.target.create_bdev("malloc", 4 * MiB)
    script.check(recreate)


def test_a_part_of_a_volume_gives_only_the_store_that_was_made_on_it(script, connect):
    store = Store(script.target, connect, 32 * MiB, cluster_sz=64 * 1024)
    store.create("a", 8 * MiB)
    parts = script.target.rpc("bdev_split_create", base_bdev="lvs/a", split_count=2)
    script.make_store(parts[1])
    script.lend(parts[0])
    script.target.rpc("bdev_split_delete", base_bdev="lvs/a")
    script.target.rpc("bdev_split_create", base_bdev="lvs/a", split_count=2)
    assert store_names(script.target) == ["lvs", "own"]


def test_a_part_of_a_former_member_gives_no_store(script):
    script.lend(script.array("raid0", script.files("a"), superblock=True), MiB)
    script.target.rpc("bdev_raid_delete", name="md", clear_sb=True)
    script.target.rpc("bdev_split_create", base_bdev="a", split_count=2)
    assert script.refused() == {"ap1"}
