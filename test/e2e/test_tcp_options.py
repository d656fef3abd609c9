"""Zero-copy send, placement and the privileges of socket options, on loopback."""

import json
import os
import random
from types import SimpleNamespace

import pytest

from support import KiB, run, wait_until
from support.fio import Fio, attach, filename
from support.initiator import DATA_DIGEST, HEADER_DIGEST, NO_RECONNECT, Op, check_data_paths
from support.paths import BUILD, ROOT
from support.perf import perf_command, perf_json
from support.process import preloading
from support.raw import Queue
from support.rpc import RpcError
from support.scripted_target import ScriptedTarget
from support.sockets import LARGE, dial_in_turn, fill, poll_groups, stall_reads, totals, tune, without

ZEROCOPY = 1 << 4
NO_LOCKED_MEMORY = ["prlimit", "--memlock=0", *without("ipc_lock")]


@pytest.fixture
def nic(tmp_path):
    """A program with `env` sends zero-copy as it would to a NIC, and gets no notice while `hold` exists."""
    hold, seen = tmp_path / "hold", tmp_path / "seen"
    env = preloading(BUILD / "test/e2e/preload/libnotices.so")
    env |= {"NOTICES_HELD_BY": str(hold), "NOTICES_SEEN_IN": str(seen)}
    yield SimpleNamespace(env=env, hold=hold, seen=seen, prefix=["env", *map("=".join, env.items())])
    hold.unlink(missing_ok=True)


@pytest.fixture
def make_zerocopy_target(make_target):
    def make(*flags, threshold=1, **options):
        target = make_target("--wait-for-rpc", *flags, **options)
        return tune(target, enable_zerocopy_send_server=True, zerocopy_threshold=threshold)

    return make


def wait_until_all_is_back(target):
    wait_until(lambda: totals(target, "zerocopy")["outstanding"] == 0, "the kernel's notices")


def io_queues(target):
    return sum(group["current_io_qpairs"] for group in poll_groups(target))


def test_no_option_is_on_by_default(target):
    (job,) = perf_json("-q 4 -o 128k -w randrw -M 50 -d 50 --transport-stats", target.export())["jobs"]
    assert job["transport"]["zerocopy_posts"] == 0
    assert set(poll_groups(target)[0]["transports"][0]) == {"trtype"}


