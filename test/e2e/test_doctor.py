"""heddlectl doctor, on this machine and on a made-up /proc and /sys with one fault at a time."""

import os

import pytest

from support.observe import findings

CHECKS = {
    "target",
    "stuck I/O",
    "hugepages",
    "locked memory",
    "open files",
    "IOMMU",
    "VFIO",
    "RDMA",
    "socket limits",
    "congestion",
}
CHECKS |= {"CPU governor", "shared cores", "NUMA"}
LIMITS = "Max open files  {files}  {files}  files\nMax locked memory  {locked}  {locked}  bytes\n"
CPU = "sys/devices/system/cpu/cpu{first}"

HEALTHY = {
    "proc/meminfo": "MemTotal: 1 kB\nHugePages_Total:     512\nHugePages_Free:      500\n",
    "proc/{pid}/limits": LIMITS.format(files=65536, locked="unlimited"),
    "proc/{pid}/status": "CapEff:\t0000000000000000\nHugetlbPages:\t    4096 kB\n",
    "proc/sys/net/ipv4/tcp_rmem": "4096\t131072\t6291456\n",
    "proc/sys/net/ipv4/tcp_wmem": "4096\t16384\t4194304\n",
    "proc/sys/net/ipv4/tcp_congestion_control": "cubic\n",
    "proc/sys/net/core/somaxconn": "4096\n",
    "sys/kernel/iommu_groups/0": "",
    "sys/bus/pci/drivers/vfio-pci/bind": "",
    "dev/vfio/vfio": "",
    "sys/class/infiniband/mlx5_0/ports/1/state": "4: ACTIVE\n",
    "dev/infiniband/rdma_cm": "",
    CPU + "/cpufreq/scaling_governor": "performance\n",
    CPU + "/topology/thread_siblings_list": "{first},999\n",
    "sys/class/net/lo/numa_node": "{node}\n",
    "sys/dev/block/{disk}/numa_node": "{node}\n",
    "sys/devices/system/node/node77/cpulist": "8-15\n",
}

# The file, its content (None: it is missing), and the finding: check, verdict, and words of text and remedy.
FAULTS = [
    ("proc/meminfo", "HugePages_Total: 0\n", "hugepages", "note", "none", "nr_hugepages"),
    ("proc/meminfo", "HugePages_Total: 8\nHugePages_Free: 0\n", "hugepages", "note", "all 8", "nr_hugepages"),
    (
        "proc/{pid}/limits",
        LIMITS.format(files=65536, locked=65536),
        "locked memory",
        "note",
        "64 KiB",
        "ulimit -l",
    ),
    (
        "proc/{pid}/limits",
        LIMITS.format(files=65536, locked=200 << 20),
        "locked memory",
        "note",
        "not for RDMA",
        "ulimit -l",
    ),
    (
        "proc/{pid}/limits",
        LIMITS.format(files=1024, locked="unlimited"),
        "open files",
        "PROBLEM",
        "1024",
        "NOFILE",
    ),
    ("sys/kernel/iommu_groups/0", None, "IOMMU", "note", "none", "intel_iommu=on"),
    ("dev/vfio/vfio", None, "VFIO", "note", "not loaded", "modprobe vfio-pci"),
    ("sys/class/infiniband/mlx5_0/ports/1/state", None, "RDMA", "note", "no device", "rdma link add"),
    ("sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN\n", "RDMA", "PROBLEM", "no port", "cable"),
    ("dev/infiniband/rdma_cm", None, "RDMA", "PROBLEM", "rdma_cm", "modprobe rdma_ucm"),
    ("proc/sys/net/ipv4/tcp_wmem", "4096 16384 65536\n", "socket limits", "PROBLEM", "65536", "tcp_wmem"),
    ("proc/sys/net/core/somaxconn", "128\n", "socket limits", "PROBLEM", "128", "somaxconn"),
    ("proc/sys/net/ipv4/tcp_congestion_control", "bbr\n", "congestion", "note", "bbr", "congestion_control"),
    (CPU + "/cpufreq/scaling_governor", "powersave\n", "CPU governor", "PROBLEM", "powersave", "performance"),
    (CPU + "/topology/thread_siblings_list", "{first},{second}\n", "shared cores", "PROBLEM", "share", "-m"),
    ("sys/class/net/lo/numa_node", "77\n", "NUMA", "PROBLEM", "NIC lo is on node 77", "[8-15]"),
    ("sys/dev/block/{disk}/numa_node", "77\n", "NUMA", "PROBLEM", "on node 77, through NIC lo", "listener"),
]


@pytest.fixture
def examine(make_target, tmp_path_factory):
    target = make_target("--state-dir", tmp_path_factory.mktemp("state"), cores=2)
    device = target.export("aio").path.stat().st_dev
    names = {"pid": target.pid, "first": target.cores[0], "second": target.cores[1]}
    names |= {"disk": f"{os.major(device)}:{os.minor(device)}"}
    names |= {"node": target.rpc("framework_get_reactors")["reactors"][0]["numa_id"]}

    def examine(changes):
        root = tmp_path_factory.mktemp("root")
        for name, content in (HEALTHY | changes).items():
            path = root / name.format(**names)
            if content is not None:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(content.format(**names))
        return findings(target, "--root", root)

    return examine


def test_a_healthy_machine_has_no_finding_and_each_fault_has_its_own(examine):
    healthy = examine({})
    assert {check: [verdict for verdict, *_ in found] for check, found in healthy.items()} == {
        c: ["ok"] for c in CHECKS
    }
    for path, content, check, verdict, words, remedy in FAULTS:
        found = examine({path: content})
        assert any(v == verdict and words in text and remedy in cure for v, text, cure in found[check]), (
            found[check]
        )
        assert all(found[other][0][0] == "ok" for other in CHECKS - {check}), found


def test_the_running_targets_own_limits_are_read(make_target):
    target = make_target(prefix=("prlimit", "--nofile=500"))
    target.create_transport(congestion_control="reno")
    found = findings(target)
    assert set(found) == CHECKS
    assert found["congestion"][0][:2] == ("ok", "TCP uses reno")
    assert found["open files"][0][:2] == (
        "PROBLEM",
        "the limit is 500, and each queue of each host takes one",
    )


def test_what_is_pending_is_a_problem_and_no_target_is_a_note(make_target, tmp_path):
    target = make_target("--state-dir", tmp_path / "state")
    disk = target.export("aio").path
    target.stop()
    assert [verdict for verdict, *_ in findings(target)["target"]] == ["note"]
    disk.unlink()
    assert any(
        verdict == "PROBLEM" and str(disk) in text for verdict, text, _ in findings(target.start())["target"]
    )
