"""When the library sends a command again, and on which path. The targets are scripted."""

import time
from errno import (
    EALREADY,
    EBUSY,
    ECANCELED,
    ECONNABORTED,
    EIO,
    ENODEV,
    EXDEV,
)

import pytest

from support import wait_until
from support.initiator import (
    NO_RECONNECT,
    Ana,
    Event,
    Op,
    PathState,
    Policy,
    fails,
)
from support.raw import nvme
from support.raw.nvme import Admin, Io
from support.scripted_target import NQN, answer, hang_up, ignore

FENCE = 0xD0


ONCE = {
    "raw": {"op": Op.RAW, "opcode": Io.FLUSH},
    "compare and write": {"op": Op.COMPARE_AND_WRITE, "data": bytes(512), "expected": bytes(512)},
    "register": {"op": Op.REGISTER, "other_key": 1},
    "acquire": {"op": Op.ACQUIRE, "key": 1, "type": 1},
    "release": {"op": Op.RELEASE, "key": 1, "type": 1},
}


@pytest.mark.parametrize("case", ONCE)
def test_what_must_not_be_sent_twice_has_an_unknown_outcome(scripted, initiator, case):
    count = 2 if case == "compare and write" else 1
    scripted.instance, scripted.script = b"1", [ignore] * (count - 1) + [hang_up]
    queue = initiator.connect(scripted.export).queue()
    with fails(ECONNABORTED, "outcome unknown"):
        queue.execute(**ONCE[case])
    queue.read(0, 512)
    assert len(scripted.commands) == count + 1


def test_a_reservation_report_changes_nothing_and_is_sent_again(scripted, initiator):
    def answer(link, command):
        return link.data(command.cid, b"r" * 64) + link.response(command.cid)

    scripted.script = [hang_up, answer]
    queue = initiator.connect(scripted.export).queue()
    assert queue.finish(queue.submit(Op.REPORT, length=64)) == b"r" * 64


def test_an_admin_command_that_loses_its_connection_has_an_unknown_outcome(scripted, initiator):
    scripted.admin_script[0xC0] = hang_up
    with fails(ECONNABORTED, "outcome unknown"):
        initiator.connect(scripted.export).admin(0xC0)


def test_a_command_that_times_out_is_retried_on_a_new_connection(scripted, initiator):
    scripted.instance, scripted.script = b"1", [ignore]
    queue = initiator.connect(scripted.export, io_timeout_ms=400).queue()
    queue.write(0, b"x" * 512)
    assert scripted.disk[:512] == b"x" * 512
    assert "no answer to command 01h" in initiator.wait_for(Event.DOWN).message


def test_after_silence_a_write_waits_out_the_granted_keep_alive_time_and_a_read_does_not(
    make_scripted, initiator
):
    target = make_scripted(keep_alive_ms=600_000, script=[ignore, ignore])
    queue = initiator.connect(target.export, keep_alive_ms=1000, io_timeout_ms=400).queue()
    write, read = queue.submit(Op.WRITE, data=bytes(512)), queue.submit(Op.READ, 512, 512)
    queue.finish(read)
    queue.poll(1500)
    assert target.count(Io.WRITE) == 1
    queue.call("cancel")
    with fails(ECANCELED):
        queue.finish(write)
    queue.submit(Op.WRITE, data=bytes(512))
    queue.read(0, 512)
    assert target.count(Io.WRITE) == 1, "the next write must not be overtaken by the one given up"


@pytest.mark.parametrize("instance", [b"1", None], ids=["heddle", "other"])
def test_a_write_also_waits_for_the_time_that_a_held_up_keep_alive_may_add(
    make_scripted, initiator, instance
):
    target = make_scripted(instance=instance, script=[ignore])
    beats, held = [], 2 if instance else 1  # A Heddle target gets one more, at once.

    def hold_one_up(link, command):
        beats.append(1)
        return ignore(link, command) if len(beats) == held else link.response(command.cid)

    target.admin_script[Admin.KEEP_ALIVE] = hold_one_up
    target.admin_script[FENCE] = answer(1)
    start = time.monotonic()
    queue = initiator.connect(target.export, keep_alive_ms=1200, io_timeout_ms=200).queue()
    assert beats or not instance, "a Keep Alive must come before any I/O queue"
    wait_until(lambda: len(beats) >= held)
    queue.write(0, bytes(512))
    assert target.commands[-1].time - start >= 2.9


