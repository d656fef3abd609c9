"""The library against a scripted target: odd but legal behaviour, hostile replies, and bad requests."""

import os
import random
import struct
from errno import (
    EAGAIN,
    ECANCELED,
    ECONNREFUSED,
    EEXIST,
    EINVAL,
    EIO,
    ENODEV,
    ENOSPC,
    ENOTCONN,
    EOPNOTSUPP,
    EPROTO,
    ERANGE,
    ETIMEDOUT,
)

import pytest

from support import SANITIZED, KiB, MiB, free_port, wait_until
from support.initiator import (
    DATA_DIGEST,
    HEADER_DIGEST,
    NO_RECONNECT,
    NO_THREAD,
    NO_WAIT,
    Op,
    fails,
)
from support.raw import pdu
from support.raw.nvme import Admin, Io
from support.raw.pdu import Fes
from support.scripted_target import NQN, answer, hang_up, ignore

DONE = pdu.LAST_PDU | pdu.SUCCESS
PERSIST, NO_PERSIST = 2, 4


@pytest.mark.parametrize("flags", [0, HEADER_DIGEST | DATA_DIGEST])
def test_io_obeys_the_targets_limits_alignment_and_boundaries(make_scripted, initiator, flags):
    target = make_scripted(cpda=31, boundary=96)
    queue = initiator.connect(target.export, flags=flags).queue(commands=2)
    data = os.urandom(MiB)
    queue.write(512, data, pieces=[3, 0, MiB - 1003, 1000])
    assert target.disk[512 : 512 + MiB] == data
    assert queue.read(512, MiB, pieces=[512] * 2048) == data
    for command in target.commands:
        assert command.words[0] // 96 == (command.words[0] + command.length // 512 - 1) // 96


@pytest.mark.parametrize(("version", "commands"), [(0x10100, 1), (0x10200, 4)], ids=["1.1", "1.2"])
def test_deallocate_limits_are_asked_for_only_from_nvme_1_2_on(make_scripted, initiator, version, commands):
    """A controller of NVMe 1.1 decodes two bits of CNS, so it answers 06h with its list of namespaces."""
    target = make_scripted(version=version, namespaces={1: b"\x11" * 16, 2: b"\x22" * 16})

    def identify(link, command):
        if command.words[0] == 6:
            command.words[0] = 2  # Where DMRSL would be, the list has a 2.
        return target.administer(link, command)

    target.admin_script[Admin.IDENTIFY] = identify
    initiator.connect(target.export).queue().execute(Op.DEALLOCATE, 0, 8 * 512)
    assert target.count(Io.DATASET_MANAGEMENT) == commands


def test_a_read_may_come_in_pieces_and_a_byte_at_a_time(scripted, initiator):
    data = os.urandom(1024)

    def dribble(link, command):
        for byte in link.data(command.cid, data[:4], flags=0) + link.data(command.cid, data[4:], 4, DONE):
            link.send(bytes([byte]))
        return b""

    scripted.script = [dribble]
    assert initiator.connect(scripted.export, flags=HEADER_DIGEST | DATA_DIGEST).queue().read(0, 1024) == data


