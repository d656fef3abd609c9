"""What a target reaches of its initiator's memory: an nvme bdev, and an application with default flags."""

import os
import re

import pytest

from support import MiB, wait_until
from support.initiator import check_data_paths
from support.rdma import env_prefix, export_rdma, shim

SIZE = 32768
REMOTE_WRITE, REMOTE_READ = 2, 4


class Backends:
    """Two nvme bdevs of one target, whose backend sends an RDMA READ astray on request."""

    def __init__(self, make_target, connect, rdma, directory, environment, **transport):
        self._stray = directory / "stray"
        self._unfilled = directory / "unfilled"
        self.backend = make_target(env=shim("stray", STRAY=self._stray, UNFILLED=self._unfilled))
        self.front = make_target("--wait-for-rpc", env=environment)
        self.front.rpc("bdev_set_options", bdev_auto_examine=False)  # Its reads would count as copies.
        self.front.rpc("framework_start_init")
        self.front.rpc("bdev_nvme_set_options", keep_alive_timeout_ms=100_000)
        self.backend.create_transport("RDMA", max_srq_depth=64, **transport)
        self.queues = []
        for name in "AB":
            export = export_rdma(self.backend, rdma)
            self.front.rpc(
                "bdev_nvme_attach_controller", name=name, subnqn=export.nqn, **export.listen_address
            )
            self.queues.append(connect(self.front.export_bdev(f"{name}n1")).io)
            self.queues[-1].read(0)

    def transfers(self):
        return re.findall(rf"transfer of {SIZE} bytes: (\d+ \d+)", self.backend.log)

    def last_transfer(self):
        return self.transfers()[-1]

    def check_refused(self, queue, where):
        """The next write's READ goes to `where`. It must fail, and the repeated write must be right."""
        earlier, data = len(self.transfers()), os.urandom(SIZE)
        self._stray.write_text(where)
        queue.write(0, data)
        assert not self._stray.exists()
        # The backend's log need not name the refusal, since the host's disconnect can overtake it.
        stray, *repeats = self.transfers()[earlier:]
        assert stray == where and repeats
        assert queue.read(0, SIZE // 512) == data

    def check_unfilled_read(self, queue):
        """The read gets the buffer that holds the data of the write, and the backend leaves it so."""
        queue.write(0, os.urandom(SIZE))
        self._unfilled.touch()
        assert queue.read(SIZE // 512, SIZE // 512) == bytes(SIZE)
        self._unfilled.unlink()

    def copies(self):
        self.front.rpc("bdev_nvme_detach_controller", name="B")
        pattern = r"'B' detached: \d+ commands, (\d+) with a copy"
        return int(wait_until(lambda: re.search(pattern, self.front.log), "the counts")[1])


@pytest.mark.sanitize
def test_a_backend_reaches_only_the_data_of_a_command_that_it_has(make_target, connect, rdma, tmp_path):
    backends = Backends(make_target, connect, rdma, tmp_path, shim("connectx"), max_queue_depth=512)
    first, second = backends.queues
    # Each controller has an admin queue and an I/O queue, which would otherwise be 511 deep.
    assert 2 * 128 < backends.front.log.count("window made") < 4 * 128
    # The key of another backend's command, and then that of its own last one.
    for queue in (second, first):
        queue.write(0, os.urandom(SIZE))
        # Soft-RoCE does not hold a peer to these bounds, so they can only be compared.
        assert (
            f"window of {SIZE} bytes with access {REMOTE_READ}: {backends.last_transfer()}\n"
            in backends.front.log
        )
        backends.check_refused(first, backends.last_transfer())
    assert (
        f"window of {SIZE} bytes with access {REMOTE_WRITE}: {backends.last_transfer()}\n"
        in backends.front.log
    )
    backends.check_unfilled_read(first)
    assert backends.copies() == 0


@pytest.mark.parametrize(
    "environment", [{}, pytest.param(shim("lacking"), marks=pytest.mark.full)], ids=["soft_roce", "lacking"]
)
def test_without_windows_a_backend_reaches_only_copies_of_its_own_data(
    make_target, connect, rdma, tmp_path, environment
):
    backends = Backends(make_target, connect, rdma, tmp_path, environment)
    first, second = backends.queues
    second.write(0, os.urandom(SIZE))
    backends.check_refused(first, backends.last_transfer())
    backends.check_unfilled_read(first)
    assert backends.copies() == 2


def test_windows_carry_every_kind_of_io_to_nvmet(nvmet, make_initiator, rdma):
    export = nvmet.export(trtype="RDMA", address=rdma.address)
    initiator = make_initiator(prefix=env_prefix(shim("connectx")))
    initiator.register(0, 32 * MiB)
    controller = initiator.connect(export, keep_alive_ms=100_000)
    queue = controller.queue()
    queue.write(0, bytes(SIZE))
    assert queue.counters.bounces == 0
    assert f"window of {SIZE} bytes" in initiator.process.output
    check_data_paths(queue, largest=MiB // 2)
    # A window's key has 8 bits that change. One command at a time goes through all of their values.
    for depth, rounds in ((1, 150), (32, 100)):
        load = controller.load(size=8192, depth=depth)
        load.advance(rounds)
        assert load.close().retries == 0
