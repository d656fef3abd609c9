"""libheddle's PCIe driver on QEMU's NVMe, behind a 39-bit IOMMU. The second SSD has one I/O queue."""

import os
from errno import EBUSY, EMEDIUMTYPE, ENODEV, ENOTCONN, ENXIO
from pathlib import Path
from zlib import crc32

import pytest

from support import MiB
from support.guest.hardware import TWO_SSDS
from support.initiator import Event, HeddleError, Initiator, Op, check_data_paths, fails

pytestmark = pytest.mark.guest(**TWO_SSDS)

# Offsets in blocks, sizes in bytes, and how the memory lies.
TRANSFERS = [
    (1, 4096, {}),
    (11, 8192, {"skew": 512}),
    (31, 12288, {"skew": 1}),
    (61, 20480, {"skew": 4, "pieces": [4092, 8192, 6, 8190]}),
    (128, MiB, {"pieces": [4096] * 256}),
    (2501, 4 * MiB, {"skew": 2052}),
]


@pytest.mark.sanitize
def test_the_kernel_reads_what_we_wrote_and_the_reverse(ssds):
    ssd = ssds[0]
    places = [
        (nsid, block * size, length, layout)
        for nsid, size in ((1, 512), (2, 4096))
        for block, length, layout in TRANSFERS
    ]
    # The second half of each namespace is written from memory that is not registered.
    places += [(nsid, offset + 128 * MiB, length, layout) for nsid, offset, length, layout in places[2::3]]
    ours = [os.urandom(length) for _, _, length, _ in places]
    theirs = [data[::-1] for data in ours]

    def with_our_driver(act):
        ssd.bind_vfio()
        with Initiator() as initiator:
            controller = initiator.connect(ssd)
            queues = {nsid: controller.queue(nsid) for nsid in (1, 2)}
            for index, (nsid, offset, length, layout) in reversed(list(enumerate(places))):
                if index == 2 * len(TRANSFERS) - 1:
                    bounces = [queue.counters.bounces for queue in queues.values()]
                    initiator.register(0, 48 * MiB)
                act(queues[nsid], index, offset, length, layout)
            assert [queue.counters.bounces for queue in queues.values()] == bounces != [0, 0]

    def write(queue, index, offset, length, layout):
        queue.write(offset, ours[index], **layout)

    def check(queue, index, offset, length, layout):
        assert crc32(queue.read(offset, length, **layout)) == crc32(theirs[index]), places[index][:3]

    with_our_driver(write)
    kernel = ssd.bind_kernel()
    for index, (nsid, offset, length, _) in enumerate(places):
        with kernel.namespace(nsid).open("r+b") as disk:
            assert crc32(os.pread(disk.fileno(), length, offset)) == crc32(ours[index]), places[index][:3]
            os.pwrite(disk.fileno(), theirs[index], offset)
    with_our_driver(check)


@pytest.mark.sanitize
def test_threads_share_a_single_queue_through_a_reset(ssds, initiator):
    controller = initiator.connect(ssds[1].bind_vfio())
    loads = [controller.load(nsid=nsid, depth=4) for nsid in (1, 2)]
    for load in loads:
        load.advance(20)
    controller.call("reset")
    for load in loads:
        load.advance(20)
        load.close()
    queue = controller.queue()
    check_data_paths(queue, largest=MiB)
    queue.execute(Op.COPY, 8 * MiB, MiB, source_offset=0)
    assert crc32(queue.read(8 * MiB, MiB)) == crc32(queue.read(0, MiB))


@pytest.mark.sanitize
def test_unplugging_fails_one_ssd_and_it_can_be_attached_again(ssds, initiator):
    initiator.register(0, 8 * MiB)
    leaving, staying = (initiator.connect(ssd.bind_vfio()) for ssd in ssds)
    load = staying.load(depth=2)
    queue = leaving.queue()
    data = os.urandom(65536)
    queue.write(0, data)
    ssds[0].unplug()
    assert "removed" in initiator.wait_for(Event.CONTROLLER_LOST).message
    with pytest.raises(HeddleError) as failure:
        queue.read(0, 512)
    assert failure.value.errno in (ENODEV, ENOTCONN)
    load.advance(10)
    ssds[0].plug()
    assert initiator.connect(ssds[0].bind_vfio()).queue().read(0, len(data)) == data


def test_each_obstacle_has_its_own_message(ssds, initiator):
    ssd = ssds[0]
    with fails(ENODEV, "no such PCI device"):
        initiator.connect("trtype:PCIe traddr:0000:7f:00.0")
    with fails(EMEDIUMTYPE, "not an NVMe controller"):
        initiator.connect("trtype:PCIe traddr:0000:00:00.0")
    with fails(ENXIO, f"no driver: run `heddle-setup bind {ssd.address}`"):
        initiator.connect(ssd)
    ssd.bind_kernel()
    with fails(EBUSY, "the kernel's nvme driver has it"):
        initiator.connect(ssd)

    process = Path(f"/proc/{initiator.process.pid}")

    def habits():
        lines = (process / "status").read_text().splitlines()
        return [line for line in lines if line.startswith(("Cpus_allowed", "SigCgt", "SigBlk", "Threads"))]

    before = habits()
    initiator.connect(ssd.bind_vfio())
    assert "librte" not in (process / "maps").read_text()
    assert habits() == before
    assert not initiator.process.output
    with fails(EBUSY, "this process has it open"):
        initiator.connect(ssd)
    with Initiator() as other, fails(EBUSY, "another process"):
        other.connect(ssd)


def test_a_command_that_hangs_is_aborted_then_reset_and_done_again(ssds, initiator, qmp):
    def throttle(iops):
        limits = dict.fromkeys(("bps", "bps_rd", "bps_wr", "iops_rd", "iops_wr"), 0)
        qmp("block_set_io_throttle", device="drive0-1", iops=iops, **limits)

    queue = initiator.connect(ssds[0].bind_vfio(), io_timeout_ms=1000).queue()
    data = os.urandom(4096)
    throttle(1)
    try:
        writes = [queue.submit(Op.WRITE, index * len(data), data=data) for index in range(16)]
        queue.poll_until(lambda: initiator.events(Event.DOWN))
    finally:
        throttle(0)
    assert "no answer to command 01h" in initiator.events(Event.DOWN)[0].message
    for write in writes:
        queue.finish(write)
    assert queue.read(0, 16 * len(data)) == 16 * data


@pytest.mark.full
def test_threads_that_overfill_their_shared_queue_all_go_on(ssds, initiator):
    controller = initiator.connect(ssds[1].bind_vfio())
    queues = [controller.queue(nsid, depth=520) for nsid in (1, 2)]
    flushes = [[queue.submit(Op.FLUSH) for _ in range(520)] for queue in queues]
    for queue in queues:
        queue.poll()
    for queue, batch in reversed(list(zip(queues, flushes, strict=True))):
        for each in batch:
            queue.finish(each)
        assert queue.counters.posts < 100
