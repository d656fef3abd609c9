"""An old write never lands after a newer one: across a host's controllers, and behind a proxy that closes."""

import collections
import os
import uuid

import pytest

from support import wait_until
from support.backends import controller_ids
from support.initiator import Op
from support.model.relay import FaultyRelay
from support.raw import Admin, Io, Status, command, nvme

FENCE = 0xD0
ZEROS, OLD, NEW = bytes(512), b"o" * 512, b"n" * 512
LONG = 3_600_000  # A keep-alive time that no test outlasts.


@pytest.fixture
def target(make_target):
    return make_target(cores=2)


@pytest.fixture
def export(target):
    """Namespace 1 holds the writes that hold_writes() asks for. Namespace 2 is a healthy RAM disk."""
    base, _ = target.create_bdev()
    target.rpc("bdev_error_create", base_name=base)
    export = target.export_bdev(f"EE_{base}")
    target.add_namespace(export.nqn, target.create_bdev()[0])
    return export


def hold_writes(target, export, count=1):
    target.rpc("bdev_error_inject_error", name=export.bdev, io_type="write", error_type="pending", num=count)


def release_writes(target, export):
    target.rpc("bdev_error_resume_pending", name=export.bdev)


def taken(queue, submitted):
    """Returns the command once the target has admitted it, and has answered one that came after it."""
    queue.read(0, nsid=2)
    queue.read(0, nsid=2)
    return submitted


LATER_WRITES = {  # Each makes block 300 zero.
    "write": lambda queue: queue.submit_write(300, ZEROS),
    "from the stripe before": lambda queue: queue.submit(command(Io.WRITE_ZEROES, 1, 250, 0, 50)),
    "write zeroes": lambda queue: queue.submit(command(Io.WRITE_ZEROES, 1, 0, 0, 20_000)),
    "deallocate": lambda queue: queue.submit(*nvme.deallocate([(9000, 1), (300, 1)])),
}


@pytest.mark.parametrize("connects_first", [False, True])
@pytest.mark.parametrize("kind", LATER_WRITES)
def test_a_write_waits_for_an_overlapping_one_of_another_controller(
    target, connect, export, kind, connects_first
):
    old = connect(export)
    old.io.read(0)
    new = connect(export, old.identity) if connects_first else None
    hold_writes(target, export)
    stale = taken(old.io, old.io.submit_write(299, OLD * 2))
    new = new or connect(export, old.identity)
    later = taken(new.io, LATER_WRITES[kind](new.io))
    assert not later.done
    release_writes(target, export)
    old.io.wait(stale)
    new.io.wait(later)
    assert new.io.read(300) == ZEROS


def test_only_overlapping_writes_of_the_same_host_wait(target, connect, export):
    old = connect(export)
    new = connect(export, old.identity)
    hold_writes(target, export)
    stale = taken(old.io, old.io.submit_write(300, OLD))
    for block, nsid in ((299, 1), (301, 1), (300 + 256 * 128 - 1024, 1), (300, 2)):
        new.io.write(block, NEW, nsid=nsid)
    assert new.io.read(300) == ZEROS
    connect(export).io.write(300, NEW)
    assert not stale.done
    release_writes(target, export)


def test_a_waiting_write_keeps_its_place_until_it_is_aborted(target, connect, export):
    first = connect(export)
    second, third = (connect(export, first.identity) for _ in range(2))
    hold_writes(target, export)
    taken(first.io, first.io.submit_write(0, OLD))
    waiting = taken(second.io, second.io.submit_write(0, OLD * 2))
    last = taken(third.io, third.io.submit_write(1, NEW))
    assert not last.done
    second.admin.execute(command(Admin.ABORT, 0, waiting.cid << 16 | 1))
    second.io.wait(waiting, Status.ABORT_REQUESTED)
    third.io.wait(last)
    release_writes(target, export)


def test_fence_ends_only_another_controller_of_the_same_host(target, connect, export):
    old, stranger = connect(export), connect(export)
    new = connect(export, old.identity)
    for cntlid in (stranger.cntlid, new.cntlid, 0, 0xFFEF, old.cntlid):
        new.admin.execute(command(FENCE, 0, cntlid))
    new.admin.execute(command(FENCE, 0, 0x10000 + stranger.cntlid), status=Status.INVALID_FIELD)
    assert controller_ids(target, export) == [stranger.cntlid, new.cntlid]


