"""heddle-perf against our target."""

import os
import pty
import re
import signal
import subprocess

import pytest

from support import HEDDLE_PERF, Export, KiB, MiB, Process, free_port, run, wait_until
from support.backends import export_failing, export_slow, statistics
from support.perf import perf_command, perf_json
from support.target import core_list

SMALL = "-q 8 -o 4096"
NOBODY = "trtype:TCP traddr:127.0.0.1 trsvcid:1"


def two_cores():
    return "[{},{}]".format(*core_list(2))


def wait_for_reads(target, export):
    before = statistics(target, export)["num_read_ops"]
    wait_until(lambda: statistics(target, export)["num_read_ops"] > before + 100, "reads")


def test_the_table_has_spdks_layout_and_its_figures_agree(target):
    export = target.export("null")
    lines = run(*perf_command(f"{SMALL} -w randread -t 1 -LL", export)).stdout.splitlines()
    name = f"TCP (addr:127.0.0.1 subnqn:{export.nqn}) NSID 1"
    top = lines.index("=" * 56)
    header, row, _, total = lines[top + 2 : top + 6]
    assert lines[top + 1].strip() == "Latency(us)"
    assert header.split() == ["Device", "Information", ":", "IOPS", "MiB/s", "Average", "min", "max"]
    assert row.startswith(f"{name} from core ") and total.startswith("Total ")
    assert len(header) == len(row) == len(total)
    iops, mib, average, least, most = map(float, total.split()[2:])
    assert mib == pytest.approx(iops * 4096 / MiB, abs=0.01)
    assert 0 < least <= average <= most
    percentiles = [float(m[1]) for line in lines if (m := re.fullmatch(r" *[\d.]+% : +([\d.]+)us", line))]
    assert len(percentiles) == 15 and percentiles == sorted(percentiles)
    assert percentiles[-1] == pytest.approx(most, abs=0.01)
    assert "100.0000%" in lines[-2]


@pytest.mark.parametrize(
    ("pattern", "share"), [("read", 1), ("randwrite", 0), ("randrw -M 70", 0.7), ("rw -M 0", 0)]
)
def test_the_target_sees_exactly_the_ios_that_are_reported(target, pattern, share):
    export = target.export("null")
    result = perf_json(f"--io-depth 8 --io-size=8k --io-pattern {pattern} -d 4000", export)
    seen = statistics(target, export)
    assert result["total"]["ios"] == seen["num_read_ops"] + seen["num_write_ops"] == 4000
    assert seen["bytes_read"] + seen["bytes_written"] == 4000 * 8 * KiB
    assert seen["num_read_ops"] / 4000 == pytest.approx(share, abs=0.05 if 0 < share < 1 else 0)
    assert result["total"]["iops"] == pytest.approx(4000 / result["seconds"])


def test_the_warm_up_is_not_counted(target):
    export = target.export("null")
    result = perf_json(f"{SMALL} -w read -a 1 -t 1 -E --transport-stats", export)
    (job,) = result["jobs"]
    assert job["transport"]["ios"] == statistics(target, export)["num_read_ops"]
    assert 0 < job["ios"] < job["transport"]["ios"] - 100


def test_without_subnqn_every_namespace_is_loaded(target):
    first = target.export("null")
    target.add_namespace(first.nqn, target.create_bdev("null")[0])
    second = target.export("null", port=first.port)

    def loaded(transport):
        jobs = perf_json(f"{SMALL} -w read -d 50", transport)["jobs"]
        assert all(job["ios"] == 50 for job in jobs)
        return sorted(re.search(r"subnqn:(.*)\) NSID (\d+)", job["name"]).groups() for job in jobs)

    assert loaded(first.discovery_trid) == sorted([(first.nqn, "1"), (first.nqn, "2"), (second.nqn, "1")])
    assert loaded(f"{first.trid} ns:2") == [(first.nqn, "2")]


def test_cores_and_namespaces_are_paired_as_in_spdk(target):
    exports = [target.export("null") for _ in range(3)]
    flags = f"{SMALL} -w read -d 10 -c {two_cores()}"
    low, high = core_list(2)
    assert [job["core"] for job in perf_json(flags, exports[0])["jobs"]] == [low, high]
    assert [job["core"] for job in perf_json(flags, *exports)["jobs"]] == [low, low, high]
    assert len(perf_json(f"{flags} --use-every-core", *exports)["jobs"]) == 6


