"""A RAM disk that has lost its data in a restart never shows hosts the identifiers that it had before."""

import pytest

from support import Export, free_port
from support.control import NQN, address, entry, write_config
from support.raw import reservations
from support.upgrade import upgrade

UUID = "11111111-2222-3333-4444-555555555555"
EUI64, NIDT_UUID = 1, 3
GIVEN = {"uuid": "66666666-7777-8888-9999-aaaaaaaaaaaa", "nguid": "ab" * 16, "eui64": "cd" * 8}


def calls(port, bdev, namespace):
    return [
        entry("bdev_malloc_create", name="ram", num_blocks=64, block_size=512, uuid=UUID),
        *([entry("bdev_split_create", base_bdev="ram", split_count=1)] if bdev == "ramp0" else []),
        entry("nvmf_create_transport", trtype="TCP"),
        entry("nvmf_create_subsystem", nqn=NQN, allow_any_host=True),
        entry("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": bdev, **namespace}),
        entry("nvmf_subsystem_add_listener", nqn=NQN, listen_address=address(port)),
    ]


def identifiers(connect, port):
    found = {
        value for value in connect(Export(NQN, "127.0.0.1", port)).descriptors().values() if len(value) > 1
    }
    assert found
    return found


@pytest.mark.parametrize("source", ["state", "file"])
@pytest.mark.parametrize(("bdev", "namespace"), [("ram", {}), ("ram", GIVEN), ("ramp0", {})])
def test_every_identifier_is_new_after_a_restart(make_target, connect, tmp_path, source, bdev, namespace):
    port = free_port()
    if source == "file":
        target = make_target("-c", write_config(tmp_path / "config.json", *calls(port, bdev, namespace)))
    else:
        target = make_target("--state-dir", tmp_path / "state")
        for call in calls(port, bdev, namespace):
            target.rpc(call["method"], **call["params"])
    seen = set()
    for _ in range(3):
        found = identifiers(connect, port)
        assert not found & seen
        seen |= found
        target.kill()
        target.start().rpc("framework_wait_init")
    assert target.rpc("bdev_get_bdevs", name=UUID)[0]["name"] == "ram"


LAYERS = {
    "ram": [],
    "ramp0": [],
    "md": [
        entry("bdev_malloc_create", name="twin", num_blocks=8192, block_size=512),
        entry(
            "bdev_raid_create",
            name="md",
            raid_level="raid1",
            base_bdevs=["ram", "twin"],
            uuid=UUID[:-1] + "0",
        ),
    ],
    "pool/disk": [
        entry("bdev_lvol_create_lvstore", bdev_name="ram", lvs_name="pool", cluster_sz=1 << 20),
        entry("bdev_lvol_create", lvs_name="pool", lvol_name="disk", size_in_mib=1),
    ],
}


@pytest.mark.parametrize(
    ("bdev", "namespace"),
    [
        ("ram", {}),
        ("ram", GIVEN),
        ("ramp0", {}),
        ("md", {}),
        ("pool/disk", {"uuid": UUID, "nguid": "ab" * 16}),
    ],
)
def test_a_script_keeps_its_uuid_and_nguid_but_each_run_has_another_eui64(target, connect, bdev, namespace):
    port = free_port()
    ram, *rest = calls(port, bdev, namespace)
    ram["params"]["num_blocks"] = 65536

    def run(*script):
        for call in script:
            target.rpc(call["method"], **call["params"])
        return connect(Export(NQN, "127.0.0.1", port)).descriptors()

    first = run(ram, *LAYERS[bdev], *rest)
    target.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=1)
    assert run(rest[-2]) == first
    target.kill()
    target.start()
    second = run(ram, *LAYERS[bdev], *rest)
    assert first.pop(EUI64) != second.pop(EUI64)
    assert first == second
    assert bdev != "ram" or first[NIDT_UUID].hex() == namespace.get("uuid", UUID).replace("-", "")


def test_a_ram_disk_keeps_its_eui64_through_an_upgrade_also_in_a_new_namespace(target, connect):
    export = target.export("malloc", bdev={"uuid": UUID})
    before = connect(export).descriptors()
    upgrade(target)
    assert EUI64 in before and connect(export).descriptors() == before
    target.rpc("nvmf_subsystem_remove_ns", nqn=export.nqn, nsid=1)
    target.add_namespace(export.nqn, export.bdev)
    assert connect(export).descriptors() == before


def test_a_mirror_with_a_file_keeps_its_identifiers(target, connect):
    members = [target.create_bdev(kind)[0] for kind in ("aio", "malloc")]
    target.rpc("bdev_raid_create", name="md", raid_level="raid1", base_bdevs=members, uuid=UUID)
    assert EUI64 not in connect(target.export_bdev("md")).descriptors()


def test_a_given_nguid_and_eui64_stay_beside_a_uuid_that_is_new(target, connect):
    given = {name: GIVEN[name] for name in ("nguid", "eui64")}
    namespace = connect(target.export("malloc", namespace=given)).namespace()
    assert {"nguid": namespace.nguid.hex(), "eui64": namespace.eui64.hex()} == given


def test_the_reservations_of_the_earlier_disk_do_not_stop_the_next_start(make_target, connect, tmp_path):
    port, saved = free_port(), tmp_path / "ptpl.json"
    config = write_config(tmp_path / "config.json", *calls(port, "ram", {"ptpl_file": str(saved)}))
    target = make_target("-c", config)
    registration = reservations.register(0, new_key=1, persistence=reservations.PERSIST)
    connect(Export(NQN, "127.0.0.1", port)).io.execute(*registration)
    assert saved.exists()
    target.kill()
    target.start().rpc("framework_wait_init")
    assert connect(Export(NQN, "127.0.0.1", port)).active_namespaces() == [1]


@pytest.mark.parametrize("source", ["renew_identifiers", "file"])
def test_live_calls_do_not_bring_back_the_identifiers_of_an_earlier_disk(
    make_target, connect, tmp_path, source
):
    port = free_port()
    ram, *rest = calls(port, "ram", GIVEN)
    if source == "file":
        target = make_target("-c", write_config(tmp_path / "config.json", ram))
    else:
        target = make_target()
        target.rpc(ram["method"], **ram["params"], renew_identifiers=True)
    for call in rest:
        target.rpc(call["method"], **call["params"])
    given = {bytes.fromhex(text.replace("-", "")) for text in (UUID, *GIVEN.values())}
    assert not identifiers(connect, port) & given
    assert "renew_identifiers" not in target.ctl("save_config").stdout