READ, WRITE = {"op": Op.READ, "length": 4096}, {"op": Op.WRITE, "data": bytes(8192)}
FIELD, RANGE, SEQUENCE = Fes.INVALID_HEADER_FIELD, Fes.OUT_OF_RANGE, Fes.SEQUENCE_ERROR
HOSTILE = {
    "response to an idle ID": (READ, FIELD, lambda link, cid: link.response(cid + 1)),
    "response to an ID past the queue": (READ, FIELD, lambda link, cid: link.response(0xFFFF)),
    "data for an unknown ID": (READ, FIELD, lambda link, cid: link.data(cid + 1, bytes(4096))),
    "too much data": (READ, RANGE, lambda link, cid: link.data(cid, bytes(4100))),
    "data at an offset": (READ, RANGE, lambda link, cid: link.data(cid, bytes(4096), 4)),
    "an offset that wraps": (READ, RANGE, lambda link, cid: link.data(cid, bytes(4096), 2**32 - 4)),
    "data twice": (READ, RANGE, lambda link, cid: link.data(cid, bytes(4096), flags=0) * 2),
    "more data than announced": (READ, FIELD, lambda link, cid: link.data(cid, bytes(8192), length=4096)),
    "a short read with SUCCESS": (READ, FIELD, lambda link, cid: link.data(cid, bytes(512), flags=DONE)),
    "a short read": (READ, SEQUENCE, lambda link, cid: link.data(cid, bytes(512)) + link.response(cid)),
    "a read without data": (READ, SEQUENCE, lambda link, cid: link.response(cid)),
    "R2T for a read": (READ, SEQUENCE, lambda link, cid: link.r2t(cid, 0, 4096)),
    "data for a write": (WRITE, SEQUENCE, lambda link, cid: link.data(cid, b"x" * 8192)),
    "a write without data": (WRITE, SEQUENCE, lambda link, cid: link.response(cid)),
    "R2T past the buffer": (WRITE, RANGE, lambda link, cid: link.r2t(cid, 0, 8196)),
    "R2T at an offset": (WRITE, RANGE, lambda link, cid: link.r2t(cid, 2**32 - 4, 8)),
    "an empty R2T": (WRITE, RANGE, lambda link, cid: link.r2t(cid, 0, 0)),
    "R2T for an unknown ID": (WRITE, FIELD, lambda link, cid: link.r2t(999, 0, 512)),
    "two R2Ts at once": (
        WRITE,
        Fes.LIMIT_EXCEEDED,
        lambda link, cid: link.r2t(cid, 0, 4) + link.r2t(cid, 4, 4),
    ),
    "a host's PDU": (READ, FIELD, lambda link, cid: link.h2c_data(cid, 0, 0, bytes(4))),
    "a second ICResp": (READ, SEQUENCE, lambda link, cid: pdu.patched(pdu.ic_req(), 0, "B", pdu.IC_RESP)),
}


@pytest.mark.parametrize("case", HOSTILE)
def test_a_hostile_reply_ends_the_connection_and_touches_nothing_else(scripted, initiator, case):
    io, fes, reply = HOSTILE[case]
    scripted.script = [lambda link, command: reply(link, command.cid)]
    queue = initiator.connect(scripted.export, flags=NO_RECONNECT).queue()
    with fails(ENOTCONN, "broke the NVMe/TCP protocol"):
        queue.execute(**io)
    assert wait_until(lambda: scripted.terminations) == [fes]


def test_after_a_hostile_reply_the_read_is_retried_on_a_new_connection(scripted, initiator):
    scripted.disk[:4096] = data = os.urandom(4096)
    scripted.script = [lambda link, command: link.data(command.cid, bytes(512), flags=DONE)]
    controller = initiator.connect(scripted.export)
    assert controller.queue().read(0, 4096) == data
    assert controller.paths()[0].reconnects == 1


def test_a_target_that_breaks_every_attempt_cannot_hold_an_io_for_ever(scripted, initiator):
    scripted.script = [hang_up] * 1000
    queue = initiator.connect(scripted.export, loss_timeout_ms=1000, connect_timeout_ms=1000).queue()
    io = queue.submit(Op.READ, 0, 512)
    queue.poll_until(lambda: io.completion)
    assert -io.completion.error in (ETIMEDOUT, ENOTCONN)


def test_a_read_with_a_wrong_data_digest_is_never_delivered_as_good(scripted, initiator):
    def corrupt(link, command):
        return link.data(command.cid, b"x" * 512, flags=DONE)[:-4] + bytes(4)

    queue = initiator.connect(scripted.export, flags=DATA_DIGEST).queue()
    scripted.script = [corrupt]
    assert queue.read(0, 512) == bytes(512)
    scripted.script = [corrupt] * 6
    with fails(EIO, "Transient Transport Error"):
        queue.read(0, 512)


