"""scripts/bench with the Linux host and nvmet, over TCP and RDMA, and on SSDs."""

import itertools
import os
from pathlib import Path

import pytest

from support import MiB, run
from support.bench import Bench, seen, toml
from support.guest.hardware import TWO_SSDS
from support.guest.kernel import mounted

pytestmark = [
    pytest.mark.full,
    pytest.mark.timeout(900),
    pytest.mark.guest(**TWO_SSDS),
]

BRIEF = "--quick --runs 1 --seconds 0.5 --no-plots"
TRANSPORTS = ["tcp", "rdma"]
STACKS = ["Heddle", "Linux"]


def kernel_objects():
    patterns = ["kernel/config/nvmet/*/*", "kernel/config/nullb/*/", "class/nvme/*/delete_controller"]
    return [
        path
        for pattern in patterns
        for path in Path("/sys").glob(pattern)
        if path.is_dir() or "delete" in path.name
    ]


@pytest.fixture
def measure(tmp_path, rdma):
    def run_parts(flags, transports=TRANSPORTS, top=None, initiator=None, **target):
        before = kernel_objects()
        nics = {"nics": [rdma.link]}
        config = toml(
            {"addresses": [rdma.address], **nics, **target},
            [nics | (initiator or {})],
            transports=transports,
            **top or {},
        )
        results = Bench(tmp_path).run(f"{flags} {BRIEF}", config, timeout=800)
        assert kernel_objects() == before
        return results

    return run_parts


def test_latency_is_measured_for_each_pairing(measure):
    results = measure("latency --workloads 4k-randread")
    pairings = [f"{target} target, {host} host" for target in STACKS for host in STACKS]
    assert seen(results, "latency", "stack", "network") == set(itertools.product(pairings, TRANSPORTS))


def test_connections_from_the_linux_host_are_measured_against_nvmet(measure):
    results = measure("connections --workloads 4k-randrw")
    assert seen(results, "connections", "stack", "network") == set(itertools.product(STACKS, TRANSPORTS))
    assert all(point["median"]["target_machine_cores"] > 0 for point in results["points"])


@pytest.mark.parametrize(
    ("workload", "parts"),
    [("128k-read", ["sweep"]), ("4k-randwrite", ["latency", "iops"])],
    ids=["read", "write"],
)
def test_placement_writes_only_the_named_ssd_and_gives_it_back(measure, ssds, workload, parts):
    named, other = (ssd.bind_kernel().namespace() for ssd in ssds)
    before = os.urandom(MiB)
    for device in (named, other):
        device.write_bytes(before)
    os.sync()
    results = measure(f"placement --workloads {workload}", ssds=[ssds[0].address])
    places = {("Linux", "local"), *itertools.product(STACKS, TRANSPORTS)}
    for part in parts:
        assert seen(results, f"placement-{part}", "stack", "network") == places
    assert [ssd.driver for ssd in ssds] == ["nvme", "nvme"]
    with other.open("rb") as disk:
        assert disk.read(MiB) == before
    with ssds[0].bind_kernel().namespace().open("rb") as disk:
        assert disk.read(MiB) != before
        disk.seek(-4096, os.SEEK_END)
        assert any(disk.read()) or workload == "4k-randwrite", "preconditioning fills it to the end"


def test_a_lent_ssd_is_the_fourth_placement(measure, ssds, switch):
    switch.twins[0].unplug()
    lent = switch.newcomer.reset()
    lent.bind_kernel()
    results = measure(
        "placement --workloads 4k-randwrite", ssds=[ssds[0].address], initiator={"lent_ssd": lent.address}
    )
    for part in ("placement-latency", "placement-iops"):
        assert seen(results, part, "network") == {("local",), ("tcp",), ("rdma",), ("PCIe fabric",)}
    assert lent.driver == "nvme"
    with lent.bind_kernel().namespace().open("rb") as disk:
        assert any(any(block) for block in iter(lambda: disk.read(MiB), b"")), "the writes went elsewhere"


def test_a_mounted_ssd_is_refused_before_any_is_touched(tmp_path, ssds):
    _, device = (ssd.bind_kernel().namespace() for ssd in ssds)
    run("mkfs.ext4", "-qF", device, "16M")
    with mounted(device, tmp_path / "mounted"):
        errors = Bench(tmp_path).fail(f"placement {BRIEF}", toml({"ssds": [ssd.address for ssd in ssds]}))
    assert f"{ssds[1].address} is in use" in errors
    assert [ssd.driver for ssd in ssds] == ["nvme", "nvme"]


def test_each_mtu_is_measured_and_the_first_comes_back(measure, rdma):
    results = measure("target-scaling --workloads 128k-read --hugepages 64", top={"mtus": [1500, 4000]})
    assert seen(results, "target-scaling", "network") == {("tcp, MTU 1500",), ("tcp, MTU 4000",), ("rdma",)}
    assert Path("/sys/class/net", rdma.link, "mtu").read_text() == "9000\n"
    assert results["machines"]["this machine"]["free_hugepages_mib"] == 64
    assert Path("/proc/sys/vm/nr_hugepages").read_text() == "0\n"
