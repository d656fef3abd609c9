"""RDMA on a machine that has no such device."""

from errno import ENODEV
from pathlib import Path

import pytest

from support import RpcError
from support.initiator import fails


@pytest.mark.skipif(any(Path("/sys/class/infiniband").glob("*")), reason="this machine has an RDMA device")
def test_both_ends_say_that_there_is_no_device_and_tcp_goes_on(target, initiator):
    with pytest.raises(RpcError, match=r"no RDMA device.*rdma link add"):
        target.create_transport("RDMA")
    export = target.export()
    with fails(ENODEV, "no RDMA device"):
        initiator.connect(export.trid.replace("TCP", "RDMA"))
    assert initiator.connect(export).queue().read(0, 512) == bytes(512)
