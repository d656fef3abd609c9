"""Linux follows what heddlectl export prints, and nvme-stas finds an export by mDNS."""

import shlex
import signal

import pytest

from support import DISCOVERY_NQN, MiB, free_port, wait_until
from support.guest.kernel import modprobe
from support.guest.linux_host import HOST_NQN
from support.guest.stas import two_machines

HOST_ID = "5d0c1f3e-7a42-4b8e-9c61-2f8a3d4e5b70"
HOST, FIRST, SECOND = "198.51.100.1", "198.51.100.2", "198.51.100.3"


@pytest.fixture
def machines(tmp_path):
    with two_machines(tmp_path, HOST, FIRST, SECOND) as both:
        both[1].start_bus()
        yield both


@pytest.fixture
def target(machines, make_target, tmp_path):
    return make_target(
        "--state-dir", tmp_path / "state", prefix=machines[1].prefix, env=machines[1].environment
    )


def wait_for_mdns(target, state):
    wait_until(lambda: target.rpc("heddle_get_mdns")["state"] == state, f"mDNS to be {state}")


def test_discovery_is_announced_whenever_avahi_runs(machines, target, tmp_path):
    def seen():
        lines = machine.run(
            "avahi-browse", "--resolve", "--terminate", "--parsable", "_nvme-disc._tcp"
        ).splitlines()
        return {
            (*row[7:9], *sorted(shlex.split(row[9])))
            for row in (line.split(";") for line in lines)
            if row[0] == "="
        }

    machine = machines[1]
    line = [tmp_path / "disk.img", "--size", "1M", "--listen", SECOND, "--allow-host", HOST_NQN, "--mdns"]
    assert "needs avahi-daemon" in target.ctl("export", *line).stderr
    machine.start_avahi()
    wait_for_mdns(target, "announced")
    wait_until(lambda: seen() == {(SECOND, "8009", f"nqn={DISCOVERY_NQN}", "p=tcp")}, "the announcement")
    target.ctl("unexport", tmp_path / "disk.img")
    wait_until(lambda: not seen(), "its withdrawal")


@pytest.mark.full
@pytest.mark.timeout(400)
def test_nvme_stas_finds_a_disk_by_mdns(machines, target, linux_host, tmp_path):
    host, machine = machines
    modprobe("nvme-tcp")
    host.start_bus()
    host.start_avahi()
    avahi = machine.start_avahi()
    (tmp_path / "disk.img").write_bytes(b"d" * MiB)
    line = [tmp_path / "disk.img", "--listen", "0.0.0.0", "--allow-host", HOST_NQN, "--mdns"]
    nqn = shlex.split(target.ctl("export", *line).stdout)[-3]

    # The announcement outlasts a restart of Avahi, and one of the target.
    avahi.send_signal(signal.SIGTERM)
    wait_for_mdns(target, "failed")
    machine.start_avahi()
    wait_for_mdns(target, "announced")
    target.stop()
    wait_for_mdns(target.start(), "announced")

    for name, value in (("hostnqn", HOST_NQN), ("hostid", HOST_ID)):
        host.run("dash", "-c", f"echo {value} >/etc/nvme/{name}")
    for daemon in ("stafd", "stacd"):
        (tmp_path / "host" / daemon).mkdir()
        host.start("python3", "-u", f"/usr/sbin/{daemon}")
    (controller,) = wait_until(
        lambda: [each for each in linux_host.controllers() if each.attribute("subsysnqn") == nqn],
        "nvme-stas to connect",
        timeout=120,
    )
    controller.wait_state()
    with controller.namespace().open("rb", buffering=0) as disk:
        assert disk.read(512) == b"d" * 512


@pytest.mark.full
def test_the_printed_commands_connect_with_keys_and_the_disk_grows(make_target, linux_host, tools, tmp_path):
    target, disk = make_target("--state-dir", tmp_path / "state"), tmp_path / "disk.img"
    line = [
        disk,
        "--size",
        "1M",
        "--listen",
        f":{free_port()}",
        "--allow-host",
        HOST_NQN,
        "--tls",
        "--dhchap-two-way",
    ]
    load, connect = map(shlex.split, target.ctl("export", *line).stdout.splitlines())
    tools.nvme(*load[1:])
    tools.nvme(*connect[1:], "--hostid", HOST_ID, "--keep-alive-tmo", 60)
    (controller,) = linux_host.controllers()
    device = controller.namespace()
    target.ctl("resize", disk, "2M")
    with device.open("rb", buffering=0) as opened:
        wait_until(lambda: opened.seek(0, 2) == 2 * MiB, "Linux to see the new size")
    assert HOST_NQN in target.ctl("unexport", disk, status=1).stderr
    assert (
        connect[connect.index("-n") + 1]
        in tools.nvme("discover", "-t", "tcp", "-a", "127.0.0.1", "-q", HOST_NQN, "-I", HOST_ID).stdout
    )
