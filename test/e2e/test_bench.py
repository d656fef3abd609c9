"""scripts/bench on one machine and through SSH. Its figures must agree with each other; none is judged."""

import os
import re
import signal
import statistics
from pathlib import Path

import pytest

from support import BUILD, HEDDLE_PERF, NVMF_TGT, ROOT, Process, free_port, run, wait_until
from support.bench import Bench, block_size, check_sample, seen, toml
from support.guest.outside import why_no_guest
from support.hung import needs_mounts
from support.sshd import sshd

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="each side needs a core")

TINY = "--seconds 0.05 --pairs 1 --runs 1 --quick"


@pytest.fixture
def bench(tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("b"))


@pytest.fixture
def peer(tmp_path):
    """Heddle's own programs under SPDK's names, behind scripts that show no sign of ISA-L."""
    for name, program in (("nvmf_tgt", NVMF_TGT), ("spdk_nvme_perf", HEDDLE_PERF)):
        (tmp_path / name).write_text(f'#!/bin/sh\necho "$@" >>"$0.calls"\nexec {program} "$@"\n')
        (tmp_path / name).chmod(0o755)
    return tmp_path


def pictures(bench):
    """Those that the report shows. They must be all that were drawn."""
    shown = set(re.findall(r"!\[.*\]\((.*)\)", (bench.output / "report.md").read_text()))
    assert shown == {path.name for path in bench.output.glob("*.png")}
    for name in shown:
        assert (bench.output / name).read_bytes().startswith(b"\x89PNG")
    return shown


def processes_in(folder):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            words = path.read_text(errors="replace")
        except OSError:
            continue
        found += [words] if f"{folder}/" in words else []
    return found


def test_the_ratios_follow_from_the_pairs_and_a_peer_without_isal_gets_no_digest_ratio(bench, peer):
    results = bench.run(f"--spdk {peer} --rows digests,depth1,128k-write --seconds 0.02 --pairs 1")
    digests, single, large = results["table"]
    assert (digests["spdk"], digests["ratios"]) == (None, [])
    assert any("digests" in line and "ISA-L" in line for line in results["left_out"])
    assert [ratio["figure"] for ratio in single["ratios"]] == ["average latency", "p99 latency"]
    for row, key in ((single, "average_us"), (large, "iops")):
        pairs = [pair for pair in row["pairs"] if pair["kept"]] or row["pairs"]
        ratios = [pair["heddle"][key] / pair["spdk"][key] for pair in pairs]
        ratio = row["ratios"][0]
        assert ratio["spread"] == {
            "median": statistics.median(ratios),
            "least": min(ratios),
            "most": max(ratios),
        }
        met = statistics.median(ratios) >= 1 if key == "iops" else statistics.median(ratios) <= 1
        assert ratio["met"] == (met if pairs[0]["kept"] else None)
        assert f"{ratio['spread']['median']:.2f} (" in (bench.output / "report.md").read_text()
    for row in results["table"]:
        check_sample(row["heddle"], block_size(row["name"]))
        assert row["verified_bytes"] > 0
    assert large["spdk_settings"]["in_capsule_data_size"] == 131072
    assert large["spdk_settings"]["enable_zerocopy_send_server"] is False
    assert " -C " in (peer / "spdk_nvme_perf.calls").read_text()
    assert pictures(bench) == {"ratios.png", "depth1.png"}


def test_the_mixed_rows_join_one_end_of_each_stack(bench, peer):
    calls = {}
    for row in ("our-target", "our-initiator"):
        (result,) = bench.run(f"--spdk {peer} --rows {row} --seconds 0.02 --pairs 1 --no-plots")["table"]
        assert result["ratios"] and result["verified_bytes"] > 0
        log = peer / "spdk_nvme_perf.calls"
        calls[row] = set(re.findall(r"subnqn:(\S+)", log.read_text()))
        log.unlink()
    # The peer's initiator loads both targets, or only its own.
    assert {row: len(subsystems) for row, subsystems in calls.items()} == {
        "our-target": 2,
        "our-initiator": 1,
    }


def test_one_client_loads_both_targets_and_the_floor_of_tls_adds_the_cipher_to_clear_text(bench, peer):
    flags = f"--spdk {peer} --rows 128k-tls-read --seconds 0.02 --pairs 1 --no-plots"
    (row,) = bench.run(flags)["table"]
    assert not (peer / "spdk_nvme_perf.calls").exists()
    assert row["ratios"] and row["verified_bytes"] > 0
    assert row["spdk_settings"]["send_buf_size"] == 2 << 20
    for pair in row["pairs"]:
        seconds = 1 / pair["clear_iops"] + 131072 / pair["cipher_bytes_per_second"]
        assert pair["floor_iops"] in (None, pytest.approx(1 / seconds))
    assert row["floor_met"] == (row["of_floor"] and row["of_floor"]["median"] >= 0.9)


