"""The library on shared storage: several paths to our target, and several hosts on one namespace."""

import struct
from errno import EBADE, EXDEV

import pytest

from support import KiB, MiB, wait_until
from support.backends import export_slow
from support.initiator import Ana, Event, Op, Policy, fails
from support.scripted_target import Relay

WRITE_EXCLUSIVE, PREEMPT_AND_ABORT = 1, 2


def connect_all(initiator, ways, **options):
    controller = initiator.connect(ways[0], **options)
    for way in ways[1:]:
        controller.add_path(way)
    return controller


def wait_until_used(relay, load):
    goal = relay.forwarded + MiB
    wait_until(lambda: load.report and relay.forwarded > goal, "I/O to take this path")


def test_a_load_fails_over_and_back_with_no_wait_for_the_keep_alive_time(make_target, cleanup, initiator):
    target = make_target(cores=2)
    export = target.export()
    first, second = (cleanup.enter_context(Relay(way)) for way in (export, target.listen(export.nqn)))
    controller = connect_all(initiator, [first.export, second.export], keep_alive_ms=3_600_000)
    load = controller.load()
    for _ in range(3):
        wait_until_used(first, load)
        first.refusing = True
        first.cut()
        wait_until_used(second, load)
        first.refusing = False
    report = load.close()
    initiator.wait_for(Event.DOWN, 3)
    print(f"the slowest I/O took {1000 * report.longest_wait:.1f} ms")


@pytest.mark.parametrize("policy", Policy)
def test_a_load_follows_ana_and_outlives_a_removed_listener(make_target, initiator, policy):
    target = make_target(cores=2)
    export = target.export(ana_reporting=True)
    ways = [export, target.listen(export.nqn)]
    controller = connect_all(initiator, ways, keep_alive_ms=3_600_000)
    controller.set_policy(policy)
    namespace = controller.namespaces()[1]
    load = controller.load(size=64 * KiB)

    def set_states(*states):
        for way, state in zip(ways, states, strict=True):
            listener = {"nqn": way.nqn, "listen_address": way.listen_address}
            target.rpc("nvmf_subsystem_listener_set_ana_state", **listener, ana_state=state.name.lower())
        wait_until(lambda: tuple(path.ana_state for path in controller.paths(namespace)) == states)

    for _ in range(3):
        set_states(Ana.INACCESSIBLE, Ana.NON_OPTIMIZED)
        load.advance()
        set_states(Ana.INACCESSIBLE, Ana.INACCESSIBLE)
        set_states(Ana.OPTIMIZED, Ana.INACCESSIBLE)
        load.advance()
        set_states(Ana.OPTIMIZED, Ana.OPTIMIZED)
        load.advance()
    assert not initiator.events()
    target.rpc("nvmf_subsystem_remove_listener", nqn=export.nqn, listen_address=export.listen_address)
    initiator.wait_for(Event.DOWN)
    load.advance()


def test_paths_come_and_go_under_load_without_a_retry(target, initiator):
    ways = [target.export()]
    ways.append(target.listen(ways[0].nqn))
    controller = initiator.connect(ways[0])
    load = controller.load(size=512 * KiB, depth=4)
    for _ in range(6):
        controller.add_path(ways[1])
        controller.remove_path(ways[0])
        load.advance(8)
        assert [path.transport for path in controller.paths()] == [ways[1].trid]
        ways.reverse()
    assert load.close().retries == 0


def test_a_namespace_that_is_replaced_is_noticed_through_all_paths(target, initiator):
    export = target.export()
    controller = connect_all(initiator, [export, target.listen(export.nqn)])
    for count in range(1, 6):
        bdev, _ = target.create_bdev()
        target.rpc("nvmf_subsystem_remove_ns", nqn=export.nqn, nsid=1)
        target.add_namespace(export.nqn, bdev, nsid=1)
        initiator.wait_for(Event.ADDED, count)
        wait_until(lambda: all(path.ana_state for path in controller.paths(controller.namespaces()[1])))
    assert [event.type for event in initiator.events()] == [Event.REMOVED, Event.ADDED] * 5


def test_two_targets_with_one_name_and_different_disks_are_not_joined(make_target, initiator):
    first = make_target().export()
    with fails(EXDEV, "same UUID and NGUID"):
        connect_all(initiator, [first, make_target().export(nqn=first.nqn)])


@pytest.mark.parametrize(
    "total", [400, pytest.param(100_000, marks=[pytest.mark.full, pytest.mark.timeout(900)])]
)
def test_four_hosts_lose_no_increment_among_large_writes(make_target, initiator, total):
    export = make_target(cores=2).export()
    hosts = [initiator.connect(export, host_nqn=f"nqn.2016-06.io.example:{index}") for index in range(4)]
    loads = [
        host.load(offset=512 + index * MiB, size=64 * KiB, depth=1, increments=total // 4)
        for index, host in enumerate(hosts)
    ]
    wait_until(lambda: all(load.report.ended for load in loads), timeout=890)
    assert all(load.close().rounds > 0 for load in loads)
    assert struct.unpack_from("Q", hosts[0].queue().read(0, 512)) == (total,)


def test_after_preempt_and_abort_no_write_of_the_fenced_host_lands(make_target, initiator):
    export = export_slow(make_target(cores=2), write=0.05)
    fenced, winner = (
        initiator.connect(export, host_nqn=f"nqn.2016-06.io.example:{key}").queue() for key in (1, 2)
    )
    fenced.execute(Op.REGISTER, other_key=1)
    winner.execute(Op.REGISTER, other_key=2)
    fenced.execute(Op.ACQUIRE, key=1, type=WRITE_EXCLUSIVE)
    # The small ones are with the backend when the preemption comes; the large ones still owe their data.
    sizes = [4 * KiB, 128 * KiB] * 8
    writes = [
        fenced.submit(Op.WRITE, index * 128 * KiB, data=b"x" * size) for index, size in enumerate(sizes)
    ]
    fenced.poll()
    winner.execute(Op.ACQUIRE, key=2, other_key=1, action=PREEMPT_AND_ABORT, type=WRITE_EXCLUSIVE)
    at_preemption = winner.read(0, 2 * MiB)
    fenced.poll_until(lambda: all(io.completion for io in writes))
    with fails(EBADE):
        fenced.write(0, b"y" * 512)
    winner.write(2 * MiB, bytes(512))  # It is as slow as any write that is still under way.
    assert winner.read(0, 2 * MiB) == at_preemption
    for index, io in enumerate(writes):
        assert io.completion.error or at_preemption[index * 128 * KiB] == ord("x")
