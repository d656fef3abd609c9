"""A malformed PDU ends its own connection, with the right termination PDU, and nothing else."""

import contextlib
import os
import random
import struct

import pytest

from support import KiB
from support.raw import Closed, Connection, Fes, Host, Io, Status, nvme, pdu
from support.raw.pdu import FLAGS, HLEN, PDO, PLEN, TYPE, ic_req, patched

KEPT = os.urandom(32 * KiB)
READ = nvme.blocks(Io.READ, 0, 1)
WRITE = nvme.blocks(Io.WRITE, 64, 1)
BOTH = {"header_digest": True, "data_digest": True}
CCCID, TTAG, DATAO, DATAL = 8, 10, 12, 16


@pytest.fixture
def export(target, connect):
    """An export with a bystander, whose queue and whose acknowledged data must outlive the test."""
    export = target.export()
    bystander = connect(export)
    bystander.io.write(0, KEPT)
    yield export
    assert bystander.io.read(0, 64) == KEPT
    bystander.keep_alive()


def refused(connection, sent, fes, fei=None):
    __tracebackhide__ = True
    connection.send(sent)
    termination = connection.expect_termination()
    assert termination.fes == fes, termination
    assert fei is None or termination.fei == fei, termination
    assert len(termination.data) >= 8 and sent.startswith(termination.data), "it must quote the bad header"


@pytest.mark.parametrize(
    ("sent", "fes", "fei"),
    [
        pytest.param(ic_req(pfv=1), Fes.UNSUPPORTED_PARAMETER, 8, id="format version"),
        pytest.param(ic_req(hpda=32), Fes.INVALID_HEADER_FIELD, 10, id="alignment"),
        pytest.param(patched(ic_req(), HLEN, "B", 64), Fes.INVALID_HEADER_FIELD, HLEN, id="header length"),
        pytest.param(patched(ic_req(), PLEN, "I", 132), Fes.INVALID_HEADER_FIELD, PLEN, id="long"),
        pytest.param(patched(ic_req(), PLEN, "I", 0), Fes.INVALID_HEADER_FIELD, PLEN, id="empty"),
        pytest.param(b"GET / HTTP/1.1\r\n\r\n", Fes.INVALID_HEADER_FIELD, TYPE, id="another protocol"),
        pytest.param(struct.pack("<BBBBI64x", 4, 0, 72, 0, 72), Fes.SEQUENCE_ERROR, None, id="a capsule"),
    ],
)
def test_a_bad_first_pdu_is_refused_with_its_field(export, sent, fes, fei):
    with Connection(export) as connection:
        refused(connection, sent, fes, fei)


def test_a_second_icreq_is_a_sequence_error(export, connect):
    refused(connect(export).io, ic_req(), Fes.SEQUENCE_ERROR)


@pytest.mark.parametrize(
    ("data", "field", "layout", "value"),
    [
        *((0, TYPE, "B", kind) for kind in (pdu.IC_RESP, pdu.RESPONSE, pdu.C2H_DATA, pdu.R2T, 0x08, 0xFF)),
        *((0, HLEN, "B", length) for length in (0, 24, 71, 76, 255)),
        *((0, PLEN, "I", length) for length in (0, 8, 71)),
        *((512, PDO, "B", offset) for offset in (8, 68)),
        (0, FLAGS, "B", pdu.HDGSTF),
        (512, FLAGS, "B", pdu.DDGSTF),
    ],
)
def test_a_bad_field_in_a_capsules_header_is_named(export, connect, data, field, layout, value):
    io = connect(export).io
    capsule = io.prepare(WRITE, bytes(data)).capsule
    refused(io, patched(capsule, field, layout, value), Fes.INVALID_HEADER_FIELD, field)


