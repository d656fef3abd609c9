"""Random pairs of configurations: the hosts of what stays go on, and the end is a start from the second."""

import contextlib
import copy
import random
import socket

import pytest

from support import DISCOVERY_NQN, Export, MiB, free_port
from support.backends import latencies
from support.control import HOST, NQN, address, entry, snapshot, write_config
from support.keys import Key
from support.raw import Host, Identity, Load

DISKS, SUBSYSTEMS, PORTS, NSIDS = range(6), range(3), range(3), (1, 2, 3, 4)
HOSTS = range(3)
STATES = ("optimized", "non_optimized")
WITHOUT_KEY = 0  # The host that does the I/O.

# Each choice, and the values that it may take. None: the object is absent.
CHOICES = {("disk", n): [None, *["aio"] * 6, "cached", "uring", "null"] for n in DISKS}
CHOICES |= {("layer", n): [None, None, None, "delay", "error", "split"] for n in DISKS}
CHOICES |= {("latency", n): [1e-6, 2e-6] for n in DISKS}
CHOICES |= {("size", n): [2048, 4096] for n in DISKS}
CHOICES |= {("limit", n): [None, {"rw_ios_per_sec": 90000}, {"r_mbytes_per_sec": 900}] for n in DISKS}
CHOICES |= {("tenant", n): [None, None, "a", "b"] for n in DISKS}
CHOICES |= {("rate", name): [0, 80000, 90000] for name in ("a", "b", "host")}
CHOICES |= {("place", n): [None, *((s, nsid) for s in SUBSYSTEMS for nsid in NSIDS)] for n in DISKS}
CHOICES |= {("group", n): [None, 1, 2] for n in DISKS}
CHOICES |= {("viewers", n): [None, None, (0,), (0, 1), (1,)] for n in DISKS}
CHOICES |= {("subsystem", s): [None, *["A"] * 8, "B"] for s in SUBSYSTEMS}
CHOICES |= {("open", s): [False, True] for s in SUBSYSTEMS}
CHOICES |= {("users", s): [None, ["1000"], ["any"]] for s in SUBSYSTEMS}
CHOICES |= {("host", s, WITHOUT_KEY): [None, (), (), ()] for s in SUBSYSTEMS}
CHOICES |= {("host", s, h): [None, (), (0,), (1,), (0, 1), (1, 0)] for s in SUBSYSTEMS for h in HOSTS[1:]}
CHOICES |= {("listener", s, p): [None, *STATES] for s in SUBSYSTEMS for p in PORTS}
CHOICES |= {("second", s, p): [None, *STATES] for s in SUBSYSTEMS for p in PORTS}
CHOICES |= {("key", k): [0, 0, 1] for k in (0, 1)}
CHOICES |= {("referral",): [None, False, True], ("discovery",): [None, False], ("timeout",): [None, 1, 2]}