@pytest.mark.parametrize("same_process", [False, True])
def test_a_write_moves_to_another_target_only_after_the_keep_alive_time(
    make_scripted, initiator, same_process
):
    first = make_scripted(instance=b"1", keep_alive_ms=600_000 if same_process else 1000, script=[hang_up])
    second = make_scripted(instance=b"1" if same_process else b"2")
    controller = initiator.connect(first.export, flags=NO_RECONNECT)
    controller.add_path(second.export)
    controller.queue().write(0, bytes(512))
    assert same_process or second.commands[0].time - first.commands[0].time >= 1


HEDDLE = {"instance": b"1", "boot_id": b"boot", "is_exclusive": True}
SUCCESSORS = {  # The target, what it changes as it hangs up, and whether the write waits.
    "not Heddle": ({}, {}, True),
    "the same process": (HEDDLE, {}, False),
    "a process that refuses Fence": (HEDDLE, {"admin_script": {FENCE: answer(1)}}, True),
    "a process that has yet to answer": (HEDDLE, {"admin_script": {FENCE: ignore}}, True),
    "a restart": (HEDDLE, {"instance": b"2"}, False),
    "a restart on shared storage": (HEDDLE, {"instance": b"2", "is_exclusive": False}, True),
    "a restart on an unknown kernel": (HEDDLE | {"boot_id": b""}, {"instance": b"2"}, True),
    "another machine at the address": (HEDDLE, {"instance": b"2", "boot_id": b"other"}, True),
}


@pytest.mark.parametrize("case", SUCCESSORS)
def test_after_a_close_a_write_skips_its_wait_only_with_proof(make_scripted, initiator, case):
    attributes, changes, waits = SUCCESSORS[case]
    target = make_scripted(keep_alive_ms=600_000, **attributes)
    target.script = [lambda link, command: vars(target).update(changes) or hang_up(link, command)]
    queue = initiator.connect(target.export).queue()
    write = queue.submit(Op.WRITE, data=bytes(512))
    for _ in range(3):
        queue.read(0, 512)
    if waits:
        assert target.count(Io.WRITE) == 1
    else:
        queue.finish(write)


def lose(initiator, first, second, io):
    """A queue with a path to each target, and an I/O on which the first has hung up."""
    first.script.insert(0, hang_up)
    controller = initiator.connect(first.export)
    controller.add_path(second.export)
    queue = controller.queue()
    lost = queue.submit(**io)
    queue.poll()
    wait_until(lambda: first.commands)
    return queue, lost


@pytest.mark.parametrize("same_process", [False, True])
@pytest.mark.parametrize("ending", ["cancelled", "refused"])
def test_a_write_that_failed_after_a_close_holds_back_the_next_only_on_another_target(
    make_scripted, initiator, ending, same_process
):
    first = make_scripted(instance=b"1", keep_alive_ms=600_000, ana_state=1)
    second = make_scripted(instance=b"1" if same_process else b"2", ana_state=3)
    first.script = [answer(0x281)] if ending == "refused" else []
    queue, write = lose(initiator, first, second, {"op": Op.WRITE, "data": bytes(8192)})
    if ending == "cancelled":
        queue.call("cancel")
    with fails(ECANCELED if ending == "cancelled" else EIO):
        queue.finish(write)
    queue.write(0, b"x" * 512)
    assert first.disk[:512] == b"x" * 512, "the target that has the old write keeps the order itself"

    first.ana_state, second.ana_state = 3, 1
    second.raise_event(nvme.Event.ANA_CHANGED)
    queue.controller.remove_path(first.export)
    queue.read(0, 512)
    other = queue.controller.queue()
    other.submit(Op.WRITE, data=b"y" * 512)
    other.read(0, 512)
    assert second.count(Io.WRITE) == same_process


def fail_a_write(queue, target):
    """Leaves a fence from which only `target` is exempt."""
    target.script = [hang_up, answer(0x281)]
    with fails(EIO):
        queue.write(0, bytes(512))


@pytest.mark.parametrize("policy", [Policy.ROUND_ROBIN, Policy.QUEUE_DEPTH])
def test_a_write_takes_the_path_that_need_not_wait(make_scripted, initiator, policy):
    first, second = make_scripted(instance=b"1", keep_alive_ms=600_000), make_scripted(instance=b"2")
    controller = initiator.connect(first.export)
    queue = controller.queue()
    fail_a_write(queue, first)
    controller.add_path(second.export)
    controller.set_policy(policy)
    wait_until(lambda: queue.read(0, 512) and second.count(Io.READ))
    for _ in range(4):
        queue.write(0, bytes(512))
    assert (first.count(Io.WRITE), second.count(Io.WRITE)) == (2 + 4, 0)


