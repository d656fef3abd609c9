"""Reservations: the specification's tables, fencing, notifications and persistence."""

import os
import random
import time

import pytest

from support import KiB, RpcError
from support.backends import export_slow, wait_until_gone
from support.raw import Feature, Io, Status, command, nvme
from support.raw import reservations as r
from support.reservation_model import ReservationModel

CONFLICT = Status.RESERVATION_CONFLICT
KEYS = (0xA, 0xB, 0xC, 0xFEDCBA9876543210)

# What each command needs of the access table, the command, and its data or length.
PROBES = [
    ("r", nvme.blocks(Io.READ, 0, 1), b"", 512),
    ("r", nvme.blocks(Io.COMPARE, 0, 1), bytes(512), 0),
    ("w", nvme.blocks(Io.WRITE, 0, 1), bytes(512), 0),
    ("w", nvme.blocks(Io.WRITE_ZEROES, 0, 1), b"", 0),
    ("w", command(Io.FLUSH, 1), b"", 0),
    ("w", command(Io.FLUSH, nvme.ALL_NAMESPACES), b"", 0),
    ("w", *nvme.deallocate([(0, 1)]), 0),
    ("w", *nvme.copy(8, [(0, 1)]), 0),
]


def hold(host, key, kind, **options):
    host.io.execute(*r.register(r.REGISTER, new_key=key, **options))
    host.io.execute(*r.acquire(r.ACQUIRE, key, kind))


def random_command(generator, model, host):
    """A name and arguments, mostly with the right key so that the state moves."""
    choice = generator.choice
    key = model.keys.get(host, 0xA) if generator.random() < 0.9 else choice(KEYS)
    kind = model.type if model.type and generator.random() < 0.5 else generator.randint(1, 6)
    if generator.random() < (0.25 if host in model.keys else 0.8):
        action = choice((r.REGISTER, r.UNREGISTER, r.REPLACE) + (r.REGISTER,) * 6 * (host not in model.keys))
        return "register", (action, key, choice(KEYS), generator.random() < 0.2)
    if generator.random() < 0.3:
        return "release", (r.CLEAR if generator.random() < 0.15 else r.RELEASE, key, kind)
    action = choice((r.ACQUIRE, r.ACQUIRE, r.PREEMPT, r.PREEMPT_AND_ABORT))
    return "acquire", (action, key, kind, choice((0, *KEYS, *model.keys.values())))


@pytest.mark.parametrize("seed", [1, 2, 3, *(pytest.param(n, marks=pytest.mark.full) for n in range(4, 30))])
def test_random_commands_of_four_hosts_do_as_the_model_says(make_target, connect, seed):
    export = make_target(cores=2).export()
    hosts = {host.identity.id: host for host in (connect(export) for _ in range(4))}
    queues = {name: [host.add_queue(), host.add_queue()] for name, host in hosts.items()}
    generator, model, types_seen = random.Random(seed), ReservationModel(), set()
    for step in range(600):
        actor = generator.choice(list(hosts))
        name, arguments = random_command(generator, model, actor)
        story = f"step {step}: {name}{arguments} with key {model.keys.get(actor)}, holding "
        story += f"{actor in model.holders}; type {model.type}, keys {list(model.keys.values())}"
        status = generator.choice(queues[actor]).execute(*getattr(r, name)(*arguments), status=None).status
        assert status == getattr(model, name)(actor, *arguments), story

        report = r.report(generator.choice(queues[generator.choice(list(hosts))]))
        assert (report.type, report.keys, report.holders) == (model.type, model.keys, model.holders), story
        assert report.generation == model.generation, story
        for name, host in hosts.items():
            needs, entry, data, length = generator.choice(PROBES)
            status = generator.choice(queues[name]).execute(entry, data, length, status=None).status
            assert status == (Status.SUCCESS if needs in model.access(name) else CONFLICT), (story, entry[0])
            assert [entry.type for entry in r.notifications(host)] == model.notifications.pop(name, []), story
        types_seen.add(model.type)
    assert types_seen == set(range(7))


def test_all_six_types_are_offered_and_persistence_only_with_a_place_for_it(target, connect, tmp_path):
    plain = connect(target.export())
    assert plain.controller.oncs >> 5 & 1
    assert plain.namespace().rescap == 0b11111110
    plain.io.execute(*r.register(r.REGISTER, new_key=1, persistence=r.PERSIST))
    report = r.report(plain.io)
    assert (list(report.keys.values()), report.persists) == ([1], False)
    assert "end when the target stops" in target.log
    durable = connect(target.export(namespace={"ptpl_file": str(tmp_path / "ptpl")}))
    assert durable.namespace().rescap == 0b11111111


@pytest.mark.parametrize(
    "leave", [r.register(r.REPLACE, 2, 0), r.register(r.REGISTER, 0, 0, True)], ids=["replace", "ignore"]
)
def test_a_host_changes_its_key_and_unregisters_as_linux_does(target, connect, leave):
    host = connect(target.export())
    hold(host, 1, r.WRITE_EXCLUSIVE)
    host.io.execute(*r.register(r.REGISTER, 0, 2, True))
    host.io.execute(*r.register(r.REPLACE, 1, 0), status=CONFLICT)
    assert r.report(host.io).holders == {host.identity.id}
    host.io.execute(*leave)
    report = r.report(host.io)
    assert (report.type, report.keys) == (0, {})


