"""The library while our target is killed, stopped, or cut off."""

import time
from errno import ENODEV, ENOTCONN, ETIMEDOUT

import pytest

from support import MiB, wait_until
from support.backends import controller_ids, wait_until_gone
from support.initiator import FOREVER, NO_RECONNECT, Event, Op, PathState, fails
from support.scripted_target import Relay


@pytest.fixture
def export(target):
    """A file, on a target that grants short keep-alive times."""
    target.create_transport(min_kato=1000)
    return target.export("aio")


def test_a_verified_load_outlives_ten_kills(target, export, initiator):
    controller = initiator.connect(export, reconnect_delay_ms=20)
    loads = [controller.load(), controller.load(offset=MiB, size=MiB, depth=2)]
    for _ in range(10):
        target.restart()
        for load in loads:
            load.advance(10)
    assert controller.paths()[0].reconnects == 10
    assert not initiator.events(Event.REMOVED, Event.ADDED, Event.PATH_LOST)


def test_a_queue_that_was_idle_through_restarts_works_again(target, export, initiator):
    queue = initiator.connect(export, loss_timeout_ms=FOREVER, reconnect_delay_ms=20).queue()
    queue.write(0, b"x" * 512)
    for count in (1, 2):
        target.restart()
        initiator.wait_for(Event.UP, count)
    assert queue.read(0, 512) == b"x" * 512


def test_a_ram_disk_that_comes_back_empty_is_another_namespace(target, initiator):
    queue = initiator.connect(target.export("malloc")).queue()
    target.kill()
    io = queue.submit(Op.READ, 0, 512)
    queue.poll()
    target.restart()
    with fails(ENODEV):
        queue.finish(io)
    assert initiator.wait_for(Event.ADDED).ns != queue.namespace.handle


def test_a_stopped_target_is_noticed_and_slows_no_other_controller(target, export, make_target, initiator):
    healthy = initiator.connect(make_target().export()).queue()
    controller = initiator.connect(export, keep_alive_ms=1000)
    queue = controller.queue()
    with target.process.frozen():
        held = [queue.submit(Op.WRITE, index * MiB, data=bytes([index]) * MiB) for index in range(8)]
        queue.poll_until(lambda: healthy.read(0, 512) and initiator.events(Event.DOWN))
        assert "no answer to Keep Alive in 1000 ms" in initiator.events(Event.DOWN)[0].message
        for _ in range(100):
            queue.poll()
            healthy.read(0, 512)
        assert not any(io.completion for io in held)
    for index, io in enumerate(held):
        assert queue.finish(io) == queue.read(index * MiB, MiB)


def test_the_keep_alive_time_is_read_back_from_the_target(target, initiator):
    assert initiator.connect(target.export(), keep_alive_ms=2000).paths()[0].keep_alive_ms == 10_000


def test_an_idle_application_keeps_its_controller(target, export, connect, initiator):
    controller = initiator.connect(export, keep_alive_ms=1000)
    queue = controller.queue()
    for _ in range(2):  # Hosts that come later, with the same time, and that send nothing.
        silent = connect(export, kato=1000, enable=False)
        silent.admin.expect_close()
        wait_until_gone(target, silent)
    assert controller_ids(target, export) == [controller.paths()[0].controller_id]
    queue.read(0, 512)
    assert not initiator.events()


def test_after_silence_a_write_is_retried_only_when_the_old_controller_has_ended(
    target, export, cleanup, initiator
):
    relay = cleanup.enter_context(Relay(export))
    controller = initiator.connect(relay.export, keep_alive_ms=600_000, io_timeout_ms=1000)
    old = controller.paths()[0].controller_id
    queue = controller.queue()
    relay.silence()
    queue.write(0, b"x" * 512)
    assert old not in controller_ids(target, export)
    assert queue.read(0, 512) == b"x" * 512


def test_a_write_that_fails_with_its_namespace_still_holds_back_the_next(target, export, cleanup, initiator):
    relay = cleanup.enter_context(Relay(export))
    controller = initiator.connect(relay.export, keep_alive_ms=600_000, io_timeout_ms=2000)
    old = controller.paths()[0].controller_id
    controller.add_path(target.listen(export.nqn))
    queue = controller.queue()
    relay.silence()
    write = queue.submit(Op.WRITE, data=b"x" * 512)
    queue.poll()
    target.rpc("nvmf_subsystem_remove_ns", nqn=export.nqn, nsid=1)
    with fails(ENODEV):
        queue.finish(write)
    target.add_namespace(export.nqn, export.bdev)
    initiator.wait_for(Event.ADDED)
    queue.write(0, b"y" * 512)
    assert old not in controller_ids(target, export)


def test_the_loss_timeout_ends_the_wait_and_a_reset_starts_again(target, export, initiator):
    controller = initiator.connect(export, loss_timeout_ms=500)
    queue = controller.queue()
    start = time.monotonic()
    target.kill()
    with fails(ENOTCONN, export.nqn):
        queue.read(0, 512)
    assert time.monotonic() - start >= 0.5
    initiator.wait_for(Event.CONTROLLER_LOST)
    target.restart()
    with fails(ENOTCONN):
        queue.read(0, 512)
    with fails(ENOTCONN):
        controller.queue()
    controller.call("reset")
    queue.read(0, 512)


def test_with_no_reconnect_the_first_failure_is_final(target, export, initiator):
    controller = initiator.connect(export, flags=NO_RECONNECT)
    queue = controller.queue()
    target.restart()
    with fails(ENOTCONN, "closed the connection"):
        queue.read(0, 512)
    wait_until(lambda: controller.paths()[0].state == PathState.LOST)
    assert not controller_ids(target, export)


def test_io_can_fail_fast_while_reconnecting_goes_on(target, export, initiator):
    queue = initiator.connect(export, fast_fail_timeout_ms=100, loss_timeout_ms=FOREVER).queue()
    target.kill()
    for _ in range(2):
        with fails(ENOTCONN):
            queue.read(0, 512)
    target.restart()
    initiator.wait_for(Event.UP)
    queue.read(0, 512)


def test_a_load_outlives_resets_and_cut_connections(export, cleanup, initiator):
    relay = cleanup.enter_context(Relay(export))
    controller = initiator.connect(relay.export, reconnect_delay_ms=5)
    load = controller.load(size=256 * 1024, depth=4)
    for count in range(1, 6):
        controller.call("reset")
        load.advance(8)
        relay.cut()
        initiator.wait_for(Event.UP, 2 * count)
        load.advance(8)


def test_the_target_can_tell_a_reset_from_a_crash(target, export, initiator):
    controller = initiator.connect(export)
    queue = controller.queue()
    queue.read(0, 512)
    controller.call("reset")
    queue.read(0, 512)
    wait_until(lambda: "disconnected" in target.ctl("status").stdout)
    assert "the host reset it" in target.ctl("status").stdout


def test_resetting_a_stopped_target_ends(target, export, initiator):
    controller = initiator.connect(export, connect_timeout_ms=1000)
    with target.process.frozen(), fails(ETIMEDOUT):
        controller.call("reset")
    initiator.wait_for(Event.UP)


def test_disconnecting_from_a_stopped_target_ends(target, export, initiator):
    controller = initiator.connect(export)
    with target.process.frozen():
        controller.call("disconnect")
    wait_until(lambda: not controller_ids(target, export))
