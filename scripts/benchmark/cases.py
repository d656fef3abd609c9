"""The five test cases of SPDK's published performance reports, as far as the machines allow."""

import collections
import itertools
from collections.abc import Iterator
from dataclasses import replace

from benchmark import fio, kernel_host
from benchmark.errors import UnavailableError
from benchmark.lab import LINUX, Host
from benchmark.session import Session
from benchmark.targets import Disk, Export, Target, best_transport_options, scratch_disk, start_target
from benchmark.workload import KIB, MIB, WORKLOADS, Workload, size_text

SUBSYSTEMS = 16
CORES = [1, 2, 4, 8, 12, 16, 20, 24, 28, 32, 36, 40]
SMALL_DEPTHS = [1, 8, 32, 64, 128, 256]
LARGE_DEPTHS = [4, 8]
CONNECTIONS = [1, 2, 4, 8, 16, 32]
SWEEP_SIZES = [4 * KIB, 32 * KIB, 128 * KIB, MIB, 16 * MIB, 128 * MIB]
SWEEP_JOBS = [1, 4, 8]
SWEEP_DEPTHS = [1, 8, 32]
SCRATCH_MIB = 256
LOCAL = "local"
FABRIC = "PCIe fabric"


def fitting(session: Session, counts: list[int], cores: int, what: str) -> list[int]:
    if beyond := [count for count in counts if count > cores]:
        session.note(f"{what} from {beyond[0]} to {beyond[-1]}: that side has {cores} of the cores")
    return session.axis([count for count in counts if count <= cores])


def wants_empty(workload: Workload) -> bool:
    """Random writes find the SSDs empty, and the other workloads find them full."""
    return workload.pattern == "randwrite"


def workloads(session: Session, small_only: bool = False) -> Iterator[Workload]:
    """Each with the target's SSDs in the condition that it needs."""
    for workload in WORKLOADS:
        if workload.name in session.options.workloads and not (small_only and workload.size > 4 * KIB):
            session.condition_ssds(session.ssds, empty=wants_empty(workload))
            yield workload


def serve(session: Session, stack: str, transport: str, cores: list[int], workload: Workload) -> Target:
    """One subsystem for each SSD, or for each of as many null devices."""
    if session.ssds.addresses:
        disks = session.ssds.disks(stack)
    else:
        session.note("SSDs, and their preconditioning: no configuration names any, so null devices stand in")
        disks = [Disk("null")] * (2 if session.options.quick else SUBSYSTEMS)
    options = best_transport_options(stack, transport, workload.write_size)
    return start_target(session.lab.target, stack, cores, disks, transport, options)


def share_out(hosts: list[Host], exports: list[Export]) -> list[tuple[Host, list[Export]]]:
    """Each subsystem goes to the initiator that has the fewest, of those that reach its address."""
    shares: dict[int, list[Export]] = collections.defaultdict(list)
    for export in exports:
        if able := [number for number, host in enumerate(hosts) if export.address in host.addresses]:
            shares[min(able, key=lambda number: len(shares[number]))].append(export)
    if not any(shares.values()):
        raise UnavailableError("the initiator reaches no address that has a subsystem")
    return [(hosts[number], share) for number, share in shares.items() if share]


def attach(hosts: list[Host], stack: str, target: Target, queues: int = 0) -> list[fio.Client]:
    return [
        kernel_host.connect(host, share, queues) if stack == LINUX else fio.engine_client(host, stack, share)
        for host, share in share_out(hosts, target.exports)
    ]


def networks(session: Session) -> list[tuple[str, int | None]]:
    config = session.lab.config
    if not config.mtus:
        session.note("TCP at MTU 1500 and 9000: no configuration names NICs and mtus")
    mtus: list[int | None] = [*config.mtus] or [None]
    return [(name, mtu) for name in config.transports for mtu in (mtus if name == "tcp" else [None])]


def set_mtu(session: Session, mtu: int) -> None:
    for host in (session.lab.target, *session.lab.initiators):
        for nic in host.config.nics:
            path = f"/sys/class/net/{nic}/mtu"
            before = host.machine.call("read", path)
            host.machine.call("write", path, str(mtu))
            host.machine.call("write_later", path, before)