OTHER_DISK = {1: b"other"}
HEIRS = {  # The new controller's target (None for the old one), its options, and whether its write waits.
    "the same path": (None, {}, False),
    "the same process": ({"instance": b"1"}, {}, False),
    "another host": (None, {"host_nqn": "nqn.2016-06.io.example:other"}, True),
    "another target": ({"instance": b"2"}, {}, True),
    "the same NQN and ID": ({"namespaces": OTHER_DISK}, {}, True),
    "the same identifiers": ({"subnqn": NQN + "2"}, {}, True),
    "another disk": ({"subnqn": NQN + "2", "namespaces": OTHER_DISK}, {}, False),
}


@pytest.mark.parametrize("connects_first", [False, True])
@pytest.mark.parametrize("case", HEIRS)
def test_the_wait_after_a_failed_write_outlives_its_controller(
    make_scripted, initiator, case, connects_first
):
    attributes, options, waits = HEIRS[case]
    first = make_scripted(instance=b"1", keep_alive_ms=600_000)
    second = make_scripted(**attributes) if attributes else first
    old = initiator.connect(first.export).queue()
    fail_a_write(old, first)
    heir = initiator.connect(second.export, **options) if connects_first else None
    old.close()
    old.controller.call("disconnect")
    queue = (heir or initiator.connect(second.export, **options)).queue()
    second.commands.clear()
    queue.submit(Op.WRITE, data=bytes(512))
    queue.read(0, 512)
    assert second.count(Io.WRITE) == (not waits)


def test_an_inherited_wait_ends(make_scripted, initiator):
    first, second = make_scripted(keep_alive_ms=1000), make_scripted()
    old = initiator.connect(first.export).queue()
    fail_a_write(old, first)
    old.close()
    old.controller.call("disconnect")
    initiator.connect(second.export).queue().write(0, bytes(512))
    assert second.commands[0].time - first.commands[0].time >= 1


@pytest.mark.parametrize("same_process", [False, True])
def test_an_unknown_outcome_is_reported_when_a_read_on_any_path_would_show_it(
    make_scripted, initiator, same_process
):
    first = make_scripted(instance=b"1", keep_alive_ms=600_000 if same_process else 1000)
    second = make_scripted(instance=b"1" if same_process else b"2")
    queue, io = lose(initiator, first, second, ONCE["raw"])
    with fails(ECONNABORTED):
        queue.finish(io)
    assert same_process or time.monotonic() - first.commands[0].time >= 1


def test_an_idle_controller_is_kept_alive_and_a_mute_one_is_given_up(scripted, initiator):
    beats = []
    scripted.admin_script[Admin.KEEP_ALIVE] = lambda link, command: (
        beats.append(1) or link.response(command.cid)
    )
    initiator.connect(scripted.export, keep_alive_ms=1000, flags=NO_RECONNECT)
    wait_until(lambda: len(beats) >= 2)
    scripted.admin_script[Admin.KEEP_ALIVE] = ignore
    assert "no answer to Keep Alive in 1000 ms" in initiator.wait_for(Event.CONTROLLER_LOST).message
    assert [event.type for event in initiator.events()] == [
        Event.DOWN,
        Event.PATH_LOST,
        Event.CONTROLLER_LOST,
    ]


def test_io_does_not_reach_a_namespace_that_was_replaced_during_a_reconnect(scripted, initiator):
    def replace(link, command):
        scripted.namespaces[1] = b"\x22" * 16
        return hang_up(link, command)

    scripted.script = [replace]
    controller = initiator.connect(scripted.export)
    with fails(ENODEV, "other data"):
        controller.queue().write(0, b"x" * 512)
    initiator.wait_for(Event.UP)
    assert [event.type for event in initiator.events(Event.REMOVED, Event.ADDED)] == [
        Event.REMOVED,
        Event.ADDED,
    ]
    assert scripted.count(Io.WRITE) == 1
    assert controller.queue().read(0, 512) == bytes(512)


def test_destroying_a_queue_waits_until_the_target_can_no_longer_fill_its_buffers(scripted, initiator):
    scripted.script = [ignore]
    controller = initiator.connect(scripted.export, io_timeout_ms=300)
    queue = controller.queue()
    start = time.monotonic()
    queue.submit(Op.READ, 0, 512)
    queue.poll()
    queue.close()
    assert time.monotonic() - start >= 0.25
    initiator.wait_for(Event.DOWN)
    assert scripted.count(Io.READ) == 1