def test_preempting_a_key_that_nobody_has_is_a_conflict(target, connect):
    export = target.export()
    holder, other = connect(export), connect(export)
    hold(holder, 1, r.WRITE_EXCLUSIVE)
    other.io.execute(*r.register(r.REGISTER, new_key=2))
    other.io.execute(*r.acquire(r.PREEMPT_AND_ABORT, 2, r.WRITE_EXCLUSIVE, victim=3), status=CONFLICT)


def test_a_ptpl_file_that_is_no_regular_file_is_refused(target, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    with pytest.raises(RpcError, match="not a regular file"):
        target.export(namespace={"ptpl_file": str(fifo)})
    assert fifo.is_fifo()


def test_malformed_reservation_commands_change_nothing(target, connect):
    host = connect(target.export())
    hold(host, 1, r.WRITE_EXCLUSIVE)
    before = r.report(host.io)
    for malformed in (
        r.register(3, 1, 2),
        r.register(r.REPLACE, 1, 2, persistence=0b01),
        r.acquire(3, 1, r.WRITE_EXCLUSIVE),
        r.acquire(r.ACQUIRE, 1, 0),
        r.acquire(r.PREEMPT, 1, 7, victim=1),
        r.acquire(r.ACQUIRE, 1, r.WRITE_EXCLUSIVE, ignore_key=True),
        r.release(2, 1, r.WRITE_EXCLUSIVE),
        r.release(r.CLEAR, 1, ignore_key=True),
    ):
        host.io.execute(*malformed, status=Status.INVALID_FIELD)
    entry, data = r.register(r.UNREGISTER, 1)
    host.io.execute(entry, data[:8], status=Status.DATA_SGL_LENGTH_INVALID)
    short_form = command(Io.RESERVATION_REPORT, 1, 1023, 0)
    host.io.execute(short_form, length=4096, status=Status.HOST_IDENTIFIER_INCONSISTENT)
    assert len(host.io.execute(command(Io.RESERVATION_REPORT, 1, 1, 1), length=8).data) == 8
    assert r.report(host.io) == before


def test_a_reservation_belongs_to_the_host_and_to_one_namespace(target, connect):
    export = target.export()
    target.add_namespace(export.nqn, target.create_bdev()[0])
    holder, other = connect(export), connect(export)
    hold(holder, 1, r.EXCLUSIVE_ACCESS)
    assert r.report(other.io).controllers == {holder.identity.id: holder.cntlid}
    holder.close()
    wait_until_gone(target, holder)
    assert other.io.write(0, bytes(512), status=CONFLICT).dnr
    other.io.write(0, bytes(512), nsid=2)
    assert r.report(other.io).controllers == {holder.identity.id: 0xFFFF}
    connect(target.listen(export.nqn), holder.identity).io.write(0, bytes(512))


def test_notifications_raise_an_event_count_up_and_can_be_masked(target, connect):
    export = target.export()
    winner, loser = connect(export), connect(export)
    winner.io.execute(*r.register(r.REGISTER, new_key=1))

    def preempt():
        loser.io.execute(*r.register(r.REGISTER, new_key=2))
        winner.io.execute(*r.acquire(r.PREEMPT, 1, r.WRITE_EXCLUSIVE, victim=2))

    event = loser.request_event()
    preempt()
    preempt()
    assert loser.wait_event(event) == nvme.Event.RESERVATION_LOG
    entries = [(entry.count, entry.type, entry.more, entry.nsid) for entry in r.notifications(loser)]
    assert entries == [(1, r.REGISTRATION_PREEMPTED, 1, 1), (2, r.REGISTRATION_PREEMPTED, 0, 1)]
    loser.set_feature(Feature.RESERVATION_MASK, 1 << 1, nsid=1)
    assert loser.get_feature(Feature.RESERVATION_MASK, nsid=1) == 1 << 1
    event = loser.request_event()
    preempt()
    assert loser.is_pending(event)
    assert r.notifications(loser) == []


def test_after_preempt_and_abort_no_write_of_the_fenced_host_lands(make_target, connect):
    export = export_slow(make_target(cores=2), write=0.5)
    fenced, winner = connect(export), connect(export)
    hold(fenced, 1, r.WRITE_EXCLUSIVE)
    winner.io.execute(*r.register(r.REGISTER, new_key=2))
    queues = [fenced.io, fenced.add_queue()]
    without_data = [queue.submit_write(16, b"\xee" * 8 * KiB, hold=True) for queue in queues]
    start = time.monotonic()
    in_backend = [queue.submit_write(0, b"\xee" * 512) for queue in queues]
    for queue, write in zip(queues, without_data, strict=True):
        queue.wait_r2t(write)
        queue.read(8)

    winner.io.execute(*r.acquire(r.PREEMPT_AND_ABORT, 2, r.WRITE_EXCLUSIVE, victim=1))
    waited = time.monotonic() - start
    seen = winner.io.read(0, 32)
    for queue, early, late in zip(queues, in_backend, without_data, strict=True):
        assert queue.wait(early, status=None).status != Status.SUCCESS or waited >= 0.5
        queue.release(late)
        assert queue.wait(late, status=None).status in (CONFLICT, Status.ABORTED_PREEMPT)
    assert winner.io.read(0, 32) == seen
    assert not any(seen[512:])


@pytest.fixture
def durable(target, tmp_path):
    return target.export("aio", namespace={"ptpl_file": str(tmp_path / "ptpl")})


def test_a_persistent_reservation_outlives_sigkill(target, connect, durable):
    holder, registrant = connect(durable), connect(durable)
    hold(holder, KEYS[-1], r.EXCLUSIVE_ACCESS_REGISTRANTS_ONLY, persistence=r.PERSIST)
    registrant.io.execute(*r.register(r.REGISTER, new_key=2))
    assert holder.get_feature(Feature.RESERVATION_PERSISTENCE, nsid=1) == 1
    before = r.report(holder.io)
    target.restart()
    stranger = connect(durable)
    stranger.io.read(0, status=CONFLICT)
    after = r.report(stranger.io)
    assert (after.type, after.keys, after.holders, after.persists) == (
        before.type,
        before.keys,
        before.holders,
        True,
    )
    connect(durable, registrant.identity).io.write(0, bytes(512))
    connect(durable, holder.identity).io.execute(*r.release(r.CLEAR, KEYS[-1]))
    target.restart()
    assert r.report(connect(durable).io).keys == {}


@pytest.mark.parametrize("way", ["never asked", "register", "feature"])
def test_without_persistence_a_restart_forgets(target, connect, durable, way):
    host = connect(durable)
    hold(host, 1, r.EXCLUSIVE_ACCESS, persistence=0 if way == "never asked" else r.PERSIST)
    if way == "register":
        host.io.execute(*r.register(r.REPLACE, 1, 2, persistence=r.FORGET))
    elif way == "feature":
        host.set_feature(Feature.RESERVATION_PERSISTENCE, 0, nsid=1)
    target.restart()
    report = r.report(connect(durable).io)
    assert (report.type, report.keys, report.persists) == (0, {}, False)


def test_a_change_that_cannot_be_saved_fails_and_changes_nothing(target, connect, tmp_path):
    folder = tmp_path / "folder"
    folder.mkdir()
    host = connect(target.export(namespace={"ptpl_file": str(folder / "ptpl")}))
    hold(host, 1, r.WRITE_EXCLUSIVE, persistence=r.PERSIST)
    before = r.report(host.io)
    folder.rename(tmp_path / "elsewhere")
    host.io.execute(*r.release(r.CLEAR, 1), status=Status.INTERNAL_ERROR)
    assert r.report(host.io) == before


def test_a_damaged_file_or_another_disks_is_refused_and_left_alone(target, connect, durable, tmp_path):
    path = tmp_path / "ptpl"
    hold(connect(durable), 1, r.WRITE_EXCLUSIVE, persistence=r.PERSIST)
    target.rpc("nvmf_subsystem_remove_ns", nqn=durable.nqn, nsid=1)
    saved = path.read_bytes()
    for bdev, content in ((target.create_bdev("aio")[0], saved), (durable.bdev, saved[: len(saved) // 2])):
        path.write_bytes(content)
        with pytest.raises(RpcError, match=str(path)):
            target.add_namespace(durable.nqn, bdev, ptpl_file=str(path))
        assert path.read_bytes() == content


def test_two_namespaces_cannot_share_a_file_even_in_two_subsystems(target, durable, tmp_path):
    for nqn in (durable.nqn, target.export().nqn):
        with pytest.raises(RpcError, match=f"{durable.nqn} has the same ptpl_file"):
            target.add_namespace(nqn, target.create_bdev()[0], ptpl_file=str(tmp_path / "ptpl"))


def test_a_report_waits_for_a_change_that_is_being_saved(connect, durable):
    io = connect(durable).io
    change = io.submit(*r.register(r.REGISTER, new_key=7, persistence=r.PERSIST))
    assert list(r.report(io).keys.values()) == [7]
    io.wait(change)


def test_a_layer_on_a_ram_disk_comes_back_without_its_reservations(make_target, connect, tmp_path):
    target = make_target("--state-dir", tmp_path / "state")
    export = export_slow(target)
    hold(connect(export), 1, r.EXCLUSIVE_ACCESS, persistence=r.PERSIST)
    target.kill()
    target.start()
    connect(export).io.read(0)


def test_the_state_directory_keeps_reservations(make_target, connect, tmp_path):
    target = make_target("--state-dir", tmp_path / "state")
    export = target.export("aio")
    hold(connect(export), 1, r.EXCLUSIVE_ACCESS, persistence=r.PERSIST)
    target.kill()
    target.start()
    connect(export).io.read(0, status=CONFLICT)
