"""The identity of an nvme bdev on a fabric: its UUID, and other data under the same NQN and NSID."""

import json
import shlex
import shutil

import pytest

from support import RpcError, wait_until
from support.control import read_journal, write_journal

OURS = "0a0a0a0a-0000-4000-8000-000000000001"
FIRST = "11111111-aaaa-4bbb-8ccc-222222222222"
SECOND = "33333333-aaaa-4bbb-8ccc-444444444444"
NGUID = "99999999888877776666555555555555"
NGUID_AS_UUID = "99999999-8888-7777-6666-555555555555"


class Gateway:
    """A target with a state directory, which attaches another's subsystem."""

    def __init__(self, make_target, directory, nguid=FIRST):
        self.backend = make_target(cores=1)
        self.disk = self.backend.export("aio", namespace={"uuid": FIRST, "nguid": nguid})
        self.target = make_target("--state-dir", directory / "state", cores=1)
        self.attach(self.disk)

    def attach(self, way, name="Nvme0", **params):
        address = way.listen_address | {"subnqn": way.nqn}
        return self.target.rpc("bdev_nvme_attach_controller", name=name, **address, **params)

    def replace(self, nsid=1, uuid=SECOND):
        self.backend.rpc("nvmf_subsystem_remove_ns", nqn=self.disk.nqn, nsid=nsid)
        self.add(nsid, uuid)

    def add(self, nsid, uuid):
        bdev, _ = self.backend.create_bdev("aio")
        self.backend.add_namespace(self.disk.nqn, bdev, nsid=nsid, uuid=uuid, nguid=uuid)

    def uuids(self):
        return {bdev["name"]: bdev["uuid"] for bdev in self.target.rpc("bdev_get_bdevs")}

    def served(self, export):
        (subsystem,) = self.target.rpc("nvmf_get_subsystems", nqn=export.nqn)
        return [each["uuid"] for each in subsystem["namespaces"]]

    def remedy(self):
        """The command that `status` names."""
        text = wait_until(lambda: "is another namespace" in (out := self.target.ctl("status").stdout) and out)
        assert FIRST.replace("-", "").upper() in text and SECOND.replace("-", "").upper() in text
        return shlex.split(text.split("run: heddlectl ")[1].split(". If not")[0])

    def restart(self, meanwhile=lambda: None):
        self.target.kill()
        meanwhile()
        self.target.start()
        wait_until(lambda: self.target.rpc("bdev_nvme_get_controllers"))


@pytest.fixture
def gateway(make_target, tmp_path):
    return Gateway(make_target, tmp_path)


@pytest.mark.parametrize("moment", ["while stopped", "while connected", "while disconnected"])
def test_another_namespace_is_served_only_once_it_is_accepted(gateway, moment):
    export = gateway.target.export_bdev("Nvme0n1", namespace={"uuid": OURS})
    if moment == "while stopped":
        gateway.restart(gateway.replace)
    elif moment == "while connected":
        gateway.replace()
    else:
        with gateway.target.process.frozen():
            gateway.replace()
            gateway.backend.restart()
    wait_until(lambda: not gateway.served(export))
    assert not gateway.uuids()
    gateway.remedy()
    gateway.restart()
    command = gateway.remedy()
    assert not gateway.served(export)
    assert "identifiers of its own" in gateway.target.ctl(*command, "--new-uuid", status=1).stderr
    gateway.target.ctl(*command)
    wait_until(lambda: gateway.served(export) == [OURS])
    gateway.restart()
    wait_until(lambda: gateway.served(export) == [OURS])
    assert gateway.uuids() == {"Nvme0n1": FIRST}


def test_a_later_namespace_is_saved_too_and_takes_down_only_itself(gateway):
    gateway.replace(uuid=OURS)
    gateway.add(2, FIRST)
    wait_until(lambda: gateway.uuids() == {"Nvme0n1": OURS, "Nvme0n2": FIRST})
    other, export = gateway.target.export_bdev("Nvme0n1"), gateway.target.export_bdev("Nvme0n2")
    gateway.restart(lambda: gateway.replace(2))
    command = gateway.remedy()
    wait_until(lambda: gateway.served(other) == [OURS])
    gateway.target.ctl(*command, "--new-uuid")
    wait_until(lambda: gateway.served(export) == [SECOND])
    with pytest.raises(RpcError, match="no namespace 2 that waits"):
        gateway.target.rpc("heddle_accept_namespace", name="Nvme0n2")


def test_every_path_knows_the_namespaces(gateway):
    gateway.attach(gateway.backend.listen(gateway.disk.nqn))
    gateway.add(2, FIRST.replace("1", "5"))
    wait_until(lambda: "Nvme0n2" in gateway.uuids())
    gateway.target.export_bdev("Nvme0n2")
    gateway.target.rpc("bdev_nvme_detach_controller", name="Nvme0", trsvcid=str(gateway.disk.port))
    gateway.restart(lambda: gateway.replace(2))
    wait_until(lambda: "is another namespace" in gateway.target.log)
    assert list(gateway.uuids()) == ["Nvme0n1"]


