"""The model check of the whole system, and the proof that it can fail. scripts/soak has the long forms."""

import json
import shlex

import pytest

from support import BUILD, NVMF_TGT, ROOT, KiB, MiB, run
from support.model import Check, Settings, faults, trend
from support.model.volumes import VolumeCheck

# For each bug: the file, the replacements that plant it, and what the check must say.
BUGS = {
    "some writes are acknowledged but not done": (
        "lib/nvmf/command/rw.c",
        {
            "io_prepare(request, BDEV_IO_WRITE,": "io_prepare(request, request->first_block % 101 ? "
            "BDEV_IO_WRITE : BDEV_IO_READ,"
        },
        "wrong data",
    ),
    "writes of a dead connection are not fenced": (
        "lib/nvmf/fence.c",
        {"request->is_fenced_write = true;": "continue;"},
        "wrong data",
    ),
    "a controller that its host has given up goes on": (
        "lib/nvmf/command/fence.c",
        {"old && old != own": "false && old != own"},
        "wrong data",
    ),
    "one buffer is not given back": (
        "lib/nvmf/transport/tcp/io.c",
        {
            "request_release(&slot->request);": "static _Atomic int calls; "
            "if (slot->request.allocation.buffers && ++calls == 100) "
            "slot->request.allocation.buffers = NULL; "
            "request_release(&slot->request);"
        },
        "not everything has returned",
    ),
    "some reads complete twice": (
        "lib/nvmf/transport/tcp/io.c",
        {
            "!queue->has_flow_control && request->result == 0": "request->length != 1536",
            "(completes ? NVME_TCP_FLAG_SUCCESS : 0)": "NVME_TCP_FLAG_SUCCESS",
            "& NVME_TCP_FLAG_SUCCESS) ||": "& NVME_TCP_FLAG_SUCCESS && output->data_length != 1536) ||",
        },
        "the protocol was broken",
    ),
}


def test_no_data_is_lost_and_nothing_hangs_or_leaks_under_every_fault(tmp_path):
    with Check(tmp_path, 1, Settings(steady_target=False)) as check:
        check.soak(0)
    print(check.summary())


def test_no_acknowledged_write_is_lost_when_the_target_is_killed(tmp_path):
    with Check(tmp_path, 1, Settings(steady_target=False)) as check:
        check.kill_rounds(5)


@pytest.mark.full
def test_no_acknowledged_write_is_lost_in_kills_during_and_after_upgrades(tmp_path):
    with Check(tmp_path, 1, Settings(steady_target=False, upgrades=True)) as check:
        check.kill_rounds(30)
    assert check.counts["upgrades"] and check.dealt["kill_in_upgrade"]
    print(check.summary())


@pytest.mark.full
def test_a_volume_loses_and_leaks_nothing_while_its_snapshots_come_and_go(tmp_path):
    with VolumeCheck(tmp_path, 1, Settings(steady_target=False, upgrades=True)) as check:
        check.soak(0)
        check.kill_rounds(20)
    assert check.counts["bdev_lvol_snapshot"] and check.counts["bdev_lvol_delete"]
    assert check.dealt["kill_in_change"]
    print(check.summary())


def test_no_write_lands_that_a_relay_delivers_after_closing_the_host_side(tmp_path):
    with Check(tmp_path, 1, Settings(steady_target=False)) as check:
        check.sever_rounds(8)


def test_no_host_gets_another_disks_data_when_paths_are_swapped(tmp_path):
    with Check(tmp_path, 1, Settings(steady_target=False)) as check:
        check.kill_rounds(2, fault=faults.swap_paths)


def test_memory_is_flat_despite_a_warm_up_peaks_and_a_step_but_not_with_a_leak():
    assert trend.is_flat([min(audit, 20) * MiB for audit in range(100)])
    assert trend.is_flat([audit % 7 * audit * MiB for audit in range(100)])
    assert trend.is_flat([(audit > 60) * 2 * MiB for audit in range(100)])
    assert not trend.is_flat([audit * 16 * KiB for audit in range(100)])
    assert not trend.is_flat([(audit > 60) * 8 * MiB for audit in range(100)])


def planted_source(bug):
    name, replacements, _ = BUGS[bug]
    text = (ROOT / name).read_text()
    for old, new in replacements.items():
        assert text.count(old) == 1, f"{name} no longer has {old!r} once: plant this bug anew"
        text = text.replace(old, new)
    return text


@pytest.mark.parametrize("bug", BUGS)
def test_each_bug_can_still_be_planted(bug):
    assert planted_source(bug) != (ROOT / BUGS[bug][0]).read_text()


def build_with(bug, directory):
    """An nvmf_tgt in `directory`. The changed file comes first in the link, so its original stays out."""
    source, compiled, program = (directory / name for name in ("planted.c", "planted.o", "nvmf_tgt"))
    source.write_text(planted_source(bug))
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    words = shlex.split(next(item["command"] for item in commands if item["file"].endswith(BUGS[bug][0])))
    run(*words[: words.index("-MD")], "-w", "-o", compiled, "-c", source, cwd=BUILD)
    words = shlex.split(run("ninja", "-C", BUILD, "-t", "commands", "-s", NVMF_TGT.relative_to(BUILD)).stdout)
    output = words.index("-o") + 1
    run(*words[:output], program, compiled, *words[output + 1 :], cwd=BUILD)
    return program


@pytest.mark.full
@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(tmp_path, bug):
    # A restart would cover up a leak.
    settings = Settings(steady_target="buffer" in bug, program=build_with(bug, tmp_path))
    with (
        pytest.raises(AssertionError, match=f"seed 1 failed: .*{BUGS[bug][2]}") as caught,
        Check(tmp_path, 1, settings, deadline=30) as check,
    ):
        check.sever_rounds(100) if "given up" in bug else check.soak(120)
    print(f"{bug}: {caught.value.__cause__}")
