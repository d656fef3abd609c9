"""One namespace handle over a TCP path and an RDMA path."""

from support.initiator import Event, Policy, check_data_paths


def test_a_load_uses_both_transports_and_outlives_either(nvmet, rdma, initiator):
    tcp = nvmet.export()
    ways = [tcp, nvmet.listen(tcp.nqn, rdma.address, "RDMA")]
    controller = initiator.connect(tcp, keep_alive_ms=5000)
    controller.add_path(ways[1])
    controller.set_policy(Policy.ROUND_ROBIN)
    queue = controller.queue()
    check_data_paths(queue)
    assert 0 < queue.counters.bounces < queue.counters.commands, "only RDMA bounces"
    load = controller.load(depth=4)
    for count, way in enumerate(ways, 1):
        nvmet.shut(way)
        initiator.wait_for(Event.DOWN, count)
        load.advance(10)
        nvmet.open(way)
        initiator.wait_for(Event.UP, count)
        load.advance(10)
