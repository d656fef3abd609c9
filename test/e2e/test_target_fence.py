"""What a host's new connections may do while a write of its closed one is still in a backend."""

import socket
from errno import ECONNABORTED

import pytest

from support import wait_until
from support.backends import export_slow, set_write_latency, statistics
from support.initiator import Op
from support.raw import Admin, Status, command, nvme
from support.scripted_target import Relay

OLD, STALE = bytes(512), b"s" * 512


@pytest.fixture
def target(make_target):
    return make_target(cores=2)


@pytest.fixture
def export(target):
    """Namespace 1 holds every write until its latency is lowered. Namespace 2 is a healthy RAM disk."""
    export = export_slow(target, write=1000)
    target.add_namespace(export.nqn, target.create_bdev()[0])
    return export


@pytest.fixture(params=["the I/O queue is lost", "the admin queue is lost", "a reset"])
def successor(request, target, connect, export):
    """A second controller of a host whose first has left a write to block 0 in the backend."""
    old = connect(export)
    new = connect(export, old.identity)
    new.io.read(0)
    old.io.submit_write(0, STALE)
    assert old.io.read(0) == OLD
    if request.param == "the I/O queue is lost":
        old.io.socket.shutdown(socket.SHUT_WR)
    elif request.param == "a reset":
        old.set_property(nvme.Property.CC, 0)
    else:
        old.admin.reset()
    old.io.expect_close()
    return new


def test_a_stale_write_does_not_land_after_what_the_host_does_next(target, export, successor):
    # The delay device lets deallocation pass, so only the fence keeps it behind the write.
    discard = successor.io.submit(*nvme.deallocate([(0, 1)]))
    successor.io.read(0, nsid=2)
    assert not discard.done
    set_write_latency(target, export, 0)
    successor.io.wait(discard)
    assert successor.io.read(0) == OLD


def test_a_read_waits_and_shows_what_became_of_the_write(target, export, successor):
    read = successor.io.submit_read(0)
    successor.io.read(0, nsid=2)
    set_write_latency(target, export, 0)
    assert successor.io.wait(read).data == STALE


def test_other_namespaces_and_other_hosts_go_on_while_the_backend_hangs(connect, export, successor):
    successor.io.write(0, STALE, nsid=2)
    assert successor.io.read(0, nsid=2) == STALE
    assert connect(export).io.read(0) == OLD


def test_a_command_that_waits_at_the_fence_can_be_aborted(successor):
    write = successor.io.submit_write(0, OLD)
    successor.io.read(0, nsid=2)
    assert successor.admin.execute(command(Admin.ABORT, 0, write.cid << 16 | 1)).result & 1 == 0
    successor.io.wait(write, Status.ABORT_REQUESTED)


def test_after_outcome_unknown_the_library_reads_what_happened(target, cleanup, initiator):
    export = export_slow(target, write=0.5)
    relay = cleanup.enter_context(Relay(export))
    controller = initiator.connect(relay.export)
    controller.add_path(target.listen(export.nqn))
    queue = controller.queue()
    compared = statistics(target, export)["bytes_read"] + 512
    swap = queue.submit(Op.COMPARE_AND_WRITE, 0, data=STALE, expected=OLD)
    queue.poll()
    wait_until(lambda: statistics(target, export)["bytes_read"] == compared)
    relay.cut()
    queue.poll_until(lambda: swap.completion)
    assert swap.completion.error in (0, -ECONNABORTED)
    assert queue.read(0, 512) == STALE
