"""Upgrades under Linux's host."""

import signal

import pytest

from support import Process, run, wait_until
from support.guest.kernel import mounted, ram_disk
from support.guest.linux_host import FioLoad, fio_verify_command
from support.rdma import export_rdma
from support.upgrade import upgrade


def operations(target):
    return sum(queue["reads"] + queue["writes"] for queue in target.rpc("heddle_get_counters")["connections"])


@pytest.mark.parametrize("count", [3, pytest.param(20, marks=pytest.mark.full)])
def test_the_kernel_notices_nothing_of_upgrades_under_fio_on_ext4(
    make_target, linux_host, kernel_log, tmp_path, count
):
    with ram_disk() as device:
        target = make_target(cores=2)
        export = target.export("uring", path=device)
        controller = linux_host.connect(export, hdr_digest=True, data_digest=True)
        run("mkfs.ext4", "-q", controller.namespace())
        with mounted(controller.namespace(), tmp_path / "mount") as directory:
            job = {"size": "4M", "bsrange": "4k-64k", "time_based": 1, "runtime": 280, "verify_backlog": 32}
            with Process(*fio_verify_command(directory / "file", **job)) as fio:
                wait_until(lambda: operations(target) > 600, "fio to begin")
                logged = len(kernel_log.text)
                for _ in range(count):
                    assert upgrade(target)["connections_closed"] == 0
                    wait_until(lambda: operations(target) > 64, "fio to go on")
                fio.send_signal(signal.SIGINT)
                fio.wait(status=None)
                assert "err= 0" in fio.output, fio.output
        news = kernel_log.text[logged:]
        assert "nvme nvme" not in news and "error" not in news.lower(), news
        run("e2fsck", "-fn", controller.namespace())
        controller.disconnect()
        target.stop()


@pytest.mark.full
def test_an_rdma_host_reconnects_and_finds_its_ram_disk(make_target, linux_host, rdma):
    target = make_target()
    with FioLoad(linux_host.connect(export_rdma(target, rdma)).namespace()) as load:
        assert "Will reconnect (RDMA)" in target.ctl("upgrade", "--timeout-ms", 30_000).stdout
        load.advance()