class World:
    """Turns choices into a file, and tells which I/O two sets of choices must leave alone."""

    def __init__(self, directory):
        self.directory = directory
        self.ports = [free_port() for _ in PORTS]
        self.keys = [Key(directory), Key(directory)]
        for n in DISKS:
            (directory / f"{n}.img").write_bytes(bytes(MiB))

    def bdevs(self, choices, n):
        """The entries of a disk and its layer, and the name of the upper bdev."""
        kind, layer, name = choices["disk", n], choices["layer", n], f"disk{n}"
        common = {"name": name, "uuid": f"00000000-0000-4000-8000-{n + 1:012}"}
        if kind == "null":
            made = [entry("bdev_null_create", **common, num_blocks=choices["size", n], block_size=512)]
        else:
            method = "bdev_uring_create" if kind == "uring" else "bdev_aio_create"
            made = [entry(method, **common, filename=f"{self.directory}/{n}.img", write_cache=kind != "aio")]
        if layer == "delay":
            delays = latencies(choices["latency", n], 1e-6)
            return [
                *made,
                entry("bdev_delay_create", name=f"slow{n}", base_bdev_name=name, **delays),
            ], f"slow{n}"
        if layer == "error":
            return [*made, entry("bdev_error_create", base_name=name)], f"EE_{name}"
        if layer == "split":
            split = entry("bdev_split_create", base_bdev=name, split_count=2, split_size_blocks=1024)
            return [*made, split], f"{name}p1"
        return made, name

    @staticmethod
    def places(choices):
        """{(subsystem, NSID): disk}"""
        wishes = {choices["place", n]: n for n in DISKS if choices["disk", n] and choices["place", n]}
        return {place: n for place, n in wishes.items() if choices["subsystem", place[0]]}

    def subsystem(self, choices, s):
        nqn = f"{NQN}{s}"
        users = {"loopback_users": choices["users", s]} if choices["users", s] else {}
        own = {"serial_number": choices["subsystem", s], "allow_any_host": choices["open", s], **users}
        yield entry("nvmf_create_subsystem", nqn=nqn, ana_reporting=True, max_namespaces=4, **own)
        for h in HOSTS:
            if (keys := choices["host", s, h]) is not None:
                uses = dict(zip(("dhchap_key", "dhchap_ctrlr_key"), (f"key{k}" for k in keys), strict=False))
                yield entry("nvmf_subsystem_add_host", nqn=nqn, host=f"{HOST}{h}", **uses)
        for (where, nsid), n in self.places(choices).items():
            if where != s:
                continue
            fields = {"nsid": nsid, "bdev_name": self.bdevs(choices, n)[1], "anagrpid": choices["group", n]}
            fields["no_auto_visible"] = choices["viewers", n] is not None
            yield entry("nvmf_subsystem_add_ns", nqn=nqn, namespace=fields)
            for h in choices["viewers", n] or ():
                yield entry("nvmf_ns_add_host", nqn=nqn, nsid=nsid, host=f"{HOST}{h}")
        for p in PORTS:
            if state := choices["listener", s, p]:
                second = choices["second", s, p]
                groups = [{"ana_group": 2, "ana_state": second}] if second not in (None, state) else []
                where = {"nqn": nqn, "listen_address": address(self.ports[p])}
                yield entry("nvmf_subsystem_add_listener", **where, ana_state=state, ana_states=groups)

    def entries(self, choices):
        if choices["timeout",]:
            yield entry("bdev_nvme_set_options", timeout_us=choices["timeout",] * 10**7)
        for k in (0, 1):
            yield entry("keyring_file_add_key", name=f"key{k}", path=str(self.keys[choices["key", k]].path))
        disks = [n for n in DISKS if choices["disk", n]]
        for name in sorted({choices["tenant", n] for n in disks} - {None}):
            yield entry("heddle_qos_set_group", name=name, rw_ios_per_sec=choices["rate", name])
        if choices["rate", "host"]:
            yield entry("heddle_qos_set_host", host=f"{HOST}0", rw_ios_per_sec=choices["rate", "host"])
        for n in disks:
            yield from self.bdevs(choices, n)[0]
            limit = (choices["limit", n] or {}) | (
                {"group": choices["tenant", n]} if choices["tenant", n] else {}
            )
            if limit:
                yield entry("bdev_set_qos_limit", name=f"disk{n}", **limit)
        yield entry("nvmf_create_transport", trtype="TCP")
        if choices["referral",] is not None:
            yield entry(
                "nvmf_discovery_add_referral", address=address(8009), secure_channel=choices["referral",]
            )
        if choices["discovery",] is not None:
            yield entry("nvmf_subsystem_allow_any_host", nqn=DISCOVERY_NQN, allow_any_host=False)
        for s in filter(lambda s: choices["subsystem", s], SUBSYSTEMS):
            yield from self.subsystem(choices, s)

    def ways(self, choices):
        """{(subsystem, NSID, port): what must be equal for its I/O to go on} for the host without a key."""
        found = {}
        for (s, nsid), n in self.places(choices).items():
            viewers = choices["viewers", n]
            is_admitted = choices["open", s] or choices["host", s, WITHOUT_KEY] is not None
            if is_admitted and choices["disk", n] != "null" and WITHOUT_KEY in (viewers or HOSTS):
                stack = (n, choices["disk", n], choices["layer", n], viewers is None, choices["subsystem", s])
                found |= {(s, nsid, p): stack for p in PORTS if choices["listener", s, p]}
        return found

    def steady_exports(self, first, second):
        """One way to each namespace that both give the host. Taking a host off a list disconnects it."""
        before, after = self.ways(first), self.ways(second)
        ways = {
            (s, nsid): p
            for (s, nsid, p), stack in before.items()
            if after.get((s, nsid, p)) == stack
            and not (first["host", s, WITHOUT_KEY] is not None and second["host", s, WITHOUT_KEY] is None)
        }
        return [Export(f"{NQN}{s}", "127.0.0.1", self.ports[p], nsid=nsid) for (s, nsid), p in ways.items()]


