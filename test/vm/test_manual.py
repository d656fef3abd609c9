"""The manual's pages that need root, the Linux host, RDMA or PCIe. The others are in test/e2e.

In the guest the default socket and port are ours, so the commands keep them.
"""

import json
import os
import re
import shlex
import signal
from pathlib import Path

import pytest

from support import HEDDLECTL, NVMF_TGT, Process, run, wait_until
from support.guest.hardware import TWO_SSDS
from support.guest.kernel import modprobe
from support.guest.tools import NVME_COMMAND
from support.keys import Key
from support.reader import Reader

pytestmark = pytest.mark.guest(**TWO_SSDS)

NQN = "nqn.2016-06.io.spdk:cnode1"


@pytest.fixture
def read(tmp_path, cleanup):
    return lambda page, *arguments: cleanup.enter_context(Reader(page, tmp_path, *arguments))


def test_readme(read, linux_host, tmp_path, cleanup):
    modprobe("ext4")
    (tmp_path / "mount").mkdir()
    reader = read("README.md", {"/mnt": tmp_path / "mount"})
    cleanup.callback(run, "umount", "--lazy", tmp_path / "mount", status=None)
    reader.replacements["-n NQN"] = "-n " + (nqn := reader.follow("export").split()[-1])
    reader.follow("connect-all")
    (controller,) = [each for each in linux_host.controllers() if each.attribute("subsysnqn") == nqn]
    device = controller.namespace()
    assert re.search(rf"{device} .* Heddle ", reader.follow("nvme list"))
    assert (
        f"\n{nqn}  {controller.attribute('cntlid')} " in reader.follow("status").partition("CONNECTED TO")[2]
    )
    reader.follow()
    assert linux_host.controllers() == []
    reader.type("wait $!")
    assert run("debugfs", "-R", "cat greeting", tmp_path / "disk.img").stdout == "hello\n"


def test_rdma(cleanup, read, linux_host):
    """The other tests' Soft-RoCE device may be there already, so this one has other names."""
    modprobe("nvme-rdma")
    cleanup.callback(run, "ip", "link", "delete", "roce9", status=None)
    cleanup.callback(run, "rdma", "link", "delete", "rxe9", status=None)
    reader = read("rdma.md", {"roce0": "roce9", "rxe0": "rxe9"}, "198.18.0.")
    reader.follow("rdma link add")
    state = Path("/sys/class/infiniband/rxe9/ports/1/state")
    wait_until(lambda: "ACTIVE" in state.read_text(), "the port to be active")
    reader.follow("nvme connect")
    (controller,) = linux_host.controllers()
    assert controller.attribute("transport") == "rdma"
    with controller.namespace().open("rb") as disk:
        assert disk.read(4096) == bytes(4096)
    controller.disconnect()
    assert re.search(r"Total +: +[1-9]", reader.follow())


def test_security(tools, read, nvmet, linux_host, tmp_path):
    """Its commands for Linux. The others run in test/e2e."""
    far = nvmet.export()
    nvmet.allow_only(far.nqn, "nqn.2014-08.com.example:host1")
    nvmet.shut(far)
    names = {
        "nqn.2014-08.com.example:nvmet1": far.nqn,
        "ports/1": f"ports/{far.port}",
        ":4421": f":{far.port}",
    }
    (tmp_path / "disk.img").write_bytes(data := os.urandom(1 << 20))
    reader = read("security.md", names)
    (tmp_path / "nvme").write_text(f'#!/bin/sh\nexec {shlex.join(map(str, NVME_COMMAND))} "$@"\n')
    (tmp_path / "nvme").chmod(0o755)
    reader.type(f"PATH={tmp_path}:$PATH")
    reader.type("nvmf_tgt &")
    reader.follow("nvmf_subsystem_add_ns")
    reader.skip("gen-key tls")
    reader.follow("--secure-channel")
    reader.skip("modprobe")
    reader.follow("nvme connect")
    (controller,) = linux_host.controllers()
    with controller.namespace().open("rb") as disk:
        assert disk.read(4096) == data[:4096]
    controller.disconnect()
    assert re.search(r"Total +: +[1-9]", reader.follow())


def test_pcie(ssds, read):
    reader = read("pcie.md", {"0000:17:00.0": ssds[0].address})
    reader.type("nvmf_tgt &")
    reader.type(f"heddlectl nvmf_create_subsystem {NQN}")
    assert ssds[0].address in reader.follow("status")
    reader.follow()
    assert ssds[0].driver == "vfio-pci"
    (namespace,) = json.loads(reader.type(f"heddlectl nvmf_get_subsystems {NQN}"))[0]["namespaces"]
    assert namespace["uuid"] == "6c616200-0000-4000-8000-000000000001"


def test_heddlectl_waits_for_a_target_that_is_starting():
    """It is held in a pause between its attempts, for however long the target takes."""
    with Process(HEDDLECTL, "status") as client:

        def pauses():
            assert client.running, client.output
            return "nanosleep" in Path(f"/proc/{client.pid}/wchan").read_text()

        wait_until(pauses, "heddlectl to wait")
        client.freeze()
        with Process(NVMF_TGT) as target:
            wait_until(lambda: "ready" in target.output, "the target")
            client.send_signal(signal.SIGCONT)
            client.wait()
            assert "Nothing is exported" in client.output
            target.send_signal(signal.SIGTERM)
            target.wait()


def test_heddlectl_with_retries_never_takes_the_service():
    Path("/run/heddle").mkdir(exist_ok=True)
    with Process(NVMF_TGT, "-r", "/run/heddle/rpc.sock") as service:
        wait_until(lambda: "ready" in service.output, "the service")
        assert json.loads(run(HEDDLECTL, "framework_get_reactors").stdout)["pid"] == service.pid
        assert "/var/tmp/spdk.sock" in run(HEDDLECTL, "-r", "1", "status", status=1).stderr
        service.send_signal(signal.SIGTERM)
        service.wait()


def test_the_check_for_the_move_names_a_key_that_only_nvmet_has(nvmet, target, tmp_path):
    host = "nqn.2014-08.com.example:moving"
    nvmet.allow_only(nvmet.export().nqn, host)
    subsystem = {"nqn": NQN, "allowed_hosts": [host]}
    (tmp_path / "nvmet.json").write_text(json.dumps({"ports": [], "subsystems": [subsystem]}))
    check = ("--dry-run", "import-nvmet", tmp_path / "nvmet.json", "--key-dir", tmp_path)
    assert target.ctl(*check).stderr == ""
    Path("/sys/kernel/config/nvmet/hosts", host, "dhchap_key").write_text(Key(tmp_path).text)
    done = target.ctl(*check)
    assert f"the file lacks the dhchap_key of host {host}" in done.stderr
    assert "keyring_file_add_key" in done.stdout


def test_a_disk_that_nvmet_serves_can_be_checked_for_the_move_but_not_exported(nvmet, target, tmp_path):
    path = os.fspath(nvmet.export().path)
    assert "nvmet still serves" in target.ctl("export", path, status=1).stderr
    subsystem = {"nqn": NQN, "namespaces": [{"nsid": 1, "enable": 1, "device": {"path": path}}]}
    (tmp_path / "nvmet.json").write_text(json.dumps({"ports": [], "subsystems": [subsystem]}))
    assert path in target.ctl("--dry-run", "import-nvmet", tmp_path / "nvmet.json").stdout