def test_a_saved_file_does_not_attach_another_namespace(gateway):
    saved = json.loads(gateway.target.ctl("save_config").stdout)
    entries = [entry for section in saved["subsystems"] for entry in section["config"] or []]
    (params,) = (entry["params"] for entry in entries if entry["method"] == "bdev_nvme_attach_controller")
    gateway.target.rpc("bdev_nvme_detach_controller", name="Nvme0")
    gateway.replace()
    with pytest.raises(RpcError, match=r"is another namespace.*leave it out of 'namespaces'"):
        gateway.target.rpc("bdev_nvme_attach_controller", **params)
    params["namespaces"][0]["nguid"] = "12"
    with pytest.raises(RpcError, match="32 hexadecimal digits"):
        gateway.target.rpc("bdev_nvme_attach_controller", **params)
    assert not gateway.uuids()


def test_the_uuid_is_the_nguid_as_in_spdk_unless_the_attach_says_otherwise(make_target, tmp_path):
    gateway = Gateway(make_target, tmp_path, nguid=NGUID)
    assert gateway.attach(gateway.disk, "Old", uuid_source="uuid") == ["Oldn1"]
    gateway.restart()
    wait_until(lambda: gateway.uuids() == {"Nvme0n1": NGUID_AS_UUID, "Oldn1": FIRST})


def test_an_attach_that_the_first_release_saved_keeps_its_uuid(make_target, tmp_path):
    gateway = Gateway(make_target, tmp_path, nguid=NGUID)

    def forget():
        entries = read_journal(tmp_path / "state")
        for entry in entries.values():
            del entry["params"]["uuid_source"], entry["params"]["namespaces"]
        write_journal(tmp_path / "state", entries)

    gateway.restart(forget)
    wait_until(lambda: gateway.uuids() == {"Nvme0n1": FIRST})
    wait_until(lambda: '"identity"' in gateway.target.ctl("save_config").stdout)
    gateway.restart()
    wait_until(lambda: gateway.uuids() == {"Nvme0n1": FIRST})


def test_a_target_can_attach_its_own_namespace(target):
    export = target.export("null", namespace={"nguid": NGUID})
    address = export.listen_address | {"subnqn": export.nqn}
    assert target.rpc("bdev_nvme_attach_controller", name="nvme0", **address) == ["nvme0n1"]


def test_a_copy_of_a_store_in_its_place_does_not_bring_old_volumes_back(gateway, connect, tmp_path):
    target, backend = gateway.target, gateway.backend
    target.rpc("bdev_lvol_create_lvstore", bdev_name="Nvme0n1", lvs_name="pool", cluster_sz=1 << 20)
    volume = target.rpc("bdev_lvol_create", lvs_name="pool", lvol_name="disk", size_in_mib=1)
    export = target.export_bdev(volume)
    before = connect(export).descriptors()

    def put_a_copy_in_its_place():
        copy, _ = backend.create_bdev("aio", path=shutil.copy(gateway.disk.path, tmp_path), examine=False)
        backend.rpc("nvmf_subsystem_remove_ns", nqn=gateway.disk.nqn, nsid=1)
        backend.add_namespace(gateway.disk.nqn, copy, nsid=1, uuid=SECOND, nguid=SECOND)

    gateway.restart(put_a_copy_in_its_place)
    wait_until(lambda: "is another namespace" in target.log, "the refusal")
    assert not gateway.uuids()
    assert not gateway.served(export)
    target.ctl("heddle_accept_namespace", "Nvme0n1", "--new-uuid")
    wait_until(lambda: gateway.served(export))
    assert connect(export).descriptors() != before


def test_a_new_uuid_leaves_hosts_no_identifier_that_the_remote_target_repeats(gateway, connect):
    export = gateway.target.export_bdev("Nvme0n1")
    before = connect(export).namespace().nguid
    gateway.backend.rpc("nvmf_subsystem_remove_ns", nqn=gateway.disk.nqn, nsid=1)
    other, _ = gateway.backend.create_bdev("aio")
    gateway.backend.add_namespace(gateway.disk.nqn, other, nsid=1, uuid=SECOND, nguid=FIRST)
    gateway.target.ctl(*gateway.remedy(), "--new-uuid")
    (renewed,) = wait_until(lambda: gateway.served(export))
    found = connect(export).descriptors()
    assert before not in found.values()
    gateway.restart()
    wait_until(lambda: gateway.served(export) == [renewed])
    assert connect(export).descriptors() == found
