"""Read, Write, Flush, Write Zeroes and Dataset Management, right and wrong."""

import os
import random

import pytest

from support import KiB, MiB
from support.raw import Io, Status, command, nvme
from support.raw.queue import SGL_IN_CAPSULE, SGL_TRANSPORT, sgl

SIZE = 2 * MiB
BLOCKS = SIZE // 512
KEPT = os.urandom(4 * KiB)


def read_all(io, size=SIZE):
    step = 128 * KiB // io.block_size(1)
    return b"".join(io.read(lba, step) for lba in range(0, size // io.block_size(1), step))


@pytest.mark.parametrize("kind", ["malloc", "aio", "uring"])
@pytest.mark.parametrize("block_size", [512, 4096])
def test_random_commands_leave_what_a_model_does(target, connect, kind, block_size):
    export = target.export(kind, SIZE, block_size)
    io = connect(export).io
    generator, model = random.Random(block_size), bytearray(SIZE)
    for _ in range(300):
        count = generator.randint(1, generator.choice((8 * KiB, 128 * KiB)) // block_size)
        lba = generator.choice(
            (0, SIZE // block_size - count, generator.randrange(SIZE // block_size - count))
        )
        span = slice(lba * block_size, (lba + count) * block_size)
        action = generator.choice(("read", "read", "write", "write", "zero", "flush"))
        if action == "read":
            assert io.read(lba, count) == model[span]
        elif action == "write":
            model[span] = generator.randbytes(count * block_size)
            io.write(lba, bytes(model[span]), flags=generator.choice((0, 0, 0, nvme.FUA)))
        elif action == "zero":
            model[span] = bytes(count * block_size)
            io.execute(nvme.blocks(Io.WRITE_ZEROES, lba, count, flags=generator.choice((0, nvme.DEALLOCATE))))
        else:
            io.execute(command(Io.FLUSH, 1))
    assert read_all(io) == model
    assert export.path is None or export.path.read_bytes() == model


def test_blocks_past_32_bits_are_blocks_of_their_own(target, connect):
    export = target.export("aio", size=(2**32 + 8) * 512)
    io = connect(export).io
    io.write(2**32, KEPT)
    assert (io.read(0, 8), io.read(2**32, 8)) == (bytes(4 * KiB), KEPT)
    export.path.unlink()


@pytest.mark.parametrize("is_stacked", [False, True], ids=["from constant zeros", "through a buffer"])
def test_the_null_device_never_shows_another_hosts_bytes(target, connect, is_stacked):
    target.rpc("bdev_null_create", name="null", block_size=512, num_blocks=2048)
    [bdev] = target.rpc("bdev_split_create", base_bdev="null", split_count=1) if is_stacked else ["null"]
    writer, reader = connect(target.export()).io, connect(target.export_bdev(bdev)).io
    for size in (512, 4 * KiB, 8 * KiB, 128 * KiB):
        for queue in (writer, reader):
            queue.write(0, b"\xaa" * size)
        writer.read(0, size // 512)
        assert reader.read(0, size // 512) == bytes(size)


@pytest.mark.parametrize("kind", ["malloc", "aio"])
def test_deallocating_touches_only_its_ranges_and_zeroes_them_if_it_claims_to(target, connect, kind):
    host = connect(target.export(kind, SIZE, bdev={"fallocate": True} if kind == "aio" else {}))
    model = bytearray(os.urandom(SIZE))
    for at in range(0, SIZE, 128 * KiB):
        host.io.write(at // 512, bytes(model[at : at + 128 * KiB]))
    ranges = [(16 * index + 1, index % 12) for index in range(255)] + [(BLOCKS - 8, 8)]
    host.io.execute(*nvme.deallocate(ranges, attributes=0b011))  # Hints alone.
    assert read_all(host.io) == model
    host.io.execute(*nvme.deallocate(ranges))
    after = read_all(host.io)
    reads_zeroes = host.namespace().dlfeat & 0b111 == 0b001
    assert reads_zeroes or kind != "malloc"
    for lba, count in ranges:
        span = slice(lba * 512, (lba + count) * 512)
        model[span] = bytes(count * 512) if reads_zeroes else after[span]
    assert after == model


def test_write_zeroes_may_exceed_the_transfer_size(target, connect):
    io = connect(target.export(size=SIZE, wzsl=8)).io
    io.write(2040, KEPT + KEPT)
    io.execute(nvme.blocks(Io.WRITE_ZEROES, 0, 2048))
    assert io.read(2040, 16) == bytes(4 * KiB) + KEPT


def test_flush_of_all_namespaces_does_as_identify_says(target, connect):
    host = connect(target.export("aio"))
    supported = {0b11: Status.SUCCESS, 0b10: Status.INVALID_NAMESPACE}[host.controller.vwc >> 1 & 0b11]
    host.io.execute(command(Io.FLUSH, nvme.ALL_NAMESPACES), status=supported)


def bad(status, entry, data=b"", **options):
    return status, entry, data, options


def write(lba, count, **options):
    return nvme.blocks(Io.WRITE, lba, count, **options)


def read(lba, count, **options):
    return nvme.blocks(Io.READ, lba, count, **options)


LAST = BLOCKS - 8
OUT_OF_RANGE, BAD_LENGTH = Status.LBA_OUT_OF_RANGE, Status.DATA_SGL_LENGTH_INVALID
BAD_COMMANDS = {
    "unknown opcode": bad(Status.INVALID_OPCODE, command(0x7C, 1)),
    "unknown opcode with data": bad(Status.INVALID_OPCODE, command(0x81, 1), bytes(512)),
    "namespace 0": bad(Status.INVALID_NAMESPACE, read(0, 1, nsid=0), length=512),
    "namespace above NN": bad(Status.INVALID_NAMESPACE, write(0, 1, nsid=33), bytes(512)),
    "inactive namespace": bad(Status.INVALID_NAMESPACE, write(0, 1, nsid=2), bytes(512)),
    "all namespaces": bad(Status.INVALID_NAMESPACE, write(0, 1, nsid=nvme.ALL_NAMESPACES), bytes(512)),
    "read past the end": bad(OUT_OF_RANGE, read(BLOCKS, 1), length=512),
    "write across the end": bad(OUT_OF_RANGE, write(BLOCKS - 1, 2), bytes(1024)),
    "write across the end by R2T": bad(OUT_OF_RANGE, write(LAST, 64), bytes(32 * KiB)),
    "block number that wraps": bad(OUT_OF_RANGE, write(2**64 - 1, 2), bytes(1024)),
    "byte offset that wraps": bad(OUT_OF_RANGE, write(2**55 + LAST, 1), bytes(512)),
    "zeroes across the end": bad(OUT_OF_RANGE, nvme.blocks(Io.WRITE_ZEROES, LAST, 9)),
    "deallocate across the end": bad(OUT_OF_RANGE, *nvme.deallocate([(LAST, 9)])),
    "deallocate that wraps": bad(OUT_OF_RANGE, *nvme.deallocate([(2**64 - 1, BLOCKS)])),
    "fewer ranges than announced": bad(
        BAD_LENGTH, nvme.deallocate([(0, 1)] * 2)[0], nvme.deallocate([(LAST, 1)])[1]
    ),
    "read above MDTS": bad(Status.INVALID_FIELD, read(0, 257), length=257 * 512),
    "write above MDTS": bad(Status.INVALID_FIELD, write(BLOCKS - 257, 257), bytes(257 * 512)),
    "buffer too short": bad(BAD_LENGTH, read(0, 2), length=512),
    "data too short": bad(BAD_LENGTH, write(LAST, 2), bytes(512)),
    "data too long": bad(BAD_LENGTH, write(LAST, 1), bytes(1024)),
    "no data": bad(BAD_LENGTH, write(LAST, 1)),
    "more than the capsule has": bad(
        BAD_LENGTH, write(LAST, 2), bytes(512), pointer=sgl(SGL_IN_CAPSULE, 1024)
    ),
    "offset past the capsule": bad(
        Status.SGL_OFFSET_INVALID, write(LAST, 1), bytes(512), pointer=sgl(SGL_IN_CAPSULE, 512, 2**64 - 256)
    ),
    "keyed SGL": bad(Status.SGL_TYPE_INVALID, read(0, 1), length=512, pointer=sgl(0x40, 512)),
    "SGL by address": bad(Status.SGL_TYPE_INVALID, write(LAST, 1), bytes(512), pointer=sgl(0x00, 512)),
    "read into the capsule": bad(BAD_LENGTH, read(0, 1), length=512, pointer=sgl(SGL_IN_CAPSULE, 512)),
    "PRP": bad(Status.INVALID_FIELD, read(0, 1, psdt=0), length=512, pointer=sgl(SGL_TRANSPORT, 512)),
    "reserved fuse value": bad(Status.INVALID_FIELD, write(LAST, 1, fuse=3), bytes(512)),
}


@pytest.mark.parametrize("case", BAD_COMMANDS)
def test_a_bad_command_gets_its_status_and_changes_nothing(target, connect, case):
    io = connect(target.export(size=SIZE)).io
    io.write(LAST, KEPT)
    status, entry, data, options = BAD_COMMANDS[case]
    refused = io.execute(entry, data, status=status, **options)
    assert refused.dnr and not refused.data
    assert io.read(LAST, 8) == KEPT


def test_a_read_only_file_says_so_and_refuses_every_change(target, connect, tmp_path):
    path = tmp_path / "disk.img"
    path.write_bytes(KEPT * 4)
    host = connect(target.export("aio", path=path, bdev={"readonly": True}))
    assert host.namespace().nsattr & 1
    for change in (
        (write(0, 1), bytes(512)),
        (nvme.blocks(Io.WRITE_ZEROES, 0, 1),),
        nvme.deallocate([(0, 8)]),
    ):
        assert host.io.execute(*change, status=Status.WRITE_PROTECTED).dnr
    assert host.io.read(0, 8) == KEPT
    assert path.read_bytes() == KEPT * 4