def test_the_queues_and_the_host_are_as_asked(target):
    export = target.export("null", allow_any_host=False)
    host = "nqn.2016-06.io.example:perf"
    target.rpc("nvmf_subsystem_add_host", nqn=export.nqn, host=host)
    transport = f"{export.discovery_trid} hostnqn:{host}"
    with Process(*perf_command(f"{SMALL} -w read -t 60 -P 3 -U 2", transport)):
        wait_for_reads(target, export)
        (controller,) = target.rpc("nvmf_subsystem_get_controllers", nqn=export.nqn)
    assert (controller["hostnqn"], controller["num_io_qpairs"]) == (host, 5)


@pytest.mark.parametrize(
    "flags",
    [
        "-q 32 -o 4096 -w randrw -M 50 -P 4 -H -I",
        "-q 2 -o 512 -w rw -M 30 -P 5",
        "-q 4 -o 260k -w randwrite -O 1000 -A 64",
        "-q 128 -o 4096 -w write --io-queue-size 4 -C 3",
    ],
)
def test_verify_passes_with_several_cores_and_queues(target, flags):
    export = target.export(size=4 * MiB)
    result = perf_json(f"{flags} -d 600 --verify -c {two_cores()}", export)
    assert result["total"]["ios"] == 1200
    assert result["verified_bytes"] > 100 * KiB


def test_verify_knows_one_namespace_behind_two_addresses(target):
    first = target.export(size=256 * KiB)
    second = target.listen(first.nqn)
    result = perf_json(f"{SMALL} -w randrw -M 50 -d 2000 --verify", first, second)
    assert len(result["jobs"]) == 2 and result["verified_bytes"] > 0


def test_multipath_joins_the_addresses_and_outlives_one(target):
    first = target.export()
    second = target.listen(first.nqn)
    flags = f"{SMALL} -w randrw -M 50 -t 60 --verify --multipath round_robin"
    with Process(*perf_command(flags, first, second)) as perf:
        wait_for_reads(target, first)
        target.rpc("nvmf_subsystem_remove_listener", nqn=first.nqn, listen_address=first.listen_address)
        wait_until(lambda: "reconnecting" in perf.output, "the path to fail")
        wait_for_reads(target, first)
        perf.send_signal(signal.SIGINT)
        perf.wait()
        assert perf.output.count(" from core ") == 1


def flip_a_bit(disk):
    os.pwrite(disk, bytes([os.pread(disk, 1, 9000)[0] ^ 1]), 9000)


def misdirect(disk):
    os.pwrite(disk, os.pread(disk, 512, 0), 8704)


@pytest.mark.parametrize(("damage", "kind"), [(flip_a_bit, "corrupt"), (misdirect, "misdirected")])
def test_a_later_read_finds_damage_in_the_backing_file(target, damage, kind):
    export = target.export("aio", size=MiB)
    perf_json(f"{SMALL} -w write -d 100% --verify", export)
    read = "-q 4 -o 64k -w read -d 100% --verify"
    assert perf_json(read, export)["verified_bytes"] == MiB
    with export.path.open("r+b") as disk:
        damage(disk.fileno())
        os.fsync(disk)
    assert f"the sector at offset 8704: {kind}" in perf_json(read, export, status=1)["error"]


def test_verify_finds_a_disk_that_goes_back_in_time(target):
    export = target.export("aio", size=256 * KiB)

    def kill_after_many_writes():
        wait_until(lambda: statistics(target, export)["num_write_ops"] > 3000, "writes")
        target.kill()

    command = perf_command(f"{SMALL} -w randrw -M 50 -t 100 -P 2 --verify -c {two_cores()}", export)
    with Process(*command) as perf:
        kill_after_many_writes()
        old = export.path.read_bytes()
        target.restart()
        kill_after_many_writes()
        assert perf.running, perf.output
        export.path.write_bytes(old)
        target.restart()
        perf.wait(1)
        assert re.search(r"verify failed: the sector at offset \d+: (stale|lost)", perf.output)


def test_verify_does_not_pass_on_a_disk_that_stores_nothing(target):
    export = target.export("null")
    assert ": lost:" in perf_json(f"{SMALL} -w write -d 10 --verify", export, status=1)["error"]
    assert (
        "nothing could be verified" in perf_json(f"{SMALL} -w read -d 10 --verify", export, status=1)["error"]
    )


