"""The Linux kernel's host on our target, over TCP."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from support import MiB, free_port, run, wait_until
from support.guest.kernel import mounted
from support.guest.linux_host import FioLoad, fio_verify, nvme, nvme_json


@pytest.fixture
def target(make_target):
    return make_target(cores=2)


@pytest.fixture(autouse=True)
def _no_complaint(kernel_log):
    """The host tolerates much that is wrong, and only logs it."""
    yield
    for complaint in (
        "Identify",
        "bad ",
        "mismatch",
        "Could not set",
        "Failed to",
        "digest error",
        "Maximum",
    ):
        assert complaint not in kernel_log.text


def test_nvme_cli_discovers_connects_and_lists(target, linux_host):
    export = target.export(size=32 * MiB, serial_number="LINUX1", model_number="Heddle test")
    (record,) = (record for record in linux_host.discover(export) if record["subtype"] == "nvme subsystem")
    assert (record["subnqn"], record["traddr"], record["trsvcid"]) == (
        export.nqn,
        "127.0.0.1",
        str(export.port),
    )
    nvme("connect", *linux_host.cli_flags(export), "-n", export.nqn, "-k", 60)
    (controller,) = linux_host.controllers()
    controller.namespace()
    (disk,) = nvme_json("list")["Devices"]
    assert (disk["SerialNumber"], disk["ModelNumber"]) == ("LINUX1", "Heddle test")
    assert (disk["PhysicalSize"], disk["SectorSize"]) == (32 * MiB, 512)
    assert controller.attribute("queue_count") == "3"
    nvme("disconnect", "-n", export.nqn)
    wait_until(lambda: not target.rpc("nvmf_subsystem_get_controllers", nqn=export.nqn), "no controllers")


@pytest.mark.parametrize(
    ("kind", "block_size", "digests"),
    [
        ("malloc", 512, False),
        ("aio", 4096, False),
        pytest.param("aio", 512, True, marks=pytest.mark.sanitize),
    ],
)
def test_fio_verifies_its_data(target, linux_host, kind, block_size, digests):
    export = target.export(kind, block_size=block_size)
    device = linux_host.connect(export, hdr_digest=digests, data_digest=digests).namespace()
    fio_verify(device, size="8M", bsrange=f"{block_size}-512k")
    assert export.path is None or export.path.read_bytes() == device.read_bytes()


def test_ext4_keeps_its_files_over_a_restart_of_the_target(target, linux_host, tmp_path):
    export = target.export("aio", 64 * MiB, bdev={"fallocate": True})
    controller = linux_host.connect(export)
    run("mkfs.ext4", "-q", controller.namespace())
    files = {f"file{number}": os.urandom(number * 20_011) for number in range(12)}
    with mounted(controller.namespace(), tmp_path / "mount") as directory:
        for name, data in files.items():
            (directory / name).write_bytes(data)
        os.sync()
        run("fstrim", directory)
    controller.disconnect()
    target.restart()
    device = linux_host.connect(export).namespace()
    run("e2fsck", "-fn", device)
    with mounted(device, tmp_path / "mount") as directory:
        assert {name: (directory / name).read_bytes() for name in files} == files


def test_namespaces_come_grow_and_go_and_a_reset_passes_under_load(target, linux_host):
    export = target.export()
    controller = linux_host.connect(export)
    with FioLoad(controller.namespace()) as load:
        name, _ = target.create_bdev("null", 8 * MiB, 4096)
        assert target.add_namespace(export.nqn, name) == 2
        device = controller.namespace(2)
        size = Path("/sys/block", device.name, "size")
        assert int(size.read_text()) * 512 == 8 * MiB
        target.rpc("bdev_null_resize", name=name, new_size=16)
        wait_until(lambda: int(size.read_text()) * 512 == 16 * MiB, "the new size")
        target.rpc("nvmf_subsystem_remove_ns", nqn=export.nqn, nsid=2)
        wait_until(lambda: not device.exists(), "the device to go")
        controller.reset()
        load.advance()


@pytest.mark.parametrize(("wildcard", "dialled"), [("0.0.0.0", "127.0.0.7"), ("::", "::1")])
def test_a_wildcard_listener_is_listed_under_the_address_that_was_dialled(
    target, linux_host, wildcard, dialled
):
    export = replace(target.export(address=wildcard), address=dialled)
    assert {record["traddr"] for record in linux_host.discover(export)} == {dialled}
    assert linux_host.connect(export).namespace().exists()


def test_both_wildcards_can_share_a_port(target, connect):
    export = target.export(address="0.0.0.0", port=free_port())
    target.listen(export.nqn, "::", export.port)
    for address in ("127.0.0.1", "::1"):
        way = replace(export, address=address)
        assert connect(way).io.read(0) == bytes(512)
        entries = connect(way, discovery=True).discovery_entries()
        assert not {entry.traddr.rstrip(b" \0") for entry in entries} & {b"0.0.0.0", b"::"}
