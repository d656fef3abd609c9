"""The faults. Each is a generator that strikes, yields how long it lasts, and then mends what it did.

Durations are in keep-alive times. A fault draws all its random numbers whatever the system does, so a seed
always gives the same schedule.
"""

import contextlib
import os
import re
import select
import signal
import time

from support.model.system import DISKS
from support.moves import Mover
from support.process import wait_until
from support.rpc import RpcClient, RpcError
from support.upgrade import daemons, has_ended, upgrade

NAMESPACE_NOT_READY = {"nvme_sct": 0, "nvme_sc": 0x82}  # The library retries it, five times.


def _a_while(rng):
    return rng.choice([0, 0.05, 0.2, 0.6]) * rng.random()


def _around_the_timeouts(rng):
    """Hosts give a path up after 1, the target after 1.25, and writes are sent again after 2.25."""
    return rng.uniform(0.1, 3)


def _some_links(rng, relay):
    chosen = rng.choice([0xFFFF, rng.getrandbits(16)])
    return [link for index, link in enumerate(list(relay.links)) if chosen >> index % 16 & 1]


def remove_namespace(site, rng, nsid):
    site.change("nvmf_subsystem_remove_ns", nsid=nsid)
    yield _a_while(rng)
    site.add_namespace(nsid)


def remove_listener(site, rng, path):
    site.change("nvmf_subsystem_remove_listener", listen_address=site.ways[path].listen_address)
    yield _a_while(rng)
    site.add_listener(site.ways[path])


def remove_host(site, rng, host):
    site.change("nvmf_subsystem_remove_host", host=site.host_nqns[host])
    yield _a_while(rng)
    site.change("nvmf_subsystem_add_host", host=site.host_nqns[host])


def delete_subsystem(site, rng, _):
    site.change("nvmf_delete_subsystem")
    yield _a_while(rng)
    site.create_subsystem()


def flip_ana(site, rng, path):
    where = {"listen_address": site.ways[path].listen_address}
    where |= rng.choice([{}, {"anagrpid": rng.choice(list(DISKS))}])
    state = rng.choice(["inaccessible", "inaccessible", "non_optimized"])
    site.change("nvmf_subsystem_listener_set_ana_state", ana_state=state, **where)
    yield 0.1 + _a_while(rng)
    site.change("nvmf_subsystem_listener_set_ana_state", ana_state="optimized", **where)


def fail_backend(site, rng, nsid):
    kind, params = rng.choice([("failure", {}), ("nvme_failure", NAMESPACE_NOT_READY), ("nomem", {})])
    site.inject(nsid, rng.choice(["all", "all", "read", "write"]), kind, num=rng.randint(1, 100), **params)
    yield 0.1 + _a_while(rng)
    site.release(nsid)


def delay_backend(site, rng, nsid):
    def set_latency(microseconds):
        params = {"delay_bdev_name": f"slow{nsid}", "latency_type": kind, "latency_us": microseconds}
        site.target.rpc("bdev_delay_update_latency", **params)

    def operations():
        (stats,) = site.target.rpc("bdev_get_iostat", name=f"slow{nsid}")["bdevs"]
        return stats[f"num_{kind[4:]}_ops"]

    kind = rng.choice(["avg_write", "avg_write", "avg_read", "p99_write"])
    set_latency(rng.choice([500, 20_000, 300_000]))
    before = operations()
    yield 0.2 + _a_while(rng)
    site.struck["delayed_io"] += max(operations() - before, 0) if kind.startswith("avg") else 0
    set_latency(0)


def strand_writes(site, rng, nsid):
    """Writes stay in the backend while their connections end. They land long after the hosts are back."""
    site.inject(nsid, "write", "pending", num=rng.randint(4, 16))
    yield 0.15
    for host in site.hosts:
        host.order("r")
    yield rng.uniform(0.3, 1)
    site.release(nsid)


def hang_backend(site, rng, nsid):
    site.inject(nsid, "all", "pending", num=rng.randint(1, 4))
    yield _around_the_timeouts(rng)
    site.release(nsid)


def cut(site, rng, path):
    """At once, or at some byte of what is to come."""
    allowance = rng.choice([0, rng.randint(1, 200), rng.randint(1, 100_000)])
    links = _some_links(rng, site.relays[path])
    for link in links:
        link.allowance = allowance
    yield 0.2 if allowance else 0
    for link in links:
        link.cut()


def freeze(site, rng, path):
    """What was held is delivered in the end, also if the host has sent it again by then."""
    ends = rng.choice([["near", "far"], ["near", "far"], ["near"], ["far"]])
    for link in _some_links(rng, site.relays[path]):
        for end in ends:
            link.thawed[getattr(link, end)].clear()
    yield _around_the_timeouts(rng)
    site.relays[path].thaw()
    yield 0.5  # No new freeze splits the backlog: see "Limits" in doc/reliability.md.


