"""The library on our target: I/O, discovery, namespace changes, and what it exports."""

import os
import re
from errno import EACCES, EBADE, EILSEQ, ENODEV, ENOENT

import pytest

from support import BUILD, ROOT, KiB, MiB, run, wait_until
from support.backends import controller_ids
from support.initiator import DATA_DIGEST, HEADER_DIGEST, NO_WAIT, Event, Op, check_data_paths, fails
from support.raw.nvme import Admin, Io

WRITE_EXCLUSIVE, PREEMPT, CLEAR = 1, 1, 1


def test_the_library_exports_what_its_header_declares_and_nothing_else():
    declared = re.findall(r"^HEDDLE_API [^(]*?(\w+)\(", (ROOT / "include/heddle/heddle.h").read_text(), re.M)
    symbols = run("nm", "-D", "--defined-only", BUILD / "lib/host/libheddle.so.0").stdout
    assert sorted(re.findall(r" [^A\s] (\w+)", symbols)) == sorted(declared)


def test_no_public_structure_has_padding_into_which_a_later_member_could_fall():
    run("cc", "-fsyntax-only", "-Werror=padded", "-xc", ROOT / "include/heddle/heddle.h")


@pytest.mark.parametrize(("flags", "block_size"), [(0, 512), (HEADER_DIGEST | DATA_DIGEST, 4096)])
def test_every_kind_of_io_works(target, initiator, flags, block_size):
    export = target.export("aio", block_size=block_size)
    queue = initiator.connect(export, flags=flags).queue(flags=NO_WAIT)
    check_data_paths(queue)
    data = os.urandom(export.size)
    queue.write(0, data)
    assert export.path.read_bytes() == data
    assert queue.execute(Op.RAW, length=block_size, opcode=Io.READ, cdw10=1) == data[block_size:][:block_size]


def test_more_io_than_the_target_has_room_for_waits_its_turn_and_is_sent_in_batches(target, initiator):
    target.create_transport(max_queue_depth=16)
    queue = initiator.connect(target.export()).queue(depth=256)
    blocks = [os.urandom(512) for _ in range(256)]
    for io in [queue.submit(Op.WRITE, 512 * index, data=block) for index, block in enumerate(blocks)]:
        queue.finish(io)
    assert queue.counters.posts < queue.counters.commands == 256
    assert queue.read(0, 128 * KiB) == b"".join(blocks)


def test_discovery_leads_to_each_subsystem_and_refusals_are_explained(target, initiator):
    first = target.export()
    exports = [first] + [target.export("null", port=first.port) for _ in range(5)]
    closed = target.export(allow_any_host=False, port=first.port)
    found = {entry.nqn: entry.transport for entry in initiator.discover(first) if entry.type == 2}
    assert found == {export.nqn: export.trid for export in exports}
    controller = initiator.connect(found[first.nqn].replace("127.0.0.1", "localhost") + " hostaddr:127.0.0.2")
    assert controller.admin(Admin.IDENTIFY, 4096, cdw10=1)[1][4:24].strip().decode() == controller.info.serial
    with fails(EACCES, f"does not admit host {controller.info.host_nqn}"):
        initiator.connect(closed)
    with fails(ENOENT, "check subnqn"):
        initiator.connect(first.trid + "x")


@pytest.mark.parametrize("address", ["127.0.0.1", "localhost"])
def test_discovery_passes_the_source_address_on(target, initiator, address):
    export = target.export()
    asked = f"trtype:TCP traddr:{address} trsvcid:{export.port} hostaddr:127.0.0.2"
    found = [entry.transport for entry in initiator.call("discover", transport=asked) if entry.type == 2]
    assert found == [f"{export.trid} hostaddr:127.0.0.2"]


