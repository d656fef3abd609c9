"""Shared storage with the Linux host and nvme-cli: paths, reservations, Compare and Copy."""

import os

import pytest

from support import MiB, wait_until
from support.guest.linux_host import FioLoad, nvme, nvme_json
from support.raw import Status
from support.raw import reservations as r


@pytest.fixture
def target(make_target):
    return make_target(cores=2)


def test_fio_verifies_over_two_paths_while_their_states_flip_and_one_goes(target, linux_host):
    first = target.export(ana_reporting=True)
    second = target.listen(first.nqn, ana_state="inaccessible")
    controllers = [linux_host.connect(way) for way in (first, second)]
    device = controllers[0].namespace()
    assert controllers[1].namespace() == device

    def set_states(*states):
        for way, controller, state in zip((first, second), controllers, states, strict=True):
            path = {"nqn": way.nqn, "listen_address": way.listen_address}
            target.rpc("nvmf_subsystem_listener_set_ana_state", **path, ana_state=state)
            seen = controller.paths()[1] / "ana_state"
            wait_until(lambda: seen.read_text().strip().replace("-", "_") == state, state)  # noqa: B023

    def commands(controller):
        fields = (controller.paths()[1] / "stat").read_text().split()
        return int(fields[0]) + int(fields[4])

    with FioLoad(device) as load:
        for states, active in (
            (("inaccessible", "optimized"), 1),
            (("optimized", "non_optimized"), 0),
            (("inaccessible", "non_optimized"), 1),
            (("optimized", "non_optimized"), 0),
        ):
            set_states(*states)
            load.advance()
            before = [commands(controller) for controller in controllers]
            load.advance()
            used = [
                commands(controller) > count for controller, count in zip(controllers, before, strict=True)
            ]
            assert used == [active == 0, active == 1]
        target.rpc("nvmf_subsystem_remove_listener", nqn=first.nqn, listen_address=first.listen_address)
        controllers[0].wait_state("connecting")


def test_nvme_cli_reads_identify_and_the_logs(target, linux_host):
    export = target.export(size=8 * MiB, block_size=4096, serial_number="SHARED1", ana_reporting=True)
    controller = linux_host.connect(export)
    device = controller.namespace()
    identity = nvme_json("id-ctrl", controller.device)
    assert (identity["sn"].strip(), identity["subnqn"], identity["ver"]) == ("SHARED1", export.nqn, 0x20000)
    assert (identity["oncs"] & 0x12D, identity["fuses"], identity["cmic"] & 0b1010) == (0x12D, 1, 0b1010)
    namespace = nvme_json("id-ns", device)
    assert (namespace["nsze"], namespace["lbafs"][0]["ds"], namespace["anagrpid"]) == (2048, 12, 1)
    assert namespace["nguid"] == target.rpc("bdev_get_bdevs", name=export.bdev)[0]["uuid"].replace("-", "")

    with device.open("r+b") as disk:
        disk.write(bytes(2 * MiB))
    smart = nvme_json("smart-log", controller.device)
    assert int(smart["data_units_written"]) == 5
    assert int(smart["host_write_commands"]) == target.rpc("bdev_get_iostat")["bdevs"][0]["num_write_ops"]
    assert 273 < smart["temperature"] < 343

    assert "LBA Out of Range" in nvme("read", device, "-s", 2048, "-z", 4096, status=1).stderr
    newest = nvme_json("error-log", controller.device, "-e", 1)["errors"][0]
    assert (newest["status_field"] & 0x7FF, newest["lba"], newest["nsid"]) == (
        Status.LBA_OUT_OF_RANGE,
        2048,
        1,
    )