@pytest.mark.parametrize("length", [64 * KiB, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_capsule_beyond_the_size_that_was_offered_exceeds_a_limit(export, connect, length):
    io = connect(export).io
    refused(io, patched(io.prepare(WRITE, bytes(512)).capsule, PLEN, "I", length), Fes.LIMIT_EXCEEDED)


def test_a_missing_header_digest_is_blamed_on_the_flags(export, connect):
    io = connect(export, header_digest=True).io
    io.header_digest = False
    refused(io, io.prepare(READ, length=512).capsule, Fes.INVALID_HEADER_FIELD, FLAGS)


def test_a_wrong_header_digest_is_quoted_and_its_command_not_run(export, connect):
    io = connect(export, **BOTH).io
    capsule = io.prepare(nvme.blocks(Io.WRITE, 0, 1), bytes(512)).capsule
    refused(io, patched(capsule, 72, "I", 0x12345678), Fes.HEADER_DIGEST_ERROR, 0x12345678)


def test_a_wrong_data_digest_in_a_capsule_fails_only_that_command(export, connect):
    io = connect(export, **BOTH).io
    write = io.prepare(nvme.blocks(Io.WRITE, 0, 1), bytes(512))
    io.send(patched(write.capsule, 100, "B", 1))
    assert not io.wait(write, Status.TRANSIENT_TRANSPORT_ERROR).dnr
    assert io.read(0) == KEPT[:512]


@pytest.mark.parametrize("bad", [0, 1])
def test_a_wrong_data_digest_after_r2t_fails_only_that_command(export, connect, bad):
    io = connect(export, **BOTH).io
    write = io.submit_write(0, bytes(16 * KiB), hold=True)
    tag, _, _ = io.wait_r2t(write)
    for index in (0, 1):
        piece = io.h2c_data(write.cid, tag, index * 8 * KiB, bytes(8 * KiB), last=index == 1)
        io.send(patched(piece, 100, "B", 1) if index == bad else piece)
    assert not io.wait(write, Status.TRANSIENT_TRANSPORT_ERROR).dnr
    assert io.read(0, 64) == KEPT


# Each spoils the one H2CData PDU that would answer an R2T for 8 KiB.
BAD_DATA = {
    "unknown tag": (lambda p: patched(p, TTAG, "H", 0xFFF0), Fes.INVALID_HEADER_FIELD, TTAG),
    "another command": (lambda p: patched(p, CCCID, "H", 0xFFF0), Fes.INVALID_HEADER_FIELD, CCCID),
    "offset past the end": (lambda p: patched(p, DATAO, "I", 8 * KiB), Fes.OUT_OF_RANGE, None),
    "end past the end": (lambda p: patched(p, DATAO, "I", 4), Fes.OUT_OF_RANGE, None),
    "offset that wraps": (lambda p: patched(p, DATAO, "I", 2**32 - 4 * KiB), Fes.OUT_OF_RANGE, None),
    "length unlike PLEN": (lambda p: patched(p, DATAL, "I", 4 * KiB), Fes.INVALID_HEADER_FIELD, DATAL),
    "header length": (lambda p: patched(p, HLEN, "B", 72), Fes.INVALID_HEADER_FIELD, HLEN),
    "last without its flag": (lambda p: patched(p, FLAGS, "B", 0), Fes.INVALID_HEADER_FIELD, FLAGS),
}


@pytest.fixture
def asked(export, connect):
    """A queue with an open R2T for the kept data's first 8 KiB: the queue, the command ID and the tag."""
    io = connect(export).io
    write = io.submit_write(0, bytes(8 * KiB), hold=True)
    return io, write.cid, io.wait_r2t(write)[0]


@pytest.mark.parametrize("case", BAD_DATA)
def test_bad_data_for_an_r2t_is_refused_with_its_cause(asked, case):
    io, cid, tag = asked
    spoil, fes, fei = BAD_DATA[case]
    refused(io, spoil(io.h2c_data(cid, tag, 0, bytes(8 * KiB))), fes, fei)


def test_more_data_than_the_r2t_asked_for_is_out_of_range(asked):
    io, cid, tag = asked
    refused(io, io.h2c_data(cid, tag, 0, bytes(12 * KiB)), Fes.OUT_OF_RANGE)


def test_data_that_skips_ahead_is_a_sequence_error(asked):
    io, cid, tag = asked
    refused(io, io.h2c_data(cid, tag, 4 * KiB, bytes(4 * KiB)), Fes.SEQUENCE_ERROR)


def test_data_that_claims_to_be_the_last_too_early_is_blamed_on_the_flags(asked):
    io, cid, tag = asked
    refused(io, io.h2c_data(cid, tag, 0, bytes(4 * KiB)), Fes.INVALID_HEADER_FIELD, FLAGS)


def test_data_beyond_maxh2cdata_exceeds_a_limit(asked):
    io, cid, tag = asked
    length = io.max_h2c_data + 4
    header = patched(io.h2c_data(cid, tag, 0, bytes(4))[:24], PLEN, "I", 24 + length)
    refused(io, patched(header, DATAL, "I", length), Fes.LIMIT_EXCEEDED)


def test_data_for_a_command_that_is_complete_is_blamed_on_its_tag(export, connect):
    io = connect(export).io
    write = io.write(64, bytes(8 * KiB), in_capsule=False)
    refused(io, io.h2c_data(write.cid, write.r2ts[0][0], 0, bytes(8 * KiB)), Fes.INVALID_HEADER_FIELD, TTAG)


def test_a_hosts_termination_request_is_answered_by_closing(export, connect):
    io = connect(export).io
    io.send(io.frame(pdu.H2C_TERM, struct.pack("<HI10x", Fes.INVALID_HEADER_FIELD, 0)))
    io.expect_close()


def test_a_connection_is_closed_after_termination_even_if_the_host_keeps_it(export):
    with Connection(export) as connection:
        connection.send(ic_req(pfv=1))
        with pytest.raises(pdu.Terminated):
            connection.receive()
        connection.expect_close()


def test_a_host_that_overruns_its_queue_is_cut_off(export, connect):
    io = connect(export).add_queue(sqsize=3)
    with pytest.raises((pdu.Terminated, Closed)):
        writes = [io.submit_write(64, bytes(8 * KiB), hold=True) for _ in range(300)]
        io.wait_r2t(writes[-1])


def test_random_damage_to_a_conversation_harms_nobody_else(target, export):
    generator = random.Random(2)
    scratch = target.export(size=64 * KiB)
    for _ in range(300):
        with Host(scratch) as host, contextlib.suppress(Closed, ConnectionError):
            queue = generator.choice((host.admin, host.io))
            capsules = [
                queue.prepare(READ, length=512).capsule,
                queue.prepare(nvme.blocks(Io.WRITE, 0, 2), bytes(1024), hold=True).capsule,
                queue.h2c_data(0, 0, 0, bytes(16)),
                queue.prepare(nvme.identify(1), length=4096).capsule,
                queue.prepare(nvme.get_log_page(2, 512), length=512).capsule,
                queue.prepare(nvme.command(Io.DATASET_MANAGEMENT, 1, 0, 4), bytes(16)).capsule,
            ]
            stream = bytearray(b"".join(generator.choices(capsules, k=6)))
            for _ in range(generator.randint(1, 12)):
                stream[generator.randrange(len(stream))] = generator.choice(
                    (0, 1, 0xFF, generator.randrange(256))
                )
            queue.send(stream)
            queue.stop_sending()
            while queue.socket.recv(64 * KiB):
                pass
