"""Ten times the objects cost at most 15 times the daemon's processor time. With -s, it prints the figures."""

import pytest

from support import Export, free_port
from support.control import HOST, NQN, address, entry, write_config
from support.raw import Host

BATCH = 100
ROUNDS = 5

pytestmark = pytest.mark.full


def run_all(target, calls):
    """In batches of one size, so that the system calls for each object do not depend on timing."""
    calls = [{"id": number, **call} for number, call in enumerate(calls)]
    for start in range(0, len(calls), BATCH):
        answers = target.rpc_batch(calls[start : start + BATCH])
        assert [answer for answer in answers if "result" not in answer] == []


def cost(target, calls):
    before = target.process.cpu_seconds()
    run_all(target, calls)
    return target.process.cpu_seconds() - before


def null(name):
    return entry("bdev_null_create", name=name, num_blocks=8, block_size=512)


def subsystems(count):
    return [entry("nvmf_create_subsystem", nqn=f"{NQN}-{n}", allow_any_host=True) for n in range(count)]


def exports(count, port):
    calls = subsystems(count)
    for n in range(count):
        calls += [
            null(f"null{n}"),
            entry("nvmf_subsystem_add_ns", nqn=f"{NQN}-{n}", namespace={"bdev_name": f"null{n}"}),
            entry("nvmf_subsystem_add_listener", nqn=f"{NQN}-{n}", listen_address=address(port)),
        ]
    return calls


def delete_subsystems(target, count):
    run_all(target, exports(count, free_port()))
    return [cost(target, (entry("nvmf_delete_subsystem", nqn=f"{NQN}-{n}") for n in range(count)))]


def delete_bdevs(target, count):
    run_all(target, exports(count, free_port()))
    return [cost(target, (entry("bdev_null_delete", name=f"null{n}") for n in range(count)))]


def add_and_remove(target, count, prefix, **params):
    def each(verb):
        return (entry(f"{prefix}_{verb}_host", nqn=NQN, host=f"{HOST}-{n}", **params) for n in range(count))

    return [cost(target, each("add")), cost(target, each("remove"))]


def allowed_hosts(target, count):
    target.rpc("nvmf_create_subsystem", nqn=NQN)
    return add_and_remove(target, count, "nvmf_subsystem")


def saved_allowed_hosts(target, count):
    return allowed_hosts(target, count)


def namespace_hosts(target, count):
    target.export("null", nqn=NQN, namespace={"no_auto_visible": True})
    return add_and_remove(target, count, "nvmf_ns", nsid=1)


def discovery_log(target, count):
    port = free_port()
    run_all(target, exports(count, port))
    with Host.discovery(Export(NQN, "127.0.0.1", port)) as host:
        before = target.process.cpu_seconds()
        assert len(host.discovery_entries()) == count
        return [target.process.cpu_seconds() - before]


def unused_bdev(target, count):
    run_all(target, exports(count, free_port()))
    return [cost(target, [null("unused"), entry("bdev_null_delete", name="unused")] * BATCH) / BATCH]


# The last does the same work at both sizes, so it gets less room.
LIMITS = {
    delete_subsystems: 15,
    delete_bdevs: 15,
    allowed_hosts: 15,
    saved_allowed_hosts: 15,
    namespace_hosts: 15,
    discovery_log: 15,
    unused_bdev: 3,
}


@pytest.mark.parametrize("work", LIMITS, ids=lambda work: work.__name__)
def test_the_cost_of_management_grows_no_faster_than_the_configuration(make_target, tmp_path_factory, work):
    def measure(count):
        directory = tmp_path_factory.mktemp("scale")
        settings = [
            entry("nvmf_set_max_subsystems", max_subsystems=count + 1),
            entry("nvmf_create_transport", trtype="TCP"),
        ]
        state = ["--state-dir", directory / "state"] if work is saved_allowed_hosts else []
        config = write_config(directory / "config.json", *settings)
        # How long a reactor would spin depends on timing, not on the work.
        target = make_target("-c", config, "--idle-spin", 0, *state)
        costs = work(target, count)
        target.stop()
        return costs

    # Other processes disturb single rounds. A quadratic cost is beyond the limit in every round.
    for _ in range(ROUNDS):
        pairs = list(zip(measure(1000), measure(10000), strict=True))
        print(work.__name__, *(f"{1e3 * a:.2f} ms, {1e3 * b:.2f} ms: {b / a:.1f};" for a, b in pairs))
        if all(large <= LIMITS[work] * small for small, large in pairs):
            return
    pytest.fail(f"seconds for 1,000 and for 10,000 objects: {pairs}")