def test_a_write_that_a_proxy_delivers_after_closing_does_not_land(target, cleanup, initiator, export):
    counts = collections.Counter()
    relay = cleanup.enter_context(FaultyRelay(export, counts))
    queue = initiator.connect(relay.export, keep_alive_ms=LONG).queue()
    queue.read(0, 512)
    links = list(relay.links)
    for link in links:
        link.thawed[link.near].clear()
    write = queue.submit(Op.WRITE, data=OLD)
    queue.poll_until(lambda: counts["frozen_bytes"] > 512)
    for link in links:
        link.sever()
    queue.finish(write)
    queue.write(0, NEW)
    assert len(controller_ids(target, export)) == 1, "the old controller can still write"
    relay.thaw()
    wait_until(lambda: not set(links) & set(relay.links), "the old connections to end")
    assert queue.read(0, 512) == NEW


@pytest.mark.parametrize("is_shared", [False, True], ids=["a file", "another target's disk"])
def test_after_a_restart_a_write_waits_only_if_the_storage_is_shared(
    make_target, initiator, tmp_path, is_shared
):
    target = make_target("--state-dir", tmp_path / "state")
    if is_shared:
        remote = make_target().export()
        address = {"trtype": "TCP", "adrfam": "IPv4", "traddr": remote.address, "trsvcid": str(remote.port)}
        (base,) = target.rpc("bdev_nvme_attach_controller", name="far", subnqn=remote.nqn, **address)
    else:
        base, _ = target.create_bdev("aio")
    target.rpc("bdev_error_create", base_name=base)
    export = target.export_bdev(f"EE_{base}")
    queue = initiator.connect(export, keep_alive_ms=LONG).queue()
    hold_writes(target, export)
    write = queue.submit(Op.WRITE, data=NEW)
    queue.read(512, 512)
    target.kill()
    target.start()
    for _ in range(3):
        queue.read(512, 512)
    if is_shared:
        assert not write.completion
        queue.call("cancel")
    else:
        queue.finish(write)


@pytest.mark.parametrize("ana", [False, True])
def test_a_disk_that_is_missing_after_a_restart_holds_up_only_its_own_io(
    make_target, initiator, tmp_path, ana
):
    target = make_target("--state-dir", tmp_path / "state")
    export = target.export("aio", ana_reporting=ana)
    bdev, path = target.create_bdev("aio")
    target.add_namespace(export.nqn, bdev)
    controller = initiator.connect(export, keep_alive_ms=LONG)
    present, missing = controller.queue(1), controller.queue(2)
    target.kill()
    away = path.rename(path.with_suffix(".away"))
    write = missing.submit(Op.WRITE, data=NEW)
    missing.poll()
    target.start()
    present.write(0, NEW)
    assert list(initiator.connect(export).namespaces()) == [1]
    missing.poll()
    assert not write.completion
    away.rename(path)
    missing.finish(write)
    assert missing.read(0, 512) == NEW


def test_every_namespace_is_usable_with_more_ana_groups_than_one_transfer_holds(target, initiator):
    target.create_transport(max_io_size=8192)
    export = target.export("null", ana_reporting=True, max_namespaces=600)
    for _ in range(599):
        target.add_namespace(export.nqn, target.create_bdev("null")[0])
    controller = initiator.connect(export, fast_fail_timeout_ms=100, connect_timeout_ms=5000)
    for nsid in (255, 256, 512, 600):
        controller.queue(nsid).read(0, 512)


@pytest.mark.skipif(os.geteuid() != 0, reason="it mounts an overlay")
@pytest.mark.parametrize("in_image", [True, False], ids=["in the image", "mounted"])
@pytest.mark.parametrize("name", ["machine-id", "nvme/hostnqn"])
def test_containers_of_one_image_have_host_ids_of_their_own(target, make_initiator, tmp_path, name, in_image):
    export, layer = target.export(), tmp_path / "layer"
    (layer / "nvme").mkdir(parents=True)
    (layer / "nvme/hostnqn").write_text("")
    (layer / "nvme/hostid").write_text("")
    machine = uuid.uuid4()
    text = machine.hex if name == "machine-id" else f"nqn.2014-08.org.nvmexpress:uuid:{machine}"
    (layer / name).write_text(text)
    mounts = f"mount -t overlay overlay -o lowerdir={layer}:/etc /etc"
    mounts += "" if in_image else f" && mount -t tmpfs tmpfs {layer} && echo {text} >{layer}/file"
    mounts += "" if in_image else f" && mount --bind {layer}/file /etc/{name}"
    for host_name in ("one", "two", "one"):
        script = f'{mounts} && hostname {host_name} && exec "$@"'
        make_initiator(prefix=["unshare", "--mount", "--uts", "sh", "-c", script, "-"]).connect(export)
    one, two, again = target.rpc("nvmf_subsystem_get_controllers", nqn=export.nqn)
    assert one["hostnqn"] == two["hostnqn"]
    assert one["hostid"] == again["hostid"]
    assert (one["hostid"] != two["hostid"]) == in_image
