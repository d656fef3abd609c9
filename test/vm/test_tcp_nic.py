"""TCP's options on a device with queues: a veth pair with GRO, whose other end is in a namespace."""

import contextlib
import ctypes
import os
import socket
from collections import Counter
from pathlib import Path

import pytest

from support import Process, run, wait_until
from support.guest.hardware import TWO_SSDS
from support.guest.kernel import modprobe
from support.perf import perf_command, perf_json
from support.raw import Queue
from support.sockets import dial_in_turn, fill, poll_groups, stall_reads, totals, tune

pytestmark = pytest.mark.guest(**TWO_SSDS)

ADDRESS, ADDRESS6 = "203.0.113.1", "2001:db8::1"
SO_BUSY_POLL, SO_PREFER_BUSY_POLL = 46, 69
CLONE_NEWNET = 0x40000000
libc = ctypes.CDLL(None, use_errno=True)


@contextlib.contextmanager
def at_the_host():
    """Sockets and processes that are made inside are at the far end of the cable."""
    with open("/proc/thread-self/ns/net") as home, open("/run/netns/heddle-host") as there:
        assert libc.setns(there.fileno(), CLONE_NEWNET) == 0
        try:
            yield
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0


@pytest.fixture(scope="module", autouse=True)
def _cable():
    modprobe("veth", "sch_tbf")
    # A veth takes packets in through NAPI only if its peer does not segment them itself.
    script = f"""
        ip netns add heddle-host
        ip link add near type veth peer name far netns heddle-host
        ip address add {ADDRESS}/24 dev near
        ip address add {ADDRESS6}/64 dev near nodad
        ip -n heddle-host address add 203.0.113.2/24 dev far
        ip -n heddle-host address add 2001:db8::2/64 dev far nodad
        ethtool -K near gro on tso off
        ip netns exec heddle-host ethtool -K far gro on tso off
        ip link set near up
        ip -n heddle-host link set far up
    """
    run("sh", "-ec", script)
    yield
    run("sh", "-ec", "ip link delete near; ip netns delete heddle-host")


@pytest.fixture
def dial(cleanup):
    def make(export):
        with at_the_host():
            return cleanup.enter_context(Queue(export))

    return make


def options_of_connections(pid, *options):
    """How many of a process's TCP connections have each combination of values of these socket options."""
    pidfd_getfd = 438
    found = Counter()
    process = os.pidfd_open(pid)
    for link in Path(f"/proc/{pid}/fd").iterdir():
        if str(link.readlink()).startswith("socket:"):
            with socket.socket(fileno=libc.syscall(pidfd_getfd, process, int(link.name), 0)) as copy:
                if copy.family == socket.AF_INET and not copy.getsockopt(
                    socket.SOL_SOCKET, socket.SO_ACCEPTCONN
                ):
                    found[tuple(copy.getsockopt(socket.SOL_SOCKET, option) for option in options)] += 1
    os.close(process)
    return found


def test_the_connections_of_a_nics_queue_share_a_reactor_until_it_has_too_many(make_target, dial):
    target = tune(make_target("--wait-for-rpc", cores=2), enable_placement_id=1)
    export = target.export("null", address=ADDRESS)
    assert sorted(dial_in_turn(target, lambda: dial(export), 2)) == [0, 2]
    assert sorted(dial_in_turn(target, lambda: dial(export), 18)) == [8, 12]
    assert totals(target, "placement") == {"as_wanted": 12, "for_balance": 8, "without_wish": 0}


@pytest.mark.parametrize(
    ("address", "device"),
    [(ADDRESS, "near"), pytest.param(ADDRESS6, "near/lower_port", marks=pytest.mark.full)],
)
def test_reactors_on_the_nics_node_are_served_first(make_target, tmp_path, dial, address, device):
    """A veth has no node, so the target sees another /sys/class/net. The second case is a VLAN or a bond."""
    (tmp_path / device).mkdir(parents=True)
    (tmp_path / device / "numa_node").write_text("1\n")
    mount = f'mount --bind {tmp_path} /sys/class/net && exec "$@"'
    target = make_target(cores=2, prefix=["unshare", "--mount", "sh", "-c", mount, "-"])
    export = target.export("null", address=address)
    counts = [dial_in_turn(target, lambda: dial(export), 1) for _ in range(3)]
    assert counts == [[0, 1], [1, 1], [1, 2]]
    assert totals(target, "numa") == {"on_nic_node": 2, "off_nic_node": 1}


def test_priority_and_busy_polling_reach_the_sockets_and_the_reactors(make_target):
    target = make_target("--idle-spin", "0")
    target.create_transport(sock_priority=5, busy_poll_usecs=200, busy_poll_budget=100, prefer_busy_poll=True)
    export = target.export(address=ADDRESS)
    load = "-q 4 -o 16k -w randrw -M 50 --busy-poll-usecs 50 --prefer-busy-poll --sock-priority 9"
    wanted = (socket.SO_PRIORITY, SO_BUSY_POLL, SO_PREFER_BUSY_POLL)
    with at_the_host():
        perf_json(f"{load} -d 300 --verify", export)
        done = poll_groups(target)[0]["completed_nvme_io"]
        with Process(*perf_command(f"{load} -t 60", export)) as perf:
            wait_until(lambda: poll_groups(target)[0]["completed_nvme_io"] > done + 100, "the load")
            assert options_of_connections(perf.pid, *wanted) == {(9, 50, 1): 2}
            assert options_of_connections(target.pid, *wanted) == {(5, 200, 1): 2}
        initiator = make_target()
    initiator.rpc(
        "bdev_nvme_attach_controller", name="Nvme0", subnqn=export.nqn, priority="3", **export.listen_address
    )
    assert set(options_of_connections(initiator.pid, socket.SO_PRIORITY)) == {(3,)}
    counts = totals(target, "busy_poll")
    assert counts["epoll_usecs"] == 200 and counts["connections_with_napi_id"] >= 3


def test_buffers_stay_lent_while_a_queue_holds_the_packets_of_a_reset_connection(make_target, connect):
    target = tune(make_target("--wait-for-rpc"), enable_zerocopy_send_server=True)
    export = target.export(address=ADDRESS)
    with at_the_host():
        io = connect(export).io
    pieces = fill(io, 2)
    run("tc", "qdisc", "add", "dev", "near", "root", "tbf", "rate", "8bit", "burst", "2k", "limit", "4m")
    try:
        stall_reads(target, io, pieces)
        target.rpc("log_set_level", level="INFO")
        io.reset()
        wait_until(lambda: "closing queue 1" in target.log, "the target to see the reset")
        assert (
            totals(target, "zerocopy")["outstanding"] > 0 and poll_groups(target)[0]["current_io_qpairs"] == 1
        )
    finally:
        run("tc", "qdisc", "delete", "dev", "near", "root")
    wait_until(lambda: poll_groups(target)[0]["current_io_qpairs"] == 0, "the queue's end")


@pytest.mark.full
def test_without_socket_memory_the_data_is_copied(make_target, cleanup):
    limit = Path("/proc/sys/net/core/optmem_max")
    cleanup.callback(limit.write_text, limit.read_text())
    limit.write_text("64")
    target = tune(make_target("--wait-for-rpc"), enable_zerocopy_send_server=True)
    perf_json("-q 4 -o 64k -w randrw -M 50 -d 100 --verify -Z posix", target.export())
    assert totals(target, "zerocopy")["refusals"] > 0 == totals(target, "zerocopy")["sends"]
