"""A loaded module's mirror: it is found on its bases at each start, outlives one, and writes as it closes."""

import struct
from collections import namedtuple

import pytest

from support import BUILD, wait_until
from support.backends import saved_bdev_calls
from support.control import pending, refusal
from support.raw import Load

Superblock = namedtuple("Superblock", "present_legs closes")
BOTH = 0b11


def superblock(path):
    return Superblock(*struct.unpack_from("73xBB", path.read_bytes()))


def data(path, length):
    return path.read_bytes()[512 : 512 + length]


def names(target):
    return {bdev["name"] for bdev in target.rpc("bdev_get_bdevs")}


@pytest.fixture
def target(make_target, tmp_path):
    return make_target("--state-dir", tmp_path, "--module", BUILD / "test/e2e/modules/libmirror.so", cores=2)


@pytest.fixture
def legs(target):
    """The files of the bdevs "a" and "b", which are the legs of "mirror"."""
    paths = dict(target.create_bdev("aio", name=name) for name in "ab")
    assert target.rpc("bdev_mirror_create", name="mirror", first="a", second="b") == "mirror"
    return paths


def test_a_mirror_claims_and_writes_both_bases(target, legs, connect):
    for name in legs:
        again = refusal(target, "bdev_mirror_create", name="again", first=name, second=name)
        assert "in use by bdev 'mirror'" in str(again)
    io = connect(target.export_bdev("mirror")).io
    io.write(0, b"x" * 512)
    for command in io.submit_pair(0, b"x" * 512, b"y" * 512):
        io.wait(command)
    for path in legs.values():
        assert (superblock(path), data(path, 512)) == ((BOTH, 0), b"y" * 512)


@pytest.mark.parametrize(("end", "closes"), [("stop", 1), ("kill", 0)])
def test_a_mirror_and_its_namespace_come_back_with_no_saved_call(target, legs, connect, end, closes):
    export = target.export_bdev("mirror")
    connect(export).io.write(0, b"x" * 512)
    before = target.rpc("bdev_get_bdevs", name="mirror")
    assert "mirror" not in [call["params"].get("name") for call in saved_bdev_calls(target)]
    getattr(target, end)()
    assert [superblock(path) for path in legs.values()] == [(BOTH, closes)] * 2
    target.start()
    wait_until(lambda: not pending(target), "the namespace to be restored")
    assert target.rpc("bdev_get_bdevs", name="mirror") == before
    assert connect(export).io.read(0) == b"x" * 512


def test_a_namespace_waits_for_a_mirror_whose_base_comes_late(target, legs, connect):
    export = target.export_bdev("mirror")
    target.stop()
    away = legs["b"].rename(legs["b"].with_suffix(".away"))
    target.start().rpc("bdev_wait_for_examine")
    assert "mirror" not in names(target)
    assert "bdev mirror does not exist" in str(pending(target))
    away.rename(legs["b"])
    wait_until(lambda: not pending(target), "the namespace to be restored")
    assert connect(export).active_namespaces() == [1]


def test_a_bdev_that_has_taken_the_name_of_an_examined_one_is_left_alone(target, legs):
    target.stop()
    away = legs["b"].rename(legs["b"].with_suffix(".away"))
    target.start().rpc("bdev_wait_for_examine")
    target.rpc("bdev_aio_delete", name="a")
    target.create_bdev("malloc", name="a")
    away.rename(legs["b"])
    wait_until(lambda: "cannot assemble a mirror" in target.log, "the second leg to be examined")
    assert names(target) == {"a", "b"}


@pytest.mark.parametrize(("first", "last"), ["ab", "ba"])
def test_io_goes_on_without_one_base_and_the_mirror_goes_with_the_last(target, legs, connect, first, last):
    export = target.export_bdev("mirror")
    host = connect(export)
    with Load(host.io) as load, Load(host.add_queue(), lba=1024) as other:
        target.rpc("bdev_aio_delete", name=first)
        left_behind = legs[first].read_bytes()
        load.advance()
        other.advance()
    assert data(legs[last], len(load.acknowledged[0])) == load.acknowledged[0]
    assert target.rpc("nvmf_get_subsystems", nqn=export.nqn)[0]["namespaces"]

    target.rpc("bdev_aio_delete", name=last)
    assert superblock(legs[last]) == (1 << "ab".index(last), 1)
    assert legs[first].read_bytes() == left_behind
    assert (names(target), host.active_namespaces()) == (set(), [])
    target.stop()
    assert not pending(target.start())
    assert connect(export).active_namespaces() == []


def test_a_shutdown_under_load_closes_the_mirror(target, legs, connect):
    host = connect(target.export_bdev("mirror"))
    with Load(host.io, may_close=True), Load(host.add_queue(), lba=1024, may_close=True):
        target.stop()
    assert [superblock(path) for path in legs.values()] == [(BOTH, 1)] * 2
    assert data(legs["a"], 1 << 20) == data(legs["b"], 1 << 20)


@pytest.mark.parametrize("end", ["shutdown", "detach"])
def test_a_mirror_closes_before_the_controller_of_its_bases(make_target, target, end):
    backend = make_target()
    export = backend.export("aio")
    second, path = backend.create_bdev("aio")
    backend.add_namespace(export.nqn, second)
    target.rpc("bdev_nvme_attach_controller", name="N", subnqn=export.nqn, **export.listen_address)
    target.rpc("bdev_mirror_create", name="mirror", first="Nn1", second="Nn2")
    target.export_bdev("mirror")
    if end == "detach":
        target.rpc("bdev_nvme_detach_controller", name="N")
        assert superblock(path).closes == 1
    target.stop()
    assert superblock(path).closes == 1
    assert not pending(target.start())
    target.stop()


def test_deleting_both_bases_at_once_drops_the_namespace(target, legs):
    target.export_bdev("mirror")
    requests = [
        {"jsonrpc": "2.0", "id": name, "method": "bdev_aio_delete", "params": {"name": name}} for name in legs
    ]
    assert all("result" in response for response in target.rpc_batch(requests))
    target.stop()
    assert not pending(target.start())


def test_what_a_host_has_written_is_not_examined(target, legs, connect):
    copies = [target.export("aio") for _ in legs]
    for export, path in zip(copies, legs.values(), strict=True):
        connect(export).io.write(0, path.read_bytes()[:512])
    for name in legs:
        target.rpc("bdev_aio_delete", name=name)
    target.stop()
    target.start().rpc("bdev_wait_for_examine")
    wait_until(lambda: not pending(target), "the namespaces to be restored")
    assert names(target) == {export.bdev for export in copies}
