"""NVMe over RDMA where real NICs and their surroundings differ from Soft-RoCE."""

import os
import re

import pytest

from support import BUILD, SANITIZED, MiB, RpcError, run, wait_until
from support.raw import nvme
from support.raw.nvme import Io, Status
from support.rdma import Peer, RawHost, export_rdma, resources

KEYED_INVALIDATE = 0x4F


@pytest.mark.skipif(SANITIZED, reason="the sanitizer's library has to be loaded first")
def test_a_library_that_lacks_what_its_device_reports_still_serves(make_target, rdma):
    target = make_target(env={"LD_PRELOAD": str(BUILD / "test/vm/rdma/liblacking.so")})
    export = export_rdma(target, rdma, transport={"max_srq_depth": 16})

    def event_descriptors():
        return run("ls", "-l", f"/proc/{target.pid}/fd", status=None).stdout.count("infinibandevent")

    data = os.urandom(4096)
    with RawHost(export) as host:
        queue = host.add_queue(size=128)
        assert not resources("srq", target.pid)
        assert queue.execute(nvme.blocks(Io.WRITE, 0, 8), data=data)[0] == Status.SUCCESS
        offsets = [Peer.DATA + 4096 * number for number in range(1, 5)]
        reads = [
            queue.send(nvme.blocks(Io.READ, 0, 8), queue.keyed(4096, offset, kind=KEYED_INVALIDATE))
            for offset in offsets
        ]
        for read, offset in zip(reads, offsets, strict=True):
            assert queue.wait(read)[0] == Status.SUCCESS
            assert queue.memory[offset : offset + 4096] == data
        connected = event_descriptors()
    wait_until(lambda: event_descriptors() == connected - 1, "the completion channel to be closed")
    # 14 stands for 1.28 ms, and the connection manager's 0 for 655 ms.
    assert re.findall(r"min_rnr_timer is (\d+)", target.log) == ["14", "14"]


def test_the_root_of_a_user_namespace_is_told_of_its_locked_memory_limit(make_target, rdma):
    target = make_target(prefix=["prlimit", f"--memlock={8 * MiB}", "unshare", "--map-root-user"])
    with pytest.raises(RpcError, match="limit is 8192 KiB; raise it with ulimit -l"):
        target.create_transport("RDMA")