@pytest.mark.parametrize("c2h_success", [True, False])
def test_a_slow_reader_gets_its_own_data_while_others_churn_the_pool(
    make_zerocopy_target, connect, c2h_success
):
    target = make_zerocopy_target(threshold=0)
    target.create_transport(c2h_success=c2h_success)
    export = target.export()
    busy, slow = connect(export).io, connect(export, attributes=1 << 2, header_digest=True).io
    pieces = fill(busy, 16)
    reads = stall_reads(target, slow, pieces)
    for lba, data in fill(busy, 32, first=16).items():
        assert busy.read(lba, LARGE // 512) == data
    for lba, read in reads.items():
        assert slow.wait(read).data == pieces[lba], f"block {lba}"
    wait_until_all_is_back(target)


@pytest.mark.parametrize("ending", ["reset", "stop_sending", "delete", "exit"])
def test_a_connection_with_lent_buffers_can_end(make_zerocopy_target, connect, ending):
    target = make_zerocopy_target()
    export = target.export()
    slow = connect(export).io
    stall_reads(target, slow, fill(slow, 16))
    if ending == "exit":
        target.stop()
        return
    if ending == "delete":
        target.rpc("nvmf_delete_subsystem", nqn=export.nqn)
    else:
        getattr(slow, ending)()
    wait_until(lambda: io_queues(target) == 0, "the queue's end")
    assert totals(target, "zerocopy")["outstanding"] == 0


def test_a_connection_on_which_the_kernel_copies_stops_asking(make_zerocopy_target, connect):
    target = make_zerocopy_target(threshold=0)
    io = connect(target.export()).io
    io.read(0, 8)
    assert totals(target, "zerocopy")["sends"] == 0
    io.read(0, 64)
    # The reactor is asleep by the time the delayed ACK comes.
    wait_until(lambda: totals(target, "zerocopy")["stopped_connections"] == 1, "the notice")
    io.read(0, 64)
    assert totals(target, "zerocopy")["sends"] == 1


def test_late_notices_neither_stall_a_host_nor_let_its_queue_go(make_zerocopy_target, connect, nic):
    target = make_zerocopy_target("-L", "all", env=nic.env)
    target.create_transport(max_queue_depth=32, max_aq_depth=32)
    io = connect(target.export()).add_queue(sqsize=31)
    data = random.Random(1).randbytes(31 * 512)
    io.write(0, data)
    nic.hold.touch()
    for depth in [1] * 40 + [31] * 4:
        reads = [io.submit_read(lba) for lba in range(depth)]
        assert b"".join(io.wait(read).data for read in reads) == data[: depth * 512]
    io.reset()
    wait_until(lambda: "closing queue 1" in target.log, "the target to see the reset")
    assert io_queues(target) == 1 and totals(target, "zerocopy")["outstanding"] > 0
    nic.hold.unlink()
    wait_until(lambda: io_queues(target) == 0, "the queue's end")


@pytest.mark.parametrize("load", ["-q 128 -o 4k", "-q 32 -o 128k -H -I -E", "-q 8 -o 1m -O 4k"])
def test_a_load_is_verified_with_zero_copy_at_both_ends(make_zerocopy_target, nic, load):
    target = make_zerocopy_target(env=nic.env)
    flags = f"{load} -w randrw -M 50 -d 600 -Z posix --zerocopy-threshold 1 --verify --transport-stats --json"
    (job,) = json.loads(run(*perf_command(flags, target.export()), env=nic.env).stdout)["jobs"]
    assert job["transport"]["zerocopy_posts"] > 3 and totals(target, "zerocopy")["sends"] > 3
    wait_until_all_is_back(target)


def test_without_lockable_memory_the_data_is_copied(make_zerocopy_target):
    target = make_zerocopy_target(prefix=NO_LOCKED_MEMORY)
    flags = "-q 8 -o 128k -w randrw -M 50 -d 300 -Z posix --verify"
    run(*NO_LOCKED_MEMORY, *perf_command(flags, target.export()))
    counts = totals(target, "zerocopy")
    assert counts["refusals"] > 0 == counts["sends"]


def test_the_library_moves_every_kind_of_transfer_with_zero_copy(target, make_initiator, nic):
    flags = ZEROCOPY | HEADER_DIGEST | DATA_DIGEST
    check_data_paths(make_initiator(prefix=nic.prefix).connect(target.export(), flags=flags).queue())
    assert nic.seen.exists()


def test_an_nvme_bdev_writes_with_zero_copy(target, make_target, nic):
    export = target.export()
    gateway = tune(make_target("--wait-for-rpc", env=nic.env), enable_zerocopy_send_client=True)
    (bdev,) = gateway.rpc("bdev_nvme_attach_controller", **attach("Nvme0", export)["params"])
    perf_json("-q 8 -o 64k -w randrw -M 50 -d 200 --verify", gateway.export_bdev(bdev))
    assert nic.seen.exists()


@pytest.mark.parametrize("ending", ["answer", "cut"])
def test_a_write_completes_only_when_the_kernel_has_returned_its_buffer(cleanup, make_initiator, nic, ending):
    scripted = cleanup.enter_context(ScriptedTarget(max_h2c_data=32 * KiB))
    queue = make_initiator(prefix=nic.prefix).connect(scripted.export, flags=ZEROCOPY | NO_RECONNECT).queue()
    data = random.Random(2).randbytes(LARGE)
    nic.hold.touch()
    write = queue.submit(Op.WRITE, 0, data=data)
    queue.poll_until(lambda: scripted.disk[:LARGE] == data, "the data")
    # This answer comes after the write's.
    assert queue.read(0, 512) == data[:512]
    if ending == "cut":
        scripted.cut()
        queue.poll(100)
    assert not write.completion
    nic.hold.unlink()
    queue.poll_until(lambda: write.completion, "the write")
    assert bool(write.completion.error) == (ending == "cut")


def test_fio_takes_zero_copy_from_its_job_or_from_spdks_file(target, tmp_path, nic):
    export, fio = target.export(), Fio(tmp_path)
    preload = f"{fio.environment.get('LD_PRELOAD', '')} {nic.env['LD_PRELOAD']}"
    fio.environment = nic.env | fio.environment | {"LD_PRELOAD": preload}
    options = {"impl_name": "posix", "enable_zerocopy_send_client": True}
    config = fio.config({"method": "sock_impl_set_options", "params": options}, attach("Nvme0", export))
    fio.verify(filename="Nvme0n1", spdk_json_conf=config, bs="64k", size="2m")
    nic.seen.unlink()
    fio.verify(filename=filename(export), zerocopy=1, zerocopy_threshold=1, sock_priority=3, size="1m")
    assert nic.seen.exists()
    assert "busy_poll_usecs" in fio.fail(filename=filename(export), prefer_busy_poll=1)


def test_spdks_saved_options_apply_and_outlast_a_restart(make_target, tmp_path):
    saved = json.loads((ROOT / "test/data/spdk-saved.json").read_text())
    saved["subsystems"] = [part for part in saved["subsystems"] if part["subsystem"] == "sock"]
    (tmp_path / "saved.json").write_text(json.dumps(saved))
    target = make_target("--state-dir", tmp_path / "state", start=False).start("-c", tmp_path / "saved.json")
    export = target.export()
    target.kill()
    target.start()
    perf_json("-q 4 -o 64k -w randread -d 20", export)
    assert totals(target, "zerocopy")["sends"] > 0


def test_only_the_options_of_the_default_implementation_apply(make_target):
    target = make_target("--wait-for-rpc")
    target.rpc("sock_set_default_impl", impl_name="uring")
    target.rpc("sock_impl_set_options", impl_name="uring", enable_placement_id=1)
    tune(target, enable_zerocopy_send_server=True).create_transport()
    assert set(poll_groups(target)[0]["transports"][0]) == {"trtype", "placement"}


@pytest.mark.parametrize("reactor", [0, 1])
def test_connections_follow_the_core_of_their_packets_but_leave_no_reactor_idle(
    make_target, cleanup, reactor
):
    target = tune(make_target("--wait-for-rpc", cores=2), enable_placement_id=2)
    export = target.export()
    # On loopback a packet is taken in on the core that sent it.
    cleanup.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
    os.sched_setaffinity(0, [target.cores[reactor]])

    def dial():
        cleanup.enter_context(Queue(export))

    assert dial_in_turn(target, dial, 2)[reactor] == 2
    assert dial_in_turn(target, dial, 18)[reactor] == 12
    assert totals(target, "placement") == {"as_wanted": 12, "for_balance": 8, "without_wish": 0}


def uses_reno(export):
    """Linux has it built in, and allows it to everyone. Returns the count at the target, and at its hosts."""
    filters = (f"{end} = :{export.port}" for end in ("sport", "dport"))
    return [run("ss", "-Htin", "state", "established", each).stdout.split().count("reno") for each in filters]


def test_each_end_takes_its_congestion_control_or_names_what_is_wrong(make_target, tmp_path):
    target, gateway = make_target(), make_target()
    for name, reason in (("nosuch", "no congestion control 'nosuch'"), ("reno" * 10, "at most 15 bytes")):
        with pytest.raises(RpcError, match=reason):
            target.create_transport(congestion_control=name)
    target.create_transport(congestion_control="reno")
    assert target.rpc("nvmf_get_transports")[0]["congestion_control"] == "reno"
    export = target.export()
    gateway.rpc("bdev_nvme_set_options", congestion_control="reno")
    gateway.rpc("bdev_nvme_attach_controller", **attach("Nvme0", export)["params"])
    assert min(uses_reno(export)) > 0
    load = "-q 1 -o 4k -w read -d 1 --congestion-control"
    perf_json(f"{load} reno", export)
    assert "'nosuch'" in run(*perf_command(f"{load} nosuch", export), status=1).stderr
    assert "'nosuch'" in Fio(tmp_path).fail(filename=filename(export), congestion_control="nosuch")


def test_an_option_that_needs_privileges_says_so(make_target):
    ordinary = without("net_admin", "net_raw")
    target = make_target(prefix=ordinary)
    with pytest.raises(RpcError, match=r"needs CAP_NET_ADMIN"):
        target.create_transport(busy_poll_usecs=50, prefer_busy_poll=True)
    with pytest.raises(RpcError, match="need busy_poll_usecs too"):
        target.create_transport(busy_poll_budget=8)
    export = target.export()
    for flags in ("--sock-priority 7", "--busy-poll-usecs 50 --busy-poll-budget 100"):
        refused = run(*ordinary, *perf_command(f"-q 1 -o 4k -w read -d 1 {flags}", export), status=1)
        assert "needs CAP_NET_ADMIN" in refused.stderr