def test_queues_and_controllers_leave_nothing_behind(target, initiator):
    export = target.export()
    initiator.events()
    before = initiator.process.open_descriptors()
    for _ in range(10):
        controller = initiator.connect(export)
        for flags in (0, NO_WAIT, NO_WAIT):
            controller.queue(flags=flags).close()
        controller.call("disconnect")
    assert initiator.process.open_descriptors() == before
    wait_until(lambda: not controller_ids(target, export))


def test_namespace_changes_reach_the_application_every_time(target, initiator):
    export = target.export()
    controller = initiator.connect(export)
    load = controller.load()
    bdev, _ = target.create_bdev()
    handles = set()
    for count in range(1, 11):
        target.add_namespace(export.nqn, bdev, nsid=2)
        handles.add(initiator.wait_for(Event.ADDED, count).ns)
        queue = controller.queue(nsid=2)
        queue.read(0, 512)
        target.rpc("nvmf_subsystem_remove_ns", nqn=export.nqn, nsid=2)
        initiator.wait_for(Event.REMOVED, count)
        with fails(ENODEV):
            queue.read(0, 512)
    assert len(handles) == 1, "the same data keeps its handle"
    load.advance()


def test_a_namespace_that_grows_can_be_used_to_its_new_end(target, initiator):
    export = target.export("aio")
    controller = initiator.connect(export)
    queue = controller.queue()
    os.truncate(export.path, export.size + MiB)
    target.rpc("bdev_aio_rescan", name=export.bdev)
    initiator.wait_for(Event.CHANGED)
    assert controller.namespaces()[1].capacity == export.size + MiB
    queue.write(export.size, bytes(MiB))


def test_compare_and_compare_and_write_tell_a_match_from_a_mismatch(target, initiator):
    queue = initiator.connect(target.export()).queue()
    old, new = os.urandom(MiB), os.urandom(512)
    queue.write(0, old)
    queue.execute(Op.COMPARE, data=old)
    with fails(EILSEQ, "Compare Failure"):
        queue.execute(Op.COMPARE, data=old[:-1] + bytes([old[-1] ^ 1]))
    with fails(EILSEQ, "Compare Failure"):
        queue.execute(Op.COMPARE_AND_WRITE, 512, data=new, expected=old[:512])
    assert queue.read(0, MiB) == old
    queue.execute(Op.COMPARE_AND_WRITE, 512, data=new, expected=old[512:1024])
    assert queue.read(0, 2048) == old[:512] + new + old[1024:2048]


def test_a_copy_of_any_size_moves_the_data(target, initiator):
    queue = initiator.connect(target.export(size=96 * MiB)).queue()
    data = os.urandom(40 * MiB)
    queue.write(512, data)
    before = queue.counters.commands
    queue.execute(Op.COPY, 48 * MiB, len(data), source_offset=512)
    assert queue.counters.commands - before > 1
    assert queue.read(48 * MiB - 512, len(data) + 1024) == bytes(512) + data + bytes(512)


def test_a_reservation_keeps_other_hosts_out_until_it_is_preempted_or_cleared(target, initiator):
    export = target.export()
    one, two = (initiator.connect(export, host_nqn=f"nqn.2016-06.io.example:{key}").queue() for key in (1, 2))
    one.execute(Op.REGISTER, other_key=1)
    two.execute(Op.REGISTER, other_key=2)
    one.execute(Op.ACQUIRE, key=1, type=WRITE_EXCLUSIVE)
    with fails(EBADE, "Reservation Conflict"):
        two.write(0, bytes(512))
    report = two.execute(Op.REPORT, length=4096)
    assert (report[4], report[5]) == (WRITE_EXCLUSIVE, 2)
    assert {(report[start + 2], report[start + 8]) for start in (64, 128)} == {(1, 1), (0, 2)}
    two.execute(Op.ACQUIRE, key=2, other_key=1, action=PREEMPT, type=WRITE_EXCLUSIVE)
    two.write(0, bytes(512))
    with fails(EBADE):
        one.write(0, bytes(512))
    two.execute(Op.RELEASE, key=2, action=CLEAR)
    one.write(0, bytes(512))