def test_a_test_case_says_what_does_not_fit_the_machine(bench):
    first, second = sorted(os.sched_getaffinity(0))[:2]
    config = toml({"cores": str(first)}, [{"cores": str(second)}])
    results = bench.run(f"target-scaling --workloads 4k-randrw {TINY}", config)
    assert seen(results, "target-scaling", "stack", "cores", "depth") == {
        ("Heddle", 1, 1),
        ("Heddle", 1, 256),
    }
    report = (bench.output / "report.md").read_text()
    for reason in ("cores from 2 to 40", "null devices stand in", "MTU 1500 and 9000", "--quick"):
        assert reason in report
    assert pictures(bench) == {"iops-latency.png", "target-scaling.png"}


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["SIGINT", "SIGKILL"])
def test_nothing_stays_behind_when_it_is_ended(bench, ending):
    command = bench.command("--rows read --pairs 1000 --seconds 0.02 --no-plots")
    with Process(*command, env=bench.environment) as process:
        wait_until(lambda: "IOPS" in process.output or not process.running, "the first pair")
        assert processes_in(bench.temporary), process.output
        process.send_signal(ending)
        process.wait(1 if ending == signal.SIGINT else -ending)
    wait_until(lambda: not list(bench.temporary.iterdir()), "its files to go")
    assert not processes_in(bench.temporary)
    if ending == signal.SIGINT:
        assert bench.results()["error"] == "interrupted"


def test_a_failed_program_ends_the_run_with_its_words_and_keeps_the_earlier_rows(bench, peer):
    (peer / "spdk_nvme_perf").write_text("#!/bin/sh\necho no luck today >&2\nexit 3\n")
    errors = bench.fail(f"--spdk {peer} --rows digests,depth1 {TINY} --no-plots")
    assert "ended with status 3:\nno luck today" in errors
    assert [row["name"] for row in bench.results()["table"]] == ["digests"]
    assert "did not finish" in (bench.output / "report.md").read_text()


BAD_CONFIGURATIONS = [
    ("[target", "lab.toml: Expected ']'"),
    ("[initiator]", "initiator: it must be a list"),
    (toml({"sdds": ["0000:17:00.0"]}), "target: 'sdds' is not one of the keys"),
    (toml({"ssds": ["/dev/nvme0n1"]}), "ssds: '/dev/nvme0n1' is not a PCI address"),
    (toml({}, [{"lent_ssd": "nvme1"}]), "lent_ssd: 'nvme1' is not a PCI address"),
    (toml({"ssds": ["0000:17:00.0"]}, [{"lent_ssd": "0000:17:00.0"}]), "is one of the target's ssds"),
    (toml({"ssds": ["0000:17:00.0"] * 2}), "'0000:17:00.0' is there twice"),
    (toml({"cores": "4-2"}), "cores: 4-2 runs backwards"),
    (toml({"cores": "9999"}), "has no core 9999"),
    (toml({"cores": "0-1"}, [{"cores": "1"}]), "core 1 is the target's too"),
    (toml({"ssh": "-oProxyCommand=true"}), "is not a destination"),
    (toml({"ssh": "127.0.0.1"}), "addresses must say where"),
    (toml({"addresses": ["localhost"]}), "addresses: 'localhost'"),
    (toml({"addresses": ["127.0.0.1"]}, [{"addresses": ["::1"]}]), "::1 is not one of the target's"),
    (toml({"nics": ["../lo"]}), "is not the name of an interface"),
    (toml({"heddle": "/nowhere"}), "has no /nowhere/build/app/nvmf_tgt/nvmf_tgt"),
    (toml(transports=["rdma"]), "does not run on loopback"),
    (toml(mtus=[9000]), "must name their nics"),
]


@pytest.mark.parametrize(
    ("config", "message"), BAD_CONFIGURATIONS, ids=[case[1] for case in BAD_CONFIGURATIONS]
)
def test_a_bad_configuration_is_refused_with_its_fault(bench, config, message):
    assert message in bench.fail("--no-plots", config)
    assert not (bench.output / "results.json").exists()


@pytest.mark.parametrize("flags", ["--rows raed", "tabel", "--pairs 0", "--seconds nan"])
def test_a_bad_flag_is_refused_by_its_value(bench, flags):
    assert f"'{flags.split()[-1]}' is no" in bench.fail(flags, status=2)


def test_the_core_serves_reads_over_the_in_process_transport():
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    assert float(run(BUILD / "test/bench/core", f"[{cores}]", 10000).stdout) > 0


def test_no_kind_of_command_sends_a_message_among_many_reactors():
    lines = run(BUILD / "test/bench/sharing", 8).stdout.splitlines()
    assert [line.split()[1:3] for line in lines if line.startswith("end ")] == [["0", "128"]] * 6


@pytest.mark.full
@pytest.mark.valgrind
def test_reactors_share_no_cache_line_for_reads():
    output = run(ROOT / "test/bench/sharing.py", 2, timeout=280).stdout
    rows = [line.split(maxsplit=3) for line in output.splitlines()[1:]]
    shared = {kind: int(lines) for _, _, lines, kind in rows}
    assert shared["Read"] == 0 < shared["Compare and Write"], output