def test_an_error_in_the_middle_of_a_write_leaves_the_connection_usable(scripted, initiator):
    scripted.script = [
        lambda link, command: link.r2t(command.cid, 0, 65536) + link.response(command.cid, 0x81)
    ]
    controller = initiator.connect(scripted.export)
    queue = controller.queue()
    with fails(ENOSPC, "Capacity Exceeded"):
        queue.write(0, bytes(65536))
    queue.write(0, bytes(65536))
    assert controller.paths()[0].reconnects == 0


def test_hostile_identify_data_is_refused(make_scripted, initiator):
    with fails(EPROTO, "out of order"):
        initiator.connect(make_scripted(namespaces={2: b"a", 1: b"b"}).export)
    with fails(EPROTO, "data limit"):
        initiator.connect(make_scripted(max_h2c_data=0).export)


def test_random_admin_data_does_no_harm(make_scripted, initiator):
    for seed in range(40):
        target, generator = make_scripted(), random.Random(seed)

        def noise(link, command, target=target, generator=generator):
            if command.opcode == Admin.IDENTIFY and command.words[0] == 2:
                return target.administer(link, command)
            data = bytearray(generator.randbytes(command.length))
            if command.opcode == Admin.IDENTIFY and command.words[0] == 0:
                data[4:8], data[130:384:4] = bytes(4), [9] * 64  # A size and formats that are taken.
            return link.data(command.cid, data, flags=DONE)

        target.admin_script = {Admin.IDENTIFY: noise, Admin.GET_LOG_PAGE: noise}
        controller = initiator.connect(target.export)
        assert set(controller.namespaces()) <= {1}
        controller.call("disconnect")


def test_no_discovery_entry_injects_keys(scripted, initiator):
    def entry(address, nqn):
        return struct.pack("<BBB29x32s192x256s256s256x", 3, 1, 2, b"4420", nqn, address)

    log = struct.pack("<QQ1008x", 1, 3) + entry(b"127.0.0.1", b"nqn.2016-06.a:b hostaddr:127.0.0.9")
    log += entry(b"127.0.0.1 trsvcid:1", NQN.encode()) + entry(b"127.0.0.1", NQN.encode())
    scripted.admin_script[Admin.GET_LOG_PAGE] = lambda link, command: link.data(
        command.cid, log[command.words[2] :][: command.length], flags=DONE
    )
    spaced, found = initiator.discover(scripted.export)
    assert spaced.transport.startswith("nvme+tcp://127.0.0.1:4420/nqn.2016-06.a:b%20hostaddr:127.0.0.9")
    assert found.transport == f"trtype:TCP adrfam:IPv4 traddr:127.0.0.1 trsvcid:4420 subnqn:{NQN}"


def test_bad_descriptors_are_refused_at_submit(scripted, initiator):
    queue = initiator.connect(scripted.export).queue(depth=1)
    for code, io in [
        (EINVAL, {"op": 0}),
        (EINVAL, {"op": 99}),
        (EINVAL, {"op": Op.READ, "offset": 1, "length": 512}),
        (EINVAL, {"op": Op.READ, "length": 0}),
        (EINVAL, {"op": Op.WRITE, "length": 512}),
        (EINVAL, {"op": Op.WRITE, "length": 1024, "data": bytes(512), "pieces": [512]}),
        (EINVAL, {"op": Op.FLUSH, "flags": 1}),
        (EINVAL, {"op": Op.RAW, "opcode": 0x7F}),
        (EINVAL, {"op": Op.RAW, "opcode": Io.FLUSH, "nsid": 2}),
        (EINVAL, {"op": Op.REGISTER, "type": 1}),
        (EINVAL, {"op": Op.REGISTER, "reservation_flags": PERSIST | NO_PERSIST}),
        (EINVAL, {"op": Op.REGISTER, "reservation_flags": 1 << 16}),
        (EINVAL, {"op": Op.ACQUIRE, "type": 1, "reservation_flags": PERSIST}),
        (EINVAL, {"op": Op.ACQUIRE, "type": 0x101}),
        (EINVAL, {"op": Op.RAW, "opcode": 0x02, "length": 128 * KiB}),
        (EINVAL, {"op": Op.COMPARE_AND_WRITE, "data": bytes(1024), "expected": bytes(1024)}),
        (ERANGE, {"op": Op.READ, "offset": 4 * MiB - 512, "length": 1024}),
        (ERANGE, {"op": Op.WRITE_ZEROES, "offset": -512, "length": 1024}),
        (EOPNOTSUPP, {"op": Op.COPY, "length": 512, "source_offset": 512}),
    ]:
        with fails(code):
            queue.submit(**io)
    first = queue.submit(Op.FLUSH)
    with fails(EAGAIN):
        queue.submit(Op.FLUSH)
    queue.finish(first)
    assert len(scripted.commands) == 1