def batches(depth: int) -> fio.Options:
    """Without them SPDK's plugin, and not its target, would be the limit."""
    return fio.batches_of(min(32, max(1, depth // 4)))


def target_scaling(session: Session) -> None:
    lab = session.lab
    counts = fitting(session, CORES, len(lab.target.cores), "target-scaling: cores")
    for workload in workloads(session):
        depths = session.axis(SMALL_DEPTHS if workload.size == 4 * KIB else LARGE_DEPTHS)
        for (transport, mtu), count, stack in itertools.product(networks(session), counts, lab.stacks):
            with session.attempt(f"target-scaling, {stack} over {transport}"):
                if mtu:
                    set_mtu(session, mtu)
                target = serve(session, stack, transport, lab.target.cores[:count], workload)
                clients = attach(lab.initiators, stack, target)
                for depth in depths:
                    load = fio.FioLoad(
                        clients, target, replace(workload, depth=depth), options=batches(depth)
                    )
                    network = f"{transport}, MTU {mtu}" if mtu else transport
                    session.measure("target-scaling", stack, network, load, cores=count, depth=depth)


def initiator_scaling(session: Session) -> None:
    lab = session.lab
    host = lab.initiators[0]
    counts = fitting(session, CORES, len(host.cores), "initiator-scaling: threads")
    for workload in workloads(session):
        for transport, stack in itertools.product(lab.config.transports, lab.stacks):
            with session.attempt(f"initiator-scaling, {stack} over {transport}"):
                target = serve(session, stack, transport, lab.target.cores, workload)
                for count in counts:
                    clients = attach([replace(host, cores=host.cores[:count])], stack, target)
                    load = fio.FioLoad(clients, target, workload, jobs=count, options=batches(workload.depth))
                    session.measure("initiator-scaling", stack, transport, load, threads=count)


def one_pair(session: Session) -> tuple[Host, Host]:
    """The target, on an address that the first initiator reaches, and that initiator."""
    client = session.lab.initiators[0]
    return replace(session.lab.target, addresses=client.addresses[:1]), client


def latency(session: Session) -> None:
    server, client = one_pair(session)
    stacks = [*session.lab.stacks, LINUX]
    chosen = [load for load in WORKLOADS if load.name in session.options.workloads and load.size == 4 * KIB]
    for transport, serving, asking in itertools.product(session.lab.config.transports, stacks, stacks):
        with session.attempt(
            f"latency, {'nvmet' if serving == LINUX else asking + ' host'} over {transport}"
        ):
            target = start_target(server, serving, server.cores[:1], [Disk("null")], transport)
            clients = attach([client], asking, target)
            for workload in chosen:
                load = fio.FioLoad(clients, target, replace(workload, depth=1))
                session.measure("latency", f"{serving} target, {asking} host", transport, load)


def connections(session: Session) -> None:
    """The Linux host sends on the queue of the core that submits, so a connection needs a core and a job."""
    lab = session.lab
    cores = min(len(host.cores) for host in lab.initiators)
    for transport in lab.config.transports:
        with session.attempt(f"connections over {transport}"):
            for host in lab.initiators:
                host.machine.need_module(f"nvme-{transport}")
            counts = fitting(session, CONNECTIONS, cores, "connections: connections per subsystem")
            for workload in workloads(session, small_only=True):
                for stack, count in itertools.product([*lab.stacks, LINUX], counts):
                    with session.attempt(f"connections, {stack} over {transport}"):
                        target = serve(session, stack, transport, lab.target.cores, workload)
                        clients = attach(lab.initiators, LINUX, target, queues=count)
                        load = fio.FioLoad(clients, target, replace(workload, depth=32), jobs_per_disk=count)
                        session.measure("connections", stack, transport, load, connections=count)


def placed_loads(
    session: Session, stack: str, network: str, base: fio.FioLoad, rates: dict[str, int]
) -> None:
    """`rates` holds the limit for each workload: half of what the first placement, the local one, reached."""
    workload = base.workload
    if workload.size == 4 * KIB:
        single = replace(base, workload=replace(workload, depth=1), jobs=1, options={"ioengine": "sync"})
        session.measure("placement-latency", stack, network, single)
        deep = replace(base, jobs=8)
        full = session.measure("placement-iops", stack, network, deep, limit=0)
        limit = rates.setdefault(workload.name, max(16, int(full.iops / 2)))
        limited = replace(deep, options=fio.rate_of(limit / 8, workload))
        session.measure("placement-iops", stack, network, limited, limit=limit)
        return
    memory = base.clients[0].host.machine.facts.free_mib * MIB // 4
    crowds = session.axis(list(itertools.product(SWEEP_JOBS, SWEEP_DEPTHS)))
    for size, (jobs, depth) in itertools.product(session.axis(SWEEP_SIZES), crowds):
        if size * jobs * depth > memory:
            session.note(
                f"placement, blocks of {size_text(size)} where they need over a quarter of the memory"
            )
            continue
        load = replace(base, workload=replace(workload, size=size, depth=depth), jobs=jobs)
        session.measure(
            "placement-sweep", stack, network, load, workload.pattern, block=size, jobs=jobs, depth=depth
        )


def placement(session: Session) -> None:
    server, client = one_pair(session)
    lab = session.lab
    scratch = []
    if not session.ssds.addresses:
        session.note("placement on an SSD: no configuration names one, so a file stands in")
        scratch = [scratch_disk(server, SCRATCH_MIB)]
    places = [(LINUX, LOCAL), *itertools.product([*lab.stacks, LINUX], lab.config.transports)]
    if session.lent_ssds.addresses:
        places.append((LINUX, FABRIC))
    else:
        session.note("placement over a PCIe fabric: no configuration names a lent_ssd")
    rates: dict[str, int] = {}
    for workload in workloads(session):
        for stack, network in places:
            with session.attempt(f"placement, {stack} over {network}"):
                if network == LOCAL:
                    (disk,) = scratch or session.ssds.disks(stack, 1)
                    target = Target(server, [])
                    clients = [fio.Client(server, [disk.where], {**kernel_host.ENGINE})]
                elif network == FABRIC:
                    session.condition_ssds(session.lent_ssds, empty=wants_empty(workload))
                    (disk,) = session.lent_ssds.disks(stack)
                    target = Target(server, [])
                    clients = [fio.Client(client, [disk.where], {**kernel_host.ENGINE})]
                else:
                    client.machine.need_module(f"nvme-{network}")
                    disks = scratch or session.ssds.disks(stack, 1)
                    options = best_transport_options(stack, network, workload.write_size)
                    target = start_target(server, stack, server.cores, disks, network, options)
                    clients = attach([client], LINUX, target)
                placed_loads(session, stack, network, fio.FioLoad(clients, target, workload), rates)
