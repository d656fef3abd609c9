"""The model check over Soft-RoCE. There is no relay: connections end through resets, RPCs and kills."""

import pytest

from support.model import Check, Settings


@pytest.mark.timeout(600)
def test_no_data_is_lost_and_nothing_hangs_or_leaks_under_faults(tmp_path, rdma):
    settings = Settings("RDMA", rdma.address, steady_target=False, threads=1, keep_alive=2, pause=0.2)
    with Check(tmp_path, 1, settings) as check:
        check.soak(0)
    print(check.summary())