def test_errors_that_may_pass_are_retried_a_few_times_and_others_are_not(scripted, initiator):
    queue = initiator.connect(scripted.export).queue()
    scripted.script = [answer(0x82), answer(0x300), answer(0x21)]
    queue.execute(Op.FLUSH)
    for status in (0x4082, 0x281):
        scripted.script = [answer(status)]
        with fails(EIO, f"status {status & 0x7FF:03x}h"):
            queue.execute(Op.FLUSH)
    assert queue.counters.retries == 3


def test_paths_that_disagree_are_refused(make_scripted, initiator):
    target = make_scripted()
    controller = initiator.connect(target.export)
    with fails(EXDEV, "namespace 1 has"):
        controller.add_path(make_scripted(namespaces={1: b"other"}).export)
    with fails(EXDEV, "namespace 1 has"):
        controller.add_path(make_scripted(namespaces={2: target.namespaces[1]}).export)
    with fails(EXDEV, "leads to subsystem"):
        controller.add_path(make_scripted(subnqn=NQN + "2").export)
    with fails(EALREADY):
        controller.add_path(target.export)
    with fails(EBUSY, "last path"):
        controller.remove_path(target.export)
    assert len(controller.paths()) == 1 and not initiator.events()
    controller.queue().read(0, 512)


def test_a_path_that_comes_back_with_other_data_stays_out_of_use(make_scripted, initiator):
    first, second = make_scripted(), make_scripted()
    controller = initiator.connect(first.export)
    controller.add_path(second.export)
    queue = controller.queue()
    first.namespaces[1] = b"other"
    first.cut()
    wait_until(lambda: "other identifiers" in controller.paths()[0].last_error)
    queue.write(0, bytes(512))
    assert not first.commands and controller.paths()[0].state != PathState.LIVE


def test_each_policy_chooses_as_it_says(make_scripted, initiator):
    targets = [make_scripted(ana_state=state) for state in (2, 1, 1)]
    controller = initiator.connect(targets[0].export)
    for target in targets[1:]:
        controller.add_path(target.export)
    queue = controller.queue()

    def spread(policy):
        controller.set_policy(policy)
        for target in targets:
            target.commands.clear()
        for _ in range(10):
            queue.read(0, 512)
        return [len(target.commands) for target in targets]

    assert spread(Policy.ACTIVE_PASSIVE) == [0, 10, 0]
    assert spread(Policy.ROUND_ROBIN) == [0, 5, 5]
    controller.set_policy(Policy.ACTIVE_PASSIVE)
    held = []
    targets[1].script = [lambda link, command: held.append((link, command.cid)) or b""]
    slow = queue.submit(Op.FLUSH)
    queue.poll_until(lambda: held)
    assert spread(Policy.QUEUE_DEPTH) == [0, 0, 10]
    link, cid = held[0]
    link.send(link.response(cid))
    queue.finish(slow)


def test_io_follows_ana_from_a_status_and_from_an_event(make_scripted, initiator):
    first, second = make_scripted(ana_state=1), make_scripted(ana_state=2)
    controller = initiator.connect(first.export)
    controller.add_path(second.export)
    queue = controller.queue()
    first.ana_state = 3
    queue.write(0, b"x" * 512)
    assert second.disk[:512] == b"x" * 512
    second.ana_state = 3
    io = queue.submit(Op.FLUSH)
    queue.poll_until(
        lambda: {path.ana_state for path in controller.paths(queue.namespace)} == {Ana.INACCESSIBLE}
    )
    assert not io.completion
    first.ana_state = 1
    first.raise_event(nvme.Event.ANA_CHANGED)
    queue.finish(io)
    assert first.count(Io.FLUSH) == 1


def test_a_namespace_that_is_announced_before_it_is_listed_is_found(scripted, initiator):
    """As with nvmet. The second namespace appears once the event's scan has read the list."""

    class Late(dict):
        def __iter__(self):
            listed = list(super().__iter__())
            self[2] = b"\x22" * 16
            return iter(listed)

    initiator.connect(scripted.export)
    scripted.namespaces = Late(scripted.namespaces)
    scripted.raise_event(nvme.Event.NAMESPACE_CHANGED)
    initiator.wait_for(Event.ADDED)