def test_nvme_cli_compares_and_copies(target, linux_host, tmp_path):
    export = target.export("aio")
    device = linux_host.connect(export).namespace()
    data = os.urandom(8192)
    device.write_bytes(data)
    (tmp_path / "expected").write_bytes(data)
    compare = ["compare", device, "-c", 15, "-z", 8192, "-d", tmp_path / "expected"]
    nvme(*compare, "-s", 0)
    assert "Compare Failure" in nvme(*compare, "-s", 1, status=1).stderr
    nvme("copy", device, "--sdlba=100", "--slbs=8,1", "--blocks=3,1")
    assert export.path.read_bytes()[100 * 512 : 107 * 512] == data[4096:6144] + data[512:1536] + bytes(512)


def test_nvme_cli_reserves_and_is_fenced(target, linux_host, connect):
    export = target.export()
    device = linux_host.connect(export).namespace()
    rival = connect(export).io

    def report():
        answer = nvme_json("resv-report", device, "--eds", "--numd=1023")
        return answer["rtype"], {entry["rkey"]: entry["rcsts"] for entry in answer["regctlext"]}

    nvme("resv-register", device, "--rrega=0", "--nrkey=11")
    nvme("resv-acquire", device, "--racqa=0", "--crkey=11", "--rtype=1")
    rival.execute(*r.register(r.REGISTER, new_key=22))
    assert report() == (r.WRITE_EXCLUSIVE, {11: 1, 22: 0})
    rival.write(0, bytes(512), status=Status.RESERVATION_CONFLICT)
    nvme("resv-release", device, "--rrela=0", "--crkey=11", "--rtype=1")
    rival.write(0, bytes(512))

    nvme("resv-acquire", device, "--racqa=0", "--crkey=11", "--rtype=1")
    rival.execute(*r.acquire(r.PREEMPT_AND_ABORT, 22, r.WRITE_EXCLUSIVE, victim=11))
    assert report() == (r.WRITE_EXCLUSIVE, {22: 1})
    assert "Reservation Conflict" in nvme("write-zeroes", device, "-s", 0, "-c", 0, status=1).stderr
    assert nvme_json("resv-notif-log", device)["rn_log_type"] == r.REGISTRATION_PREEMPTED


@pytest.mark.parametrize("has_state", [False, True], ids=["no state directory", "state directory"])
def test_blkpr_registers_reserves_preempts_and_unregisters(
    make_target, linux_host, tools, connect, tmp_path, has_state
):
    export = make_target(*(["--state-dir", tmp_path / "state"] if has_state else [])).export()
    device = linux_host.connect(export).namespace()
    rival = connect(export).io

    def blkpr(command, *arguments, status=0):
        tools.blkpr("-c", command, "-t", "write-exclusive", *arguments, device, status=status)
        report = r.report(rival)
        return report.type, sorted(report.keys.values())

    assert blkpr("register", "-k", 11) == (0, [11])
    assert r.report(rival).persists == has_state
    assert blkpr("reserve", "-k", 11) == (r.WRITE_EXCLUSIVE, [11])
    rival.write(0, bytes(512), status=Status.RESERVATION_CONFLICT)
    assert blkpr("register", "-K", 11, "-k", 12) == (r.WRITE_EXCLUSIVE, [12])
    assert blkpr("register", "-f", "ignore-key", "-k", 13) == (r.WRITE_EXCLUSIVE, [13])
    assert blkpr("register", "-K", 13, "-k", 0) == (0, [])

    rival.execute(*r.register(r.REGISTER, new_key=22))
    rival.execute(*r.acquire(r.ACQUIRE, 22, r.WRITE_EXCLUSIVE))
    blkpr("register", "-k", 14)
    assert blkpr("preempt-abort", "-K", 14, "-k", 99, status=1) == (r.WRITE_EXCLUSIVE, [14, 22])
    assert blkpr("preempt-abort", "-K", 14, "-k", 22) == (r.WRITE_EXCLUSIVE, [14])
    rival.write(0, bytes(512), status=Status.RESERVATION_CONFLICT)
    assert blkpr("release", "-k", 14) == (0, [14])
    assert blkpr("clear", "-k", 14) == (0, [])
