"""Moving TCP queues between reactors: by request, and by load."""

import os
import time

import pytest

from support import KiB, Process, RpcClient, RpcError, wait_until
from support.keys import HOST_NQN
from support.model import Check, Settings
from support.moves import Mover, are_apart, gather, io_queues, move, move_away, move_params
from support.perf import perf_command
from support.raw import Load, nvme
from support.tls import secure_export, tls_key

PERIOD_US = 20_000


@pytest.fixture
def target(make_target):
    target = make_target(cores=2)
    target.rpc("framework_set_scheduler", name="static")
    return target


def move_the_queue(target):
    (queue,) = io_queues(target.rpc)
    move_away(target.rpc, queue, target.cores)


def begin_move(target, client):
    (queue,) = io_queues(target.rpc)
    core = next(core for core in target.cores if core != queue["core"])
    client.send("heddle_move_queue", **move_params(queue, core))


@pytest.mark.parametrize("kind", ["malloc", "uring"])
def test_verified_io_goes_on_while_its_queue_moves(target, connect, kind):
    io = connect(target.export(kind), header_digest=True, data_digest=True).io
    with Load(io) as load, Mover(target) as mover:
        wait_until(lambda: mover.moves >= 50, "50 moves")
        load.advance()
    counters = target.rpc("heddle_get_counters")
    (queue,) = counters["connections"]
    assert queue["moves"] == mover.moves
    for name, total in [("queues_moved_in", mover.moves), ("writes", queue["writes"])]:
        shares = [reactor[name] for reactor in counters["reactors"]]
        assert sum(shares) == total and all(shares)
    assert f" {mover.moves} " in target.ctl("top", "--once").stdout.splitlines()[-1]


def test_a_capsule_may_be_cut_anywhere_by_a_move(target, connect):
    io = connect(target.export(), header_digest=True, data_digest=True).io
    io.write(0, bytes(512))
    for cut in (3, 40, 74):
        data = os.urandom(4096)
        write = io.prepare(nvme.blocks(nvme.Io.WRITE, 0, 8, 1), data)
        io.send(write.capsule[:cut])
        move_the_queue(target)
        io.send(write.capsule[cut:])
        io.wait(write)
        assert io.read(0, 8) == data


def test_a_queue_that_does_not_drain_stays_and_goes_on(target, connect):
    io = connect(target.export()).io
    held = io.submit_write(0, b"h" * 16 * KiB, hold=True)
    io.wait_r2t(held)
    (before,) = io_queues(target.rpc)
    with RpcClient(target.socket) as client:
        begin_move(target, client)
        pair = io.submit_pair(100, bytes(512), b"p" * 512)
        assert "has not finished its commands" in client.receive()["error"]["message"]
    io.release(held)
    for request in (held, *pair):
        io.wait(request)
    assert io_queues(target.rpc)[0]["core"] == before["core"]
    assert io.read(0) + io.read(100) == b"h" * 512 + b"p" * 512


def test_a_queue_may_close_while_it_moves(target, connect):
    host = connect(target.export())
    host.io.wait_r2t(host.io.submit_write(0, bytes(16 * KiB), hold=True))
    with RpcClient(target.socket) as client:
        begin_move(target, client)
        host.close()
        assert "error" in client.receive()
    wait_until(lambda: not io_queues(target.rpc), "the queue to go")


def test_a_tls_queue_moves(target, tmp_path):
    psk = tls_key(tmp_path)
    export = secure_export(target, psk=psk)
    flags = f"-q 8 -o 16384 -w randrw -M 50 -t 1 --verify --psk-path {psk.path}"
    with (
        Mover(target, pause=0.005) as mover,
        Process(*perf_command(flags, f"{export.trid} hostnqn:{HOST_NQN}")) as perf,
    ):
        perf.wait()
    assert mover.moves > 0
    assert "left without" not in target.log


def test_what_cannot_move_is_refused_with_the_reason(target, connect):
    host = connect(target.export())
    host.add_queue()
    (queue,) = io_queues(target.rpc)
    for changes, core, reason in [
        ({"qid": 0}, target.cores[0], "admin queues stay"),
        ({"qid": 9}, target.cores[0], "with a queue 9"),
        ({}, 4000, "core 4000 has no reactor"),
    ]:
        with pytest.raises(RpcError, match=reason):
            move(target.rpc, queue | changes, core)


def test_two_busy_queues_on_one_reactor_part_unless_the_scheduler_is_static(target):
    export = target.export()
    with Process(*perf_command("-q 32 -o 131072 -w randread -t 50 -P 2 -I -H", export)):
        wait_until(lambda: gather(target, 2), "two queues")
        target.rpc("framework_set_scheduler", name="static", period=20_000, core_limit=30)
        reads = io_queues(target.rpc)[0]["reads"]
        wait_until(lambda: io_queues(target.rpc)[0]["reads"] > reads + 2000, "I/O")
        assert not are_apart(target)
        target.rpc("framework_set_scheduler", name="dynamic")
        wait_until(lambda: are_apart(target), "the queues to part")


def run_for_periods(target):
    """Long enough for some dozens of the scheduler's periods, on any machine."""
    end = time.monotonic() + 30 * PERIOD_US / 1e6

    def reads():
        return sum(queue["reads"] for queue in io_queues(target.rpc))

    before = reads()
    wait_until(lambda: reads() > before + 2000 and time.monotonic() > end, "I/O")


def test_a_steady_load_causes_no_moves(target, connect):
    """The busy queue would only take its load along, and the idle one is not worth a pause."""
    export = target.export()
    connect(export).add_queue()
    with Process(*perf_command("-q 32 -o 131072 -w randread -t 50", export)):
        wait_until(lambda: gather(target, 2), "two queues")
        before = [queue["moves"] for queue in io_queues(target.rpc)]
        target.rpc("framework_set_scheduler", name="dynamic", period=PERIOD_US, core_limit=10)
        run_for_periods(target)
        assert [queue["moves"] for queue in io_queues(target.rpc)] == before


def test_queues_stay_where_the_placement_setting_has_put_them(make_target):
    target = make_target("--wait-for-rpc", cores=2)
    target.rpc("sock_impl_set_options", impl_name="posix", enable_placement_id=2)
    target.rpc("framework_start_init")
    target.rpc("framework_set_scheduler", name="dynamic", period=PERIOD_US, core_limit=10)
    with Process(*perf_command("-q 32 -o 131072 -w randread -t 50 -P 2 -I -H", target.export())):
        wait_until(lambda: gather(target, 2), "two queues")
        run_for_periods(target)
        assert not are_apart(target)


def test_the_scheduler_is_on_by_default(make_target):
    assert make_target().rpc("framework_get_scheduler")["scheduler_name"] == "dynamic"


@pytest.mark.full
@pytest.mark.timeout(3600)
def test_ten_thousand_moves_lose_nothing_under_every_fault(tmp_path):
    with Check(tmp_path, 1, Settings(steady_target=False)) as check:
        check.move_rounds(10_000)
    print(check.summary())
