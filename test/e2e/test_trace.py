"""Tracing: where the time went, read from a live target and from a dead one."""

import collections
import json
import os
import random
import re

from support import MiB, run, wait_until
from support.backends import export_failing, export_slow, fail_next
from support.observe import read_trace, stages, trace_file
from support.paths import HEDDLECTL, NVMF_TGT
from support.perf import perf_json
from support.raw.nvme import Status
from support.units import KiB


def test_a_slow_device_shows_in_the_backend_stage(make_target):
    target = make_target("-e", "nvmf_tcp,bdev")
    perf_json("-q 1 -o 4096 -w randread -d 200", export_slow(target, read=0.002))
    summary = target.ctl("trace", "--summary").stdout
    tcp = stages(summary, "nvmf_tcp")
    assert (tcp["backend"].commands, tcp["sending"].commands, tcp["fetching"].commands) == (200, 200, 0)
    assert tcp["backend"].p50 >= 1900
    assert (
        max(("buffer wait", "fetching", "backend", "sending"), key=lambda name: tcp[name].share) == "backend"
    )
    assert stages(summary, "bdev")["total"].commands == 400  # The delay device and its base.
    names = [bdev["name"] for bdev in target.rpc("bdev_get_bdevs")]
    assert re.search(r"device +\w+ bdev (\S+) block", summary)[1] in names
    assert re.search(
        r"^ +[\d.]+ +\d+ +\S.* read cntlid \d+ qid 1 cid \d+ nsid 1 block \d+ bytes 4096$", summary, re.M
    )


def test_a_starved_pool_shows_in_the_buffer_wait(make_target):
    target = make_target("-e", "nvmf_tcp", "--wait-for-rpc")
    target.rpc("iobuf_set_options", large_pool_count=2)
    target.rpc("framework_start_init")
    export = export_slow(target, read=0.002)
    perf_json("-q 32 -o 131072 -w randread -d 200", export)
    tcp = stages(target.ctl("trace", "--summary").stdout, "nvmf_tcp")
    assert tcp["buffer wait"].share > 5 * tcp["backend"].share
    (namespace,) = target.rpc("heddle_get_counters")["namespaces"]
    assert namespace["buffer_waits"] == tcp["buffer wait"].commands > 150


def test_data_that_a_host_is_slow_to_send_shows_in_fetching(make_target, connect):
    target = make_target("-e", "0x20")
    io = connect(target.export()).io
    io.write(0, bytes(64 * KiB))
    io.wait_r2t(io.submit_write(0, bytes(64 * KiB), hold=True))
    summary = target.ctl("trace", "--summary").stdout
    assert "nvmf_tcp: 1 commands, and 1 more still under way" in summary
    assert stages(summary, "nvmf_tcp")["fetching"].commands == 1


def test_groups_are_switched_while_it_runs(target, connect):
    io = connect(target.export()).io
    assert "trace_enable_tpoint_group" in target.ctl("trace", status=1).stderr
    assert not trace_file(target.pid).exists()
    target.ctl("trace_enable_tpoint_group", "all")
    target.ctl("trace_disable_tpoint_group", "nvmf_tcp")
    info = target.rpc("trace_get_info")
    assert (info["tpoint_group_mask"], info["bdev"]["enabled"], info["nvmf_tcp"]["enabled"]) == (
        "0x818",
        True,
        False,
    )
    assert info["tpoint_shm_path"] == str(trace_file(target.pid))
    assert trace_file(target.pid).stat().st_mode & 0o777 == 0o600
    io.read(7)
    target.ctl("trace_disable_tpoint_group", "all")
    io.read(8)
    submitted, done = target.ctl("trace").stdout.splitlines()[1:]
    assert submitted.split()[2:3] + submitted.split()[4:] == [
        "bdev",
        "submitted",
        "read",
        "bdev",
        target.rpc("bdev_get_bdevs")[0]["name"],
        "block",
        "7",
        "bytes",
        "512",
    ]
    assert done.split()[4] == "done"
    assert "no trace group 'nvmf'" in target.ctl("trace_enable_tpoint_group", "nvmf", status=1).stderr
    path = trace_file(target.pid)
    target.stop()
    assert not path.exists()