def unordered(value):
    if isinstance(value, dict):
        return {name: unordered(member) for name, member in value.items()}
    return sorted(map(unordered, value), key=repr) if isinstance(value, list) else value


def observe(target):
    """What is in effect. The saved calls may spell defaults out, so only what they alone tell is taken."""
    seen = copy.deepcopy(snapshot(target))
    saved = [call for section in seen.pop("config") for call in section]
    telling = ("nvmf_ns_add_host", "bdev_nvme_set_options", "keyring_file_add_key")
    seen["saved"] = [call for call in saved if call["method"] in telling]
    fields = [call["params"]["namespace"] for call in saved if call["method"] == "nvmf_subsystem_add_ns"]
    seen["masked"] = [each["bdev_name"] for each in fields if each.get("no_auto_visible")]
    seen["limits"] = target.rpc("heddle_qos_get_limits")
    return unordered(seen)


def change(generator, choices):
    """Mostly a few choices, so that much stays; sometimes all."""
    share = generator.choice([0.05, 0.1, 0.1, 0.2, 0.3, 1]) if choices else 1
    return {
        name: generator.choice(values) if generator.random() < share else choices[name]
        for name, values in CHOICES.items()
    }


@contextlib.contextmanager
def verified_io(exports):
    with contextlib.ExitStack() as stack:
        hosts = [stack.enter_context(Host(export, Identity(f"{HOST}{WITHOUT_KEY}"))) for export in exports]
        loads = [
            stack.enter_context(Load(host.io, way.nsid)) for host, way in zip(hosts, exports, strict=True)
        ]
        yield
        for load in loads:
            load.advance()


@pytest.mark.parametrize(
    ("seed", "pairs"), [(1, 20), *(pytest.param(seed, 50, marks=pytest.mark.full) for seed in range(2, 12))]
)
def test_random_pairs_under_io_end_as_a_fresh_start_does(make_target, tmp_path, cleanup, seed, pairs):
    generator, world = random.Random(seed), World(tmp_path)
    busy = cleanup.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    refused = entry("nvmf_subsystem_add_listener", nqn=DISCOVERY_NQN, listen_address=address(busy))
    first = change(generator, None)
    seed_file = write_config(tmp_path / "first.json", *world.entries(first))
    target = make_target("--state-dir", tmp_path / "state", "-c", seed_file, cores=2)
    results, loads = {}, 0
    for number in range(pairs):
        second = change(generator, first)
        path = write_config(tmp_path / f"{number}.json", *world.entries(second))
        if generator.random() < 0.3:
            before, failing = (
                observe(target),
                write_config(tmp_path / "failing.json", *world.entries(second), refused),
            )
            # The way back may take the host off a list too.
            exports = [
                way
                for way in world.steady_exports(first, second)
                if way in world.steady_exports(second, first)
            ]
            with verified_io(exports):
                (line,) = target.ctl("apply", "--prune", failing, status=1).stderr.splitlines()
            assert "in use" in line and observe(target) == before
        exports = world.steady_exports(first, second)
        with verified_io(exports):
            target.ctl("apply", "--prune", path)
        assert target.ctl("diff", "--prune", path).stdout == ""
        results[path], first, loads = observe(target), second, loads + len(exports)
    target.kill()
    target.start().rpc("framework_wait_init")
    assert observe(target) == results[path], "the state has it too"
    target.stop()
    assert loads >= pairs // 2
    for path, result in results.items():
        fresh = make_target("-c", path, cores=2)
        assert observe(fresh) == result, path.name
        fresh.stop()