@needs_mounts
def test_isolation_has_every_figure_beside_a_hung_disk_and_a_greedy_host(bench):
    results = bench.run(f"isolation {TINY} --no-plots")["isolation"]
    assert [(each["case"], each["size"]) for each in results] == [
        (case, size) for case in ("hung-disk", "greedy-writes") for size in (4096, 131072)
    ]
    for each in results:
        ratios = [b / a for a, b in zip(each["alone_median_us"], each["median_us"], strict=True)]
        assert each["median_ratio"] == max(ratios)
        assert max(each["median_us"]) <= each["p99_us"] <= each["longest_us"]
        assert each["connect_us"] and each["rpc_us"]
        assert (each["greedy_keeps"] is not None) == each["case"].startswith("greedy")
    assert "| hung-disk " in (bench.output / "report.md").read_text()


@pytest.mark.full
@pytest.mark.valgrind
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("mode", "limits"),
    [("core", {"core": 400}), ("rdma", {"nvmf_tgt": 600, "libheddle": 600})],
    ids=["core", "rdma"],
)
def test_a_read_stays_within_its_instructions(mode, limits):
    """The limits are for the default build with Debian 12's GCC."""
    if mode == "rdma" and (reason := why_no_guest()):
        pytest.skip(reason)
    output = run(ROOT / "test/bench/instructions.py", mode, timeout=1200).stdout
    counts = dict(re.findall(r"^  (\w+)\S*: (\d+) instructions per read", output, re.MULTILINE))
    assert all(100 < int(counts[program]) <= limit for program, limit in limits.items()), output


@pytest.mark.full
@pytest.mark.valgrind
def test_a_loop_pass_costs_no_more_with_idle_connections_and_subsystems():
    output = run(ROOT / "test/bench/crowd_cost.py", "loop", "--count", 300, timeout=300).stdout
    few, many = (float(line.split()[3]) for line in output.splitlines()[1:])
    assert 0 < many <= 1.05 * few, output


@pytest.mark.parametrize("shape", ["4096 70 128 1 0", "131072 50 64 3 8", "512 0 1 128 0"])
def test_the_floor_neither_stalls_nor_fails(shape):
    """It prints a rate only if I/O still completes after its warm-up."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    assert float(run(BUILD / "test/bench/floor", *cores, 20, *shape.split()).stdout) > 0


@pytest.mark.full
def test_every_part_runs_on_one_machine(bench):
    results = bench.run(f"{TINY} --workloads 4k-randread,128k-write")
    assert len(results["table"]) == 31  # Two rows need the peer.
    assert all(row["verified_bytes"] for row in results["table"])
    assert seen(results, "load", "percent") == {(1,), (75,), (100,)}
    assert list(results["tracing"]) == ["nvmf_tcp", "all"]
    assert list(results["reactors"]) == [
        f"two {kind}{runs}" for kind in ("reactors", "processes") for runs in ("", ", fastest tenth")
    ]
    assert ("Heddle target, Heddle host",) in seen(results, "latency", "stack")
    assert ("4k-randread", 1) in seen(results, "initiator-scaling", "workload", "threads")
    assert ("local", "write") in seen(results, "placement-sweep", "network", "workload")
    assert pictures(bench) >= {"load.png", "latency.png", "iops-latency.png", "placement-sweep.png"}


@pytest.mark.full
def test_a_target_and_two_initiators_are_driven_through_ssh(bench, tmp_path):
    """They are all this machine. The checkout has a name that a shell would split."""
    checkout = tmp_path / "it's $here; really"
    checkout.mkdir()
    (checkout / "build").symlink_to(BUILD)
    (checkout / "scripts").symlink_to(ROOT / "scripts")
    first, second = map(str, sorted(os.sched_getaffinity(0))[:2])
    addresses = ["127.0.0.1", "127.0.0.2"]
    with sshd(tmp_path) as options:
        target = {"ssh": [*options, "store"], "heddle": checkout, "cores": first, "addresses": addresses}
        initiators = [
            {"ssh": [*options, name], "cores": second, "addresses": [address]}
            for name, address in zip(("left", "right"), addresses, strict=True)
        ]
        parts = "target-scaling initiator-scaling latency --workloads 4k-randread"
        results = bench.run(f"{parts} {TINY} --no-plots", toml(target, initiators))
    assert list(results["machines"]) == ["store", "left", "right"]
    assert {point["part"] for point in results["points"]} == set(parts.split()[:3])
    assert all(point["median"]["target_cores"] for point in results["points"] if "Heddle t" in point["stack"])


def test_a_host_that_cannot_be_reached_is_named(bench):
    target = {"ssh": ["-F", "none", "-p", str(free_port()), "127.0.0.1"], "addresses": ["127.0.0.1"]}
    assert "127.0.0.1: no connection" in bench.fail("--no-plots", toml(target))