def sever(site, rng, path):
    """The relay holds the hosts' commands, closes their ends, and delivers when they have written again."""
    links = list(site.relays[path].links)
    before = site.struck["frozen_bytes"]
    for link in links:
        link.thawed[link.near].clear()
    yield rng.uniform(0.1, 0.2)
    for link in links:
        link.sever()
    site.struck["severed_bytes"] += site.struck["frozen_bytes"] - before
    yield rng.uniform(0.3, 0.6)
    for link in links:
        link.thawed[link.near].set()
    yield 0.1  # A target drops the commands that come together with a close.
    site.relays[path].thaw()


def fragment(site, rng, path):
    site.relays[path].fragmenting = True
    yield 0.1 + _a_while(rng)
    site.relays[path].fragmenting = False


def reset_host(site, rng, host):
    site.hosts[host].order("r")
    yield 0


def cancel_io(site, rng, _):
    next(host for host in site.hosts if host.is_impatient).order("c")
    yield 0


def move_queues(site, rng, _):
    """Back and forth between the reactors."""
    with Mover(site.target, pause=0.002) as mover:
        yield 0.5 + _around_the_timeouts(rng) / 3
    site.struck["moves"] += mover.moves


def upgrade_target(site, rng, _):
    """It is refused while a backend holds I/O. Any other failure is one of the check."""
    try:
        upgrade(site.target, timeout_ms=200)
        site.struck["upgrades"] += 1
    except RpcError as refusal:
        assert re.search("runs as before: .*(200 ms|a reactor does not answer)", str(refusal)), refusal
    site.target.follow_upgrade()
    yield 0


def kill_in_upgrade(site, rng, _):
    """The old or the new process dies at some step, and a little later all that is left of the target."""
    target, old = site.target, site.target.daemon.pid
    before, strikes_old, after = rng.uniform(0, 0.05), rng.random() < 0.5, rng.uniform(0, 0.1)

    def kill(pids):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    with RpcClient(target.socket) as client:
        client.send("heddle_upgrade", timeout_ms=200)
        wait_until(lambda: select.select([client.socket], [], [], 0)[0] or daemons(target) != [old])
        time.sleep(before)
        kill(pid for pid in daemons(target) if (pid == old) == strikes_old)
        time.sleep(after)
    target.process.send_signal(signal.SIGKILL)
    target.wait(status=None)
    wait_until(lambda: has_ended(target), "every process of the target to end")
    target.start()
    yield 0


def stop_process(site, rng, _):
    """SIGSTOP for the target or a host. Nothing may ask it anything meanwhile, so this sleeps."""
    process = rng.choice([site.target.daemon, rng.choice(site.hosts).process])
    process.send_signal(signal.SIGSTOP)
    try:
        time.sleep(rng.choice([_a_while, _around_the_timeouts])(rng) * site.settings.keep_alive)
    finally:
        process.send_signal(signal.SIGCONT)
    yield 0


def kill_target(site, rng, _):
    site.target.kill()
    time.sleep(_a_while(rng) * site.settings.keep_alive / 2)
    site.target.start()
    yield 0


def restart_target(site, rng, _):
    site.target.stop()
    site.target.start()
    yield 0


def swap_paths(site, rng, _):
    """The target starts with each of two files at the other's path, as after a boot that renames disks."""

    def swap():
        first, second, aside = *site.files, site.files[0].with_name("aside")
        first.rename(aside)
        second.rename(first)
        aside.rename(second)

    site.target.kill()
    swap()
    site.target.start()
    time.sleep((0.3 + _a_while(rng)) * site.settings.keep_alive)
    swap()
    wait_until(lambda: not site.target.rpc("heddle_get_pending"), "the disks to be served again")
    yield 0


def cut_power(site, rng, _):
    """The hosts stay up, and do not send acknowledged writes again."""
    site.target.kill()
    with site.settings.storage.power_cut():
        pass
    site.target.start()
    yield 0


# What each fault needs for itself while it lasts: one of a kind of resource.
RESOURCES = {
    "namespace": list(DISKS),
    "listener": [0, 1],
    "host": [0, 1, 2],
    "subsystem": [0],
    "errors": list(DISKS),
    "latency": list(DISKS),
    "relay": [0, 1],
    "pieces": [0, 1],
    "cut": [0, 1],
    "initiator": [0, 1, 2],
    "process": [0],
    "reactors": [0],
}
CONFIGURATION = {"namespace", "listener", "host", "subsystem"}
FAULTS = {
    remove_namespace: "namespace",
    remove_listener: "listener",
    remove_host: "host",
    delete_subsystem: "subsystem",
    flip_ana: "listener",
    fail_backend: "errors",
    strand_writes: "errors",
    hang_backend: "errors",
    delay_backend: "latency",
    cut: "cut",
    freeze: "relay",
    sever: "relay",
    fragment: "pieces",
    reset_host: "initiator",
    cancel_io: "initiator",
    move_queues: "reactors",
    upgrade_target: "process",
    kill_in_upgrade: "process",
    stop_process: "process",
    kill_target: "process",
    restart_target: "process",
    swap_paths: "process",
    cut_power: "process",
}
NEED_A_RELAY = {cut, freeze, sever, fragment}
UPGRADES = {upgrade_target, kill_in_upgrade}
END_THE_TARGET = {kill_target, restart_target, swap_paths, cut_power, *UPGRADES}