def test_two_commands_on_either_side_of_a_pause_are_not_taken_for_one(make_target, connect):
    target = make_target("-e", "nvmf_tcp")
    io = connect(target.export()).io
    for switch in ("trace_disable_tpoint_group", "trace_enable_tpoint_group"):
        write = io.submit_write(0, bytes(64 * KiB), hold=True)
        io.wait_r2t(write)
        target.rpc(switch, name="nvmf_tcp")
        io.release(write)
        io.wait(write)
    io.read(0)
    wait_until(lambda: " done " in target.ctl("trace").stdout.splitlines()[-1], "the last event")
    assert "nvmf_tcp: 1 commands, and 1 more" in target.ctl("trace", "--summary").stdout


def test_spdks_masks_of_tracepoints_turn_their_group_on(make_target):
    assert make_target("-e", "nvmf_tcp:0x3,bdev:f").rpc("trace_get_info")["tpoint_group_mask"] == "0x28"


def test_the_trace_outlives_a_crash_and_keeps_the_newest_events(make_target, connect, cleanup):
    target = make_target("-e", "nvmf_tcp", "--num-trace-entries", "100")
    pid = target.pid
    cleanup.callback(trace_file(pid).unlink)
    export = export_failing(target)
    io = connect(export).io
    for lba in range(100):
        io.read(lba)
    fail_next(target, export, "read")
    assert io.wait(io.submit_read(100, 1), status=None).status != Status.SUCCESS
    wait_until(lambda: " done " in target.ctl("trace").stdout.splitlines()[-1], "the last event")
    target.kill()
    lines = read_trace("--pid", pid).splitlines()[1:]
    times = [float(line.split()[0]) for line in lines]
    assert len(lines) == 127 and times == sorted(times)
    assert re.findall(r"block (\d+)", "\n".join(lines))[-2:] == ["99", "100"]
    assert not lines[-1].endswith(" us")  # It names the error.


def test_a_timeline_has_every_command_with_its_stages_inside_it(make_target, tmp_path):
    target = make_target("-e", "all", cores=2)
    perf_json("-q 8 -o 65536 -w randrw -M 50 -d 100 -P 2", target.export(size=64 * MiB))
    target.ctl("trace", "--perfetto", tmp_path / "timeline.json")
    marks = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    slices, closed = collections.defaultdict(list), collections.Counter()
    for mark in marks:
        if mark["ph"] == "b":
            slices[mark["id"]].append(mark)
        elif mark["ph"] == "e":
            begin = slices[mark["id"]].pop()
            assert begin["name"] == mark["name"] and begin["ts"] <= mark["ts"]
            closed[mark["name"]] += 1
    assert (
        closed["nvmf_tcp read"] + closed["nvmf_tcp write"]
        == closed["bdev read"] + closed["bdev write"]
        == 100
    )
    assert closed["fetching"] >= closed["nvmf_tcp write"] > 0
    assert {f"core {core}" for core in target.cores} <= {m["args"]["name"] for m in marks if m["ph"] == "M"}


def test_a_damaged_trace_gets_an_error_or_an_answer(make_target, tmp_path):
    target = make_target("-e", "all", "--num-trace-entries", "64")
    perf_json("-q 4 -o 4096 -w randread -d 50", target.export())
    whole, copy, seeded = trace_file(target.pid).read_bytes(), tmp_path / "copy", random.Random(1)
    for content in (b"", whole[:-1], os.urandom(len(whole))):
        copy.write_bytes(content)
        assert "not a whole trace" in run(HEDDLECTL, "trace", "-f", copy, status=1).stderr
    for _ in range(20):
        damaged = bytearray(whole)
        for _ in range(200):
            damaged[seeded.randrange(64, len(whole))] = seeded.randrange(256)
        copy.write_bytes(damaged)
        assert read_trace("-f", copy).startswith("     TIME")
        assert read_trace("-f", copy, "--summary", "--perfetto", tmp_path / "timeline.json")


def test_an_unknown_group_stops_the_start():
    assert "no trace group 'iscsi'" in run(NVMF_TGT, "-e", "bdev,iscsi", status=2).stderr