def test_a_terminal_gets_progress_and_ctrl_c_prints_the_results(target):
    export = target.export("null")
    ours, theirs = pty.openpty()
    command = perf_command(f"{SMALL} -w read -t 100", export)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, text=True) as perf:
        os.close(theirs)
        shown = b""
        while not re.search(rb"[1-9]\d* IOPS .* running", shown):
            shown += os.read(ours, 1000)
        perf.send_signal(signal.SIGINT)
        output = perf.communicate()[0]
    os.close(ours)
    assert perf.returncode == 0
    assert float(re.search(r"^Total +: +(\S+)", output, re.MULTILINE)[1]) > 0


def test_an_io_error_ends_the_run_unless_it_is_to_go_on(target):
    export = export_failing(target)
    protected = {"error_type": "nvme_failure", "nvme_sct": 0, "nvme_sc": 0x20, "num": 100000}
    target.rpc("bdev_error_inject_error", name=export.bdev, io_type="write", **protected)
    stopped = perf_json(f"{SMALL} -w write -t 100", export, status=1)
    assert re.search(r"NSID 1: write of 4096 bytes at offset \d+: .*Protected", stopped["error"])
    done = run(*perf_command(f"{SMALL} -w write -d 100 -Q 50", export), status=1)
    assert done.stderr.count("Protected") == 2 and "100 I/Os failed" in done.stderr


def test_a_target_that_dies_for_good_is_a_failure(target):
    export = export_slow(target, read=100)
    with Process(*perf_command(f"{SMALL} -w read -t 1", export)) as perf:
        wait_until(lambda: "Launching" in perf.output, "the load")
        target.kill()
        perf.wait(1, timeout=50)
        assert "has not come back" in perf.output and str(export.port) in perf.output


def test_the_latency_includes_the_disks(target):
    result = perf_json("-q 1 -o 4096 -w read -d 20", export_slow(target, read=0.002))
    latency = result["total"]["latency_us"]
    assert latency["min"] >= 2000
    assert latency["average"] * 20 <= result["seconds"] * 1e6 + 1


def test_what_cannot_be_loaded_is_named(target):
    export = target.export("null", size=MiB, block_size=4096)
    closed = Export(export.nqn, "127.0.0.1", free_port())
    for flags, transport, message in [
        ("-q 1 -o 512", export, "not a multiple of its block size, 4096"),
        ("-q 1 -o 2m", export, "more than its 1048576 bytes"),
        ("-q 300 -o 4k --verify", export, "has room for 256 I/Os"),
        (SMALL, f"{export.trid} ns:9", "has no namespace 9"),
        (SMALL, f"{export.trid}x", f"{export.nqn}x"),
        (SMALL, closed, "Connection refused"),
    ]:
        assert message in run(*perf_command(f"{flags} -w write -t 1", transport), status=1).stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o 512 -w read -t 1", "-q (--io-depth): missing"),
        ("-q 1 -o 512 -w rw -t 1", "-M (--rwmixread): missing"),
        ("-q 0", "-q (--io-depth): '0' is not a number from 1 to 65535"),
        ("-o 4x", "-o (--io-size): '4x' is not a number"),
        ("-w erase", "'erase' is not one of read"),
        ("-c [1000]", "-c (--core-mask)"),
        ("-F 1.2", "-F (--zipf): not supported"),
        ("-S vpp", "'vpp' is not supported"),
        ("--enable-ktls", "--enable-ktls: not supported"),
        ("--frob", "unknown flag --frob"),
        ("--json=1", "--json: takes no value"),
        ("/dev/null", "unexpected argument '/dev/null'"),
        ("-q 1 -o 512 -w read -t 1 -r traddr:127.0.0.1", "-r (--transport): trtype is missing"),
    ],
)
def test_a_bad_flag_is_named(flags, message):
    assert message in run(*perf_command(flags, NOBODY), status=1).stderr


def test_tuning_flags_are_accepted_and_listed(target):
    done = run(*perf_command(f"{SMALL} -w read -d 8 -s 512 --no-huge -S posix", target.export("null")))
    assert done.stderr.count("has no effect") == 3
    assert re.search(r"--no-huge +accepted; has no effect", run(HEDDLE_PERF, "--help").stdout)
