"""The model check on mirrors whose members fail, hang, vanish and return, and on a disk that moves."""

import pytest

from support.model import Settings
from support.model.arrays import ArrayCheck


@pytest.mark.parametrize("rounds", [1, pytest.param(20, marks=[pytest.mark.full, pytest.mark.timeout(3600)])])
def test_nothing_acknowledged_is_lost_and_no_two_reads_differ(tmp_path, rounds):
    with ArrayCheck(tmp_path, rounds, Settings(steady_target=False)) as check:
        check.array_rounds(rounds)
        check.switch_rounds(rounds - 1)
    print(check.summary())
    wanted = ["moved", "replaced", "rewritten_reads", "kill_in_move", "kill_in_rebuild", "kill_in_resync"]
    wanted += ["switch_kept", "switch_lost"]
    assert rounds == 1 or all(check.counts[name] for name in wanted)
