"""The nvme bdev, with a second target as its backend."""

import errno
import os
import socket
from contextlib import contextmanager

import pytest

from support import MiB, RpcClient, RpcError, wait_until
from support.initiator import Op, check_data_paths, fails
from support.raw import Io
from support.scripted_target import ScriptedTarget
from support.target import Export

NGUID, EUI64 = "0102030405060708090A0B0C0D0E0F10", "1112131415161718"


@pytest.fixture
def backend(make_target):
    return make_target(cores=1)


def path(export):
    return export.listen_address | {"subnqn": export.nqn}


def attach(target, export, name="Nvme0", **params):
    return target.rpc("bdev_nvme_attach_controller", name=name, **path(export), **params)


def bdevs(target):
    return {bdev["name"]: bdev for bdev in target.rpc("bdev_get_bdevs")}


def states(target):
    return [way["state"] for each in target.rpc("bdev_nvme_get_controllers") for way in each["ctrlrs"]]


def add_namespace(target, nqn, name, **identifiers):
    target.rpc("bdev_malloc_create", name=name, num_blocks=256, block_size=4096)
    return target.rpc("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": name, **identifiers})


@contextmanager
def refused(code, text):
    with pytest.raises(RpcError, match=text) as failure:
        yield
    assert failure.value.code == -code


def test_every_kind_of_io_reaches_the_backend(backend, target, initiator):
    disk = backend.export("aio")
    assert attach(target, disk, hdgst=True, ddgst=True) == ["Nvme0n1"]
    queue = initiator.connect(target.export_bdev("Nvme0n1")).queue()
    check_data_paths(queue)
    old, new = os.urandom(4096), os.urandom(4096)
    queue.write(4 * MiB, old)
    with fails(errno.EILSEQ):
        queue.execute(Op.COMPARE_AND_WRITE, 4 * MiB, data=old, expected=new)
    queue.execute(Op.COMPARE_AND_WRITE, 4 * MiB, data=new, expected=old)
    queue.execute(Op.COPY, 5 * MiB, 4096, source_offset=4 * MiB)
    assert disk.path.read_bytes()[5 * MiB :][:4096] == new


def test_a_remote_disk_offers_no_reservations_whatever_its_name(backend, target, initiator):
    """Other targets may serve it too, and would not know of them."""
    attach(target, backend.export(nqn="nqn.2016-06.io.example:trtype:PCIe"))
    queue = initiator.connect(target.export_bdev("Nvme0n1")).queue()
    with fails(errno.EOPNOTSUPP):
        queue.execute(Op.REPORT, length=4096)


def test_a_flush_and_its_failure_are_passed_on(backend, target, initiator):
    backend.rpc("bdev_malloc_create", name="M", num_blocks=256, block_size=4096)
    backend.rpc("bdev_error_create", base_name="M")
    attach(target, backend.export_bdev("EE_M"))
    queue = initiator.connect(target.export_bdev("Nvme0n1")).queue()
    backend.rpc("bdev_error_inject_error", name="EE_M", io_type="flush", error_type="failure", num=1)
    with fails(errno.EIO):
        queue.execute(Op.FLUSH)
    queue.execute(Op.FLUSH)


@pytest.mark.parametrize("params", [{}, {"write_cache": True}])
def test_writes_are_passed_on_with_fua_unless_the_cache_is_allowed(target, initiator, params):
    with ScriptedTarget(vwc=1) as scripted:
        attach(target, scripted.export, **params)
        initiator.connect(target.export_bdev("Nvme0n1")).queue().write(0, bytes(4096))
        forced = [sent.words[2] >> 30 & 1 for sent in scripted.commands if sent.opcode == Io.WRITE]
        assert forced == [0 if params else 1]
        target.rpc("bdev_nvme_detach_controller", name="Nvme0")


def test_all_paths_have_the_write_cache_of_the_first(backend, target):
    first = backend.export()
    second = backend.listen(first.nqn)
    attach(target, first, write_cache=True)
    with refused(errno.EINVAL, "has write_cache on"):
        attach(target, second, write_cache=False)
    attach(target, second)
    assert target.ctl("save_config").stdout.count('"write_cache": true') == 2


def test_namespaces_are_followed_and_keep_their_identifiers(backend, target, initiator):
    disk = backend.export("null")
    attach(target, disk)
    add_namespace(backend, disk.nqn, "M", nsid=7, nguid=NGUID, eui64=EUI64)
    bdev = wait_until(lambda: bdevs(target).get("Nvme0n7"))
    assert (bdev["product_name"], bdev["uuid"]) == ("NVMe disk", "01020304-0506-0708-090a-0b0c0d0e0f10")
    (way,) = bdev["driver_specific"]["nvme"]
    assert (way["trid"], way["ns_data"]["id"]) == (path(disk), 7)
    identity = initiator.connect(target.export_bdev("Nvme0n7")).admin(0x06, 4096, nsid=1)[1]
    assert identity[104:128].hex().upper() == NGUID + EUI64

    backend.rpc("bdev_null_resize", name=disk.bdev, new_size=4096)
    wait_until(lambda: (each := bdevs(target)["Nvme0n1"])["num_blocks"] * each["block_size"] == 4096 * MiB)
    backend.rpc("nvmf_subsystem_remove_ns", nqn=disk.nqn, nsid=7)
    wait_until(lambda: list(bdevs(target)) == ["Nvme0n1"])


