"""A RAM disk that has lost its data in a restart never shows hosts an identifier that it had before."""

import pytest

from support import Export, free_port
from support.control import NQN, address, entry, write_config
from support.raw import reservations

UUID = "11111111-2222-3333-4444-555555555555"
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


def test_a_live_call_gets_the_identifiers_that_it_gives(target, connect):
    port = free_port()
    for call in calls(port, "ram", GIVEN):
        target.rpc(call["method"], **call["params"])
    assert identifiers(connect, port) == {bytes.fromhex(text.replace("-", "")) for text in GIVEN.values()}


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