def test_bad_requests_say_what_is_wrong(make_scripted, initiator):
    scripted = make_scripted(queues=1)
    with fails(ENODEV, "lists no subsystem"):
        initiator.connect(scripted.export.discovery_trid)
    with fails(EINVAL, "keep_alive_ms"):
        initiator.connect(scripted.export, keep_alive_ms=-1)
    with fails(EINVAL, "transport_tos is at most 255"):
        initiator.connect(scripted.export, transport_tos=256)
    with fails(EINVAL, "transport_ack_timeout is an exponent of at most 31"):
        initiator.connect(scripted.export, transport_ack_timeout=32)
    with fails(EINVAL, "flags"):
        initiator.connect(scripted.export, flags=1 << 20)
    with fails(EINVAL, "host NQN"):
        initiator.connect(scripted.export, host_nqn="two\nlines")
    with fails(ECONNREFUSED, "check that the target is running"):
        initiator.connect(f"trtype:TCP traddr:127.0.0.1 trsvcid:{free_port()} subnqn:{NQN}")
    initiator.register(4096, 8192)
    with fails(EEXIST, "overlaps"):
        initiator.register(8192, 8192)
    controller = initiator.connect(scripted.export)
    for opcode, feature in ((Admin.ASYNC_EVENT, 0), (Admin.KEEP_ALIVE, 0), (Admin.SET_FEATURES, 0x0F)):
        with fails(EINVAL, "library's own"):
            controller.admin(opcode, cdw10=feature)
    queue = controller.queue()
    with fails(ENOSPC, "grants 1 I/O queues"):
        controller.queue()
    queue.close()
    controller.queue().read(0, 512)


@pytest.mark.parametrize("size", [0, 8, 112, 0xA5A5A5A5])
def test_a_size_that_no_version_has_is_refused(scripted, initiator, size):
    with fails(EINVAL, "options.size"):
        initiator.connect(scripted.export, size=size)
    with fails(EINVAL):
        initiator.connect(scripted.export).call("controller_info", size=size)


def test_a_refused_io_queue_fails_alone(scripted, initiator):
    controller = initiator.connect(scripted.export)
    first = controller.queue()
    scripted.admin_script[Admin.FABRICS] = answer(0x181)
    with fails(ENOTCONN, "Controller Busy"):
        controller.queue()
    with fails(ENOTCONN, "Controller Busy"):
        controller.queue(flags=NO_WAIT).read(0, 512)
    first.read(0, 512)
    scripted.admin_script.clear()


def test_a_silent_first_connect_times_out_or_can_be_cancelled(scripted, initiator):
    scripted.admin_script[Admin.IDENTIFY] = ignore
    with fails(ETIMEDOUT, "no answer"):
        initiator.connect(scripted.export, connect_timeout_ms=200)
    assert len(wait_until(lambda: scripted.sockets)) == 1, "the first connect is not retried"
    initiator.connect(scripted.export, start=1, connect_timeout_ms=600_000).call("disconnect")
    assert [event.code for event in initiator.events()] == [-ECANCELED]


def test_without_a_service_thread_the_caller_does_its_work(scripted, make_initiator):
    initiator = make_initiator(NO_THREAD)
    queue = initiator.connect(scripted.export).queue()
    scripted.script = [hang_up]
    io = queue.submit(Op.READ, 0, 512)
    queue.poll_until(lambda: (initiator.call("service"), io.completion)[1])
    assert queue.finish(io) == bytes(512)
    if not SANITIZED:
        assert len(os.listdir(f"/proc/{initiator.process.pid}/task")) == 1