def test_paths_come_and_go_under_load_and_outlive_a_restart(backend, make_target, initiator, tmp_path):
    target = make_target("--state-dir", tmp_path / "state")
    first = backend.export("malloc")
    second = backend.listen(first.nqn)
    target.rpc("set_bdev_nvme_options", keep_alive_timeout_ms=20000)
    attach(target, first)
    load = initiator.connect(target.export_bdev("Nvme0n1")).load()
    assert target.rpc("construct_nvme_bdev", name="Nvme0", **path(second)) == ["Nvme0n1"]
    target.rpc(
        "bdev_nvme_set_multipath_policy", name="Nvme0n1", policy="active_active", selector="queue_depth"
    )
    load.advance()
    target.rpc("bdev_nvme_reset_controller", name="Nvme0")
    load.advance()
    target.kill()
    target.start()
    load.advance()
    wait_until(lambda: states(target) == ["enabled"] * 2)
    wait_until(lambda: bdevs(target)["Nvme0n1"]["driver_specific"].get("selector") == "queue_depth")
    target.rpc("bdev_nvme_detach_controller", name="Nvme0", trsvcid=str(first.port))
    load.advance()
    load.close()
    target.kill()
    target.start()
    (controller,) = wait_until(lambda: target.rpc("get_nvme_controllers"))
    assert [way["trid"] for way in controller["ctrlrs"]] == [path(second)]
    target.rpc("delete_nvme_controller", name="Nvme0")
    target.kill()
    target.start()
    assert not bdevs(target) and not states(target)


def test_mistakes_are_refused_and_change_nothing(backend, target):
    disk, other = backend.export("null"), backend.export("null")
    second = backend.listen(disk.nqn)
    attach(target, disk)
    with refused(errno.EALREADY, "has this path already"):
        attach(target, disk)
    with refused(errno.EALREADY, "multipath is disable"):
        attach(target, second, multipath="disable")
    with refused(errno.EINVAL, "same hostnqn"):
        attach(target, second, hostnqn="nqn.2016-06.io.example:other")
    with refused(errno.EXDEV, "leads to subsystem"):
        attach(target, other)
    with refused(errno.EEXIST, "same UUID.*under the same controller name"):
        attach(target, disk, name="Twin")
    with refused(errno.ENODEV, "no such PCI device"):
        target.rpc("bdev_nvme_attach_controller", name="Ssd", trtype="pcie", traddr="ffff:ff:1f.7")
    with refused(errno.ENXIO, "0 such paths"):
        target.rpc("bdev_nvme_detach_controller", name="Nvme0", **path(second))
    with refused(errno.ENODEV, "does not exist"):
        target.rpc("bdev_nvme_detach_controller", name="Nvme")
    with refused(errno.EINVAL, "not attached"):
        target.rpc("bdev_nvme_get_controllers", name="Twin")
    with refused(errno.EPERM, "no controller is attached"):
        target.rpc("bdev_nvme_set_options", ctrlr_loss_timeout_sec=5)
    assert list(bdevs(target)) == ["Nvme0n1"] and states(target) == ["enabled"]


def test_only_a_loss_timeout_takes_the_bdevs_away(backend, target, initiator):
    kept, dropped = backend.export("aio"), backend.export("aio")
    attach(target, kept, ctrlr_loss_timeout_sec=0)
    attach(target, dropped, name="Nvme1", ctrlr_loss_timeout_sec=1, reconnect_delay_sec=1)
    queue = initiator.connect(target.export_bdev("Nvme0n1")).queue()
    backend.kill()
    with fails(errno.EIO):
        queue.read(0, 4096)
    wait_until(lambda: list(bdevs(target)) == ["Nvme0n1"])
    backend.restart()
    wait_until(lambda: states(target) == ["enabled"])
    assert queue.read(0, 4096) == bytes(4096)
    assert attach(target, dropped, name="Nvme1") == ["Nvme1n1"]


@pytest.mark.parametrize("ending", ["detach", pytest.param("terminate", marks=pytest.mark.full)])
def test_a_silent_backend_cannot_hold_up_the_end(backend, target, initiator, ending):
    target.rpc(
        "bdev_nvme_set_options", keep_alive_timeout_ms=600000, action_on_timeout="reset", timeout_us=10**9
    )
    attach(target, backend.export("null"), ctrlr_loss_timeout_sec=-1)
    queue = initiator.connect(target.export_bdev("Nvme0n1"), loss_timeout_ms=100).queue()
    queue.write(0, bytes(4096))
    with backend.process.frozen():
        queue.submit(Op.WRITE, data=bytes(4096))
        queue.poll(200)
        if ending == "detach":
            target.rpc("bdev_nvme_detach_controller", name="Nvme0")
            assert not bdevs(target)
        else:
            target.stop()


def test_an_attach_that_gets_no_answer_cannot_hold_up_the_end(target):
    with socket.create_server(("127.0.0.1", 0)) as mute, RpcClient(target.socket) as client:
        way = Export("nqn.2016-06.io.example:mute", *mute.getsockname())
        client.send("bdev_nvme_attach_controller", name="N", fabrics_connect_timeout_us=10**9, **path(way))
        with mute.accept()[0]:
            assert not states(target)
            target.stop()


def test_a_controller_that_was_reset_while_unused_serves_io(make_target, target, connect):
    remote = make_target().export()
    target.rpc("bdev_nvme_attach_controller", name="far", subnqn=remote.nqn, **remote.listen_address)
    target.rpc("bdev_wait_for_examine")
    for _ in range(2):
        target.rpc("bdev_nvme_reset_controller", name="far")
    connect(target.export_bdev("farn1")).io.write(0, b"x" * 512)
    assert connect(remote).io.read(0) == b"x" * 512
