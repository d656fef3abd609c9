"""The library on Linux's own target, over TCP."""

import os
from errno import EACCES, ENODEV, ENOENT

import pytest

from support import MiB, wait_until
from support.initiator import DATA_DIGEST, HEADER_DIGEST, Ana, Event, Op, check_data_paths, fails


def test_discovery_leads_to_a_subsystem_and_refusals_are_explained(nvmet, initiator):
    export = nvmet.export()
    (entry,) = [entry for entry in initiator.discover(export) if entry.nqn == export.nqn]
    controller = initiator.connect(entry.transport)
    assert controller.info.model == "Linux"
    assert controller.namespaces()[1].capacity == export.size
    assert controller.admin(0x06, 4096, cdw10=1)[1][768:].startswith(export.nqn.encode())
    with fails(ENOENT, "check subnqn"):
        initiator.connect(export.trid + "x")
    nvmet.allow_only(export.nqn, "nqn.2016-06.io.example:friend")
    with fails(EACCES, "does not admit host"):
        initiator.connect(export)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("flags", "block_size", "inline"),
    [(0, 512, 16384), (HEADER_DIGEST | DATA_DIGEST, 4096, 4096)],
)
def test_every_kind_of_io_reaches_the_disk(nvmet, initiator, flags, block_size, inline):
    export = nvmet.export(block_size=block_size, param_inline_data_size=inline)
    queue = initiator.connect(export, flags=flags).queue()
    check_data_paths(queue)
    data = os.urandom(MiB)
    queue.write(8 * MiB, data)
    queue.execute(Op.FLUSH)
    with export.path.open("rb") as backing:
        backing.seek(8 * MiB)
        assert backing.read(MiB) == data
    assert not initiator.events()


def test_namespace_changes_arrive_every_time(nvmet, initiator):
    export = nvmet.export()
    controller = initiator.connect(export)
    for count in (1, 2, 3):
        nvmet.add_namespace(export.nqn, 2, size=MiB)
        initiator.wait_for(Event.ADDED, count)
        queue = controller.queue(nsid=2)
        queue.write(0, bytes(512))
        nvmet.remove_namespace(export.nqn, 2)
        initiator.wait_for(Event.REMOVED, count)
        with fails(ENODEV):
            queue.read(0, 512)


def test_a_load_outlives_a_closed_port_and_a_reset(nvmet, initiator):
    export = nvmet.export()
    controller = initiator.connect(export, keep_alive_ms=5000)  # Each retry waits three of these.
    load = controller.load(depth=4)
    load.advance(10)
    nvmet.shut(export)
    initiator.wait_for(Event.DOWN)
    nvmet.open(export)
    load.advance(10)
    controller.call("reset")
    load.advance(10)
    assert controller.paths()[0].reconnects == 2


def test_a_load_follows_ana_between_two_ports(nvmet, initiator):
    first = nvmet.export()
    ways = [first, nvmet.listen(first.nqn)]
    controller = initiator.connect(first)
    controller.add_path(ways[1])
    namespace = controller.namespaces()[1]
    load = controller.load(depth=4)
    for states in (["inaccessible", "non-optimized"], ["optimized", "inaccessible"]):
        for way, state in zip(ways, states, strict=True):
            (nvmet.port(way) / "ana_groups/1/ana_state").write_text(state)
        expected = [Ana[state.upper().replace("-", "_")] for state in states]
        wait_until(lambda: [path.ana_state for path in controller.paths(namespace)] == expected)  # noqa: B023
        load.advance(10)
    assert not initiator.events()
