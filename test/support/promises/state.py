"""State directories that a real target left when it was killed, and what that target had been serving.

A sample is a folder with state/, a ptpl_file and served.json. The target runs in a copy of it, and names its
files through /proc/self/cwd. Only the ports differ between a sample and its copy. Since release 0.2, devices/
is a second state directory, whose objects cannot come up here: see devices.py.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import tempfile
from dataclasses import dataclass
from pathlib import Path

from crc32c import crc32c

from support import ceph
from support.arrays import wait_in_sync, wait_moved
from support.control import address, pending, read_journal, without_identifiers, write_journal
from support.keys import HOST_NQN, Key
from support.net import free_port
from support.paths import BUILD, NVMF_TGT
from support.process import run, wait_until
from support.promises import BASELINES, Verdict, devices
from support.raw import Host, Identity, Io, command, guards, reservations
from support.raw.dhchap import Transaction
from support.target import DISCOVERY_NQN, Export, Target
from support.tls import Tunnel, derive, tls_key
from support.units import MiB

HERE = "/proc/self/cwd"
PORTS = {"first": 10001, "second": 10002, "tls": 10003, "referral": 10004, "peer": 10005, "peer2": 10006}
PORTS |= {"found": 10007}
SHARED, PRIVATE, PEER, FOUND = (
    f"nqn.2016-06.io.heddle:{name}" for name in ("shared", "private", "peer", "found")
)
HOSTS = [Identity(f"nqn.2016-06.io.heddle:host{number}", bytes([number] * 16)) for number in (1, 2)]
# By NSID. The first persists in the directory, and the second in its ptpl_file.
RESERVED = {1: reservations.WRITE_EXCLUSIVE, 2: reservations.WRITE_EXCLUSIVE_ALL_REGISTRANTS}
# The other members depend on the machine.
BDEV_FIELDS = ["product_name", "block_size", "num_blocks", "uuid", "claimed", "assigned_rate_limits"]


def _uuid(number):
    return f"00000000-0000-4000-8000-{number:012}"


def _free_ports():
    return dict(zip(PORTS, (port for port in iter(free_port, None) if port > 9999), strict=False))


def _move_ports(text, old, new):
    moves = {str(old[name]): str(new[name]) for name in old}
    return re.sub(r'(?<=[":])\d{5}(?=["\\ ])', lambda port: moves.get(port[0], port[0]), text)


def _move_journal(path, old, new, blanks_identities=True):
    """Ports have five digits, so all lengths stay. A line without a port keeps its checksum."""
    lines = path.read_text().splitlines()
    for index, line in enumerate(lines):
        text = line[9:]
        if blanks_identities:  # The files are made anew for each run.
            text = re.sub(r'"identity":"[^"]*"', lambda found: '"identity":""'.ljust(len(found[0])), text)
        if (text := _move_ports(text, old, new)) != line[9:]:
            lines[index] = f"{crc32c(text.encode()):08x} {text}"
    path.write_text("".join(f"{line}\n" for line in lines))


class Site(contextlib.ExitStack):
    """A target, not yet started, and what its state names: files, keys, modules and another target."""

    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.ports = _free_ports()
        self.keys = {"host": Key(self.folder), "controller": Key(self.folder), "tls": tls_key(self.folder)}
        for name, key in self.keys.items():
            key.path.rename(self.folder / f"{name}.key")
        for name in ("aio", "uring", "left", "right", "before", "after"):
            (self.folder / f"{name}.img").write_bytes(name.encode().ljust(4 * MiB, b"\0"))
        self.peer = self.enter_context(Target(self.folder))
        modules = [f"--module={BUILD}/test/e2e/modules/lib{name}.so" for name in ("guard", "probe", "pair")]
        self.target = self.enter_context(Target(self.folder, "--state-dir=state", *modules, cwd=self.folder))

    def start(self, *flags):
        self.peer.start().export("null", bdev={"uuid": _uuid(9)}, nqn=PEER, port=self.ports["peer"])
        self.peer.listen(PEER, port=self.ports["peer2"])
        self.peer.export("null", bdev={"uuid": _uuid(10)}, nqn=FOUND, port=self.ports["found"])
        self.peer.listen(DISCOVERY_NQN, port=self.ports["found"])
        return self.target.start(*flags)

    def way(self, nqn, port="first"):
        return Export(nqn, "127.0.0.1", self.ports[port])


def _set_up(rpc):
    rpc("nvmf_set_config", discovery_filter="transport", dhchap_digests=["sha256", "sha384"])
    rpc("nvmf_set_max_subsystems", max_subsystems=7)
    rpc("nvmf_set_crdt", crdt1=3)
    rpc("iobuf_set_options", small_pool_count=2048)
    rpc("sock_impl_set_options", impl_name="posix", zerocopy_threshold=8192)
    rpc("sock_set_default_impl", impl_name="posix")
    for method in ("accel", "bdev", "bdev_raid", "bdev_iscsi", "keyring_linux"):
        rpc(f"{method}_set_options")
    rpc("framework_set_scheduler", name="static")
    rpc("bdev_nvme_set_options", keep_alive_timeout_ms=60000)
    rpc("framework_start_init")
    rpc("bdev_nvme_set_hotplug", enable=False)
    for name in ("host", "controller", "tls"):
        rpc("keyring_file_add_key", name=name, path=f"{HERE}/{name}.key")
    rpc("nvmf_create_transport", trtype="TCP", max_queue_depth=256, in_capsule_data_size=8192)


def _make_bdevs(rpc, ports):
    """Those without a UUID get a saved or a derived one, which must come back too."""
    rpc("bdev_null_create", name="Null", num_blocks=2048, block_size=512)
    rpc("bdev_null_resize", name="Null", new_size=8)
    rpc("heddle_qos_set_group", name="tenant", rw_mbytes_per_sec=500, burst_ms=2000)
    rpc("heddle_qos_set_host", host=HOSTS[1].nqn, rw_ios_per_sec=30000)
    rpc("bdev_set_qos_limit", name="Null", rw_ios_per_sec=20000, group="tenant")
    rpc("bdev_enable_histogram", name="Null", enable=True)
    rpc("bdev_examine", name="Null")
    rpc("bdev_malloc_create", name="Ram", num_blocks=512, block_size=4096, uuid=_uuid(1))
    rpc("bdev_aio_create", name="Aio", filename=f"{HERE}/aio.img", block_size=4096, uuid=_uuid(2))
    rpc("bdev_uring_create", name="Uring", filename=f"{HERE}/uring.img", block_size=4096, uuid=_uuid(3))
    rpc("bdev_split_create", base_bdev="Uring", split_count=2)
    latencies = {f"{share}_{way}_latency": 10 for share in ("avg", "p99") for way in ("read", "write")}
    rpc("bdev_delay_create", name="Delay", base_bdev_name="Uringp0", **latencies)
    rpc("bdev_delay_update_latency", delay_bdev_name="Delay", latency_type="p99_read", latency_us=20)
    rpc("bdev_error_create", base_name="Delay")
    rpc("bdev_guard_create", name="Guard", base_bdev_name="Ram")
    rpc("bdev_guard_set", name="Guard", protect=True)
    rpc("bdev_probe_join", settings={"monitor": "here"})
    rpc("bdev_probe_create", image="image")
    for name in ("One", "Two"):
        rpc("bdev_null_create", name=name, num_blocks=2048, block_size=512)
    rpc("bdev_pair_create", name="Pair", base_bdev_name="One", second="Two")  # Its record lists a claim.
    for port in ("peer", "peer2"):
        rpc("bdev_nvme_attach_controller", name="Nvme", subnqn=PEER, hostnqn=HOST_NQN, **address(ports[port]))
    rpc("bdev_nvme_set_multipath_policy", name="Nvmen1", policy="active_active", selector="queue_depth")
    # It saves the path that it finds, too.
    service = {"name": "Found", "hostnqn": HOST_NQN, **address(ports["found"])}
    rpc("bdev_nvme_start_discovery", **service, wait_for_attach=True)


def _make_mirror(site):
    """It has no superblock, so only the state directory knows that its members are in sync."""
    target = site.target
    for number, name in enumerate(("left", "right"), 5):
        file = {"filename": f"{HERE}/{name}.img", "uuid": _uuid(number), "write_cache": True}
        target.rpc("bdev_aio_create", name=name, **file)
    target.rpc(
        "bdev_raid_create", name="Mirror", raid_level="raid1", base_bdevs=["left", "right"], force=True
    )
    wait_in_sync(target, "Mirror")
    # The members differ again, as in each copy of the sample, so a needless rebuild would show.
    with (site.folder / "right.img").open("r+b") as member:
        member.write(b"right")


def _move_a_namespace(target):
    """The namespace keeps the identifiers of a bdev that no longer exists."""
    for number, name in enumerate(("before", "after"), 7):
        target.rpc("bdev_aio_create", name=name, filename=f"{HERE}/{name}.img", uuid=_uuid(number))
    target.rpc("nvmf_subsystem_add_ns", nqn=SHARED, namespace={"bdev_name": "before", "nsid": 4})
    target.rpc("heddle_start_move", name="before", destination="after", force=True)
    assert wait_moved(target, "before")["state"] == "done"
    target.rpc("bdev_aio_delete", name="before")


def _make_subsystems(rpc, ports):
    def add_namespace(nqn, bdev, **fields):
        rpc("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": bdev, **fields})

    def listen(nqn, port, **params):
        rpc("nvmf_subsystem_add_listener", nqn=nqn, listen_address=address(ports[port]), **params)

    rpc("nvmf_create_subsystem", nqn=SHARED, serial_number="SHARED", ana_reporting=True, max_namespaces=8)
    rpc("nvmf_subsystem_allow_any_host", nqn=SHARED, allow_any_host=True)
    add_namespace(SHARED, "Aio", nguid="ab" * 16, eui64="cd" * 8)
    add_namespace(SHARED, "EE_Delay", ptpl_file=f"{HERE}/ptpl.json")
    add_namespace(SHARED, "Null", no_auto_visible=True)
    add_namespace(SHARED, "Nvmen1", nsid=7, uuid=_uuid(4), exclusive=True)
    add_namespace(SHARED, "Mirror", nsid=5)
    rpc("nvmf_ns_add_host", nqn=SHARED, nsid=3, host=HOSTS[0].nqn)
    rpc("nvmf_subsystem_set_ns_ana_group", nqn=SHARED, nsid=7, anagrpid=2)
    listen(SHARED, "first")
    listen(SHARED, "second", ana_state="non_optimized")
    second = {"nqn": SHARED, "listen_address": address(ports["second"])}
    rpc("nvmf_subsystem_listener_set_ana_state", **second, ana_state="inaccessible", anagrpid=2)

    rpc("nvmf_create_subsystem", nqn=PRIVATE, model_number='Sample "2"', min_cntlid=5, max_cntlid=9)
    rpc("heddle_set_loopback_users", nqn=PRIVATE, loopback_users=["4711"])
    add_namespace(PRIVATE, "Guard")
    rpc("nvmf_subsystem_add_host", nqn=PRIVATE, host=HOSTS[0].nqn, psk="tls")
    rpc("nvmf_subsystem_add_host", nqn=PRIVATE, host=HOST_NQN, dhchap_key="controller")
    rpc(
        "nvmf_subsystem_set_keys",
        nqn=PRIVATE,
        host=HOST_NQN,
        dhchap_key="host",
        dhchap_ctrlr_key="controller",
    )
    listen(PRIVATE, "first")
    listen(PRIVATE, "tls", secure_channel=True)

    listen(DISCOVERY_NQN, "first")
    rpc("nvmf_discovery_add_referral", address=address(ports["referral"]))
    rpc("nvmf_publish_mdns_prr")  # It announces no listener on loopback, and so leaves Avahi alone.
    # One change that removes two objects.
    rpc("bdev_null_create", name="Gone", num_blocks=8, block_size=512)
    add_namespace(PRIVATE, "Gone")
    rpc("bdev_null_delete", name="Gone")


def _reserve(site):
    for identity, key in zip(HOSTS, (2**64 - 1, 7), strict=True):
        with Host(site.way(SHARED), identity) as host:
            for nsid, kind in RESERVED.items():
                persist = {"persistence": reservations.PERSIST, "nsid": nsid}
                host.io.execute(*reservations.register(reservations.REGISTER, new_key=key, **persist))
                if identity is HOSTS[0]:
                    host.io.execute(*reservations.acquire(reservations.ACQUIRE, key, kind, nsid=nsid))


def _seen_by(host):
    seen = {}
    for nsid in host.active_namespaces():
        identifiers = {kind: value.hex() for kind, value in host.descriptors(nsid).items()}
        seen[nsid] = {"blocks": host.namespace(nsid).nsze, "identifiers": identifiers}
    for nsid in RESERVED:
        report = reservations.report(host.io, nsid)
        seen[nsid] |= {
            "data": host.io.execute(command(Io.READ, nsid), length=4096).data.rstrip(b"\0").decode(),
            "reservation": [report.type, report.persists, sorted(each.hex() for each in report.holders)],
            "registrants": sorted([hostid.hex(), key] for hostid, key in report.keys.items()),
        }
    return list(seen.items())


def _configuration(rpc):
    sections = [section["subsystem"] for section in rpc("framework_get_subsystems")]
    return [call for name in sections for call in rpc("framework_get_config", name=name)]


def _observe(site):
    """What clients and hosts see. Objects may come back in another order, so lists of them are sorted."""
    rpc = site.target.rpc

    def by(name, items):
        return sorted(items, key=lambda item: json.dumps(item[name], sort_keys=True))

    subsystems = by("nqn", rpc("nvmf_get_subsystems"))
    for subsystem in subsystems:
        subsystem["hosts"] = by("nqn", subsystem["hosts"])
        subsystem["listen_addresses"] = len(subsystem["listen_addresses"])
        subsystem["listeners"] = {
            listener["address"]["trsvcid"]: listener
            for listener in rpc("nvmf_subsystem_get_listeners", nqn=subsystem["nqn"])
        }
    calls = _configuration(rpc)
    for call in calls:
        for learned in ("identity", "namespaces", "uuid_source"):
            call.get("params", {}).pop(learned, None)
    served = {
        "calls": {json.dumps(call, sort_keys=True).replace('"', "'"): True for call in calls},
        "bdevs": {bdev["name"]: {key: bdev[key] for key in BDEV_FIELDS} for bdev in rpc("bdev_get_bdevs")},
        "paths": sorted(len(controller["ctrlrs"]) for controller in rpc("bdev_nvme_get_controllers")),
        "discovery": [service["name"] for service in rpc("bdev_nvme_get_discovery_info")],
        "mdns": rpc("heddle_get_mdns")["state"] != "off",
        "keys": {key["name"]: key["path"] for key in rpc("keyring_get_keys")},
        "subsystems": subsystems,
        "transports": rpc("nvmf_get_transports"),
        "referrals": rpc("nvmf_discovery_get_referrals"),
        "limits": rpc("heddle_qos_get_limits"),
        "arrays": [
            wait_in_sync(site.target, array["name"])["name"]
            for array in rpc("bdev_raid_get_bdevs", category="all")
        ],
        "second member": (site.folder / "right.img").read_bytes().rstrip(b"\0").decode(),
    }
    for identity in HOSTS:
        with Host(site.way(SHARED), identity) as host:
            served[identity.nqn] = {"crdt1": host.controller.crdt1, "namespaces": _seen_by(host)}
    with contextlib.ExitStack() as cleanup:
        admin = guards.knock(cleanup, site.way(PRIVATE))
        Transaction(admin, HOST_NQN, site.keys["host"], site.keys["controller"]).run()
        secret = derive(site.keys["tls"], PRIVATE, HOSTS[0].nqn)
        cleanup.enter_context(Tunnel(site.way(PRIVATE, "tls"), site.folder, *secret)).connect(HOSTS[0])
    text = json.dumps(served)
    for name, port in site.ports.items():
        text = re.sub(rf"(?<=['\"]){port}(?=['\"])", name, text)
    return json.loads(text)


def _losses(old, new, where):
    """A later release may show more members of an object."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            yield from _losses(old[key], new.get(key), f"{where}/{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _losses(*pair, f"{where}/{index}")
    elif old != new:
        yield f"{where} was {old}, and is {new}"


def _device_losses(sample):
    """Each record must be understood, be shown by save_config, and be kept when the journal is rewritten."""
    modules = [f"--module={ceph.MODULE}"] if ceph.MODULE.exists() else []
    with tempfile.TemporaryDirectory() as folder:
        state = shutil.copytree(sample, Path(folder, "state"))
        _move_journal(state / "journal", PORTS, _free_ports(), blanks_identities=False)
        entries = read_journal(state)
        alone = {"CEPH_CONF": os.devnull, "CEPH_ARGS": ""}
        with Target(folder, "--state-dir=state", *modules, cwd=folder, env=alone) as target:
            target.start().rpc("framework_wait_init")
            wait_until(lambda: "it is being restored" not in pending(target).values(), "a try of each object")
            causes, calls = pending(target), _configuration(target.rpc)
            # The next change writes the whole configuration into the new directory.
            state.rename(Path(folder, "earlier"))
            state.mkdir()
            target.create_bdev("null")
        kept = read_journal(state)
    for name, cause in causes.items():
        if not re.search("RDMA|PCIe|cannot read config_file|needs the Ceph module", cause):
            yield f"{name} is not understood: {cause}"
    for key, call in entries.items():
        if call not in calls:
            yield f"{key!r} is not shown as it was saved"
        if kept.get(key) != call:
            yield f"{key!r} was {call}, and is {kept.get(key)}"


@dataclass
class State:
    baseline: Path

    def compare(self):
        with Site() as site:
            shutil.copytree(self.baseline, site.folder, dirs_exist_ok=True)
            _move_journal(site.folder / "state/journal", PORTS, site.ports)
            try:
                site.start().rpc("framework_wait_init")
                wait_until(lambda: not pending(site.target), "the restore to end")
                served = _observe(site)
            except Exception as error:
                if site.target.process:  # It may be on its way out, with a status that is not 0.
                    site.target.process.send_signal(signal.SIGTERM)
                    site.target.wait(status=None)
                return Verdict([f"{self.baseline.name} is not served: {error}\n{site.target.log}"])
        expected = json.loads((self.baseline / "served.json").read_text())
        without_identifiers(expected["subsystems"], "Guard")
        losses = list(_losses(expected, served, self.baseline.name))
        if self.baseline.name != "state-0.1.0":
            losses += _device_losses(self.baseline / "devices")
        return Verdict(losses)

    def record(self):
        with Site() as site:
            state, rpc = site.folder / "state", site.start("--wait-for-rpc").rpc
            _set_up(rpc)
            earlier = (state / "journal").read_bytes()
            _make_bdevs(rpc, site.ports)
            _make_mirror(site)
            _make_subsystems(rpc, site.ports)
            _move_a_namespace(site.target)
            _reserve(site)
            served = _observe(site)
            site.target.kill()
            _move_journal(state / "journal", site.ports, PORTS)
            (state / "journal.new").write_bytes(earlier)  # As a crash leaves it. It must not be read.
            shutil.rmtree(self.baseline, ignore_errors=True)
            shutil.copytree(state, self.baseline / "state")
            shutil.copy(site.folder / "ptpl.json", self.baseline)
        write_journal(self.baseline / "devices", devices.HARDWARE | devices.CEPH, separators=(",", ":"))
        (self.baseline / "served.json").write_text(json.dumps(served, indent=1, sort_keys=True) + "\n")


def every_release(baselines=BASELINES):
    """The earlier releases' samples, and last that of this release, whether or not it is recorded."""
    current = baselines / f"state-{run(NVMF_TGT, '--version').stdout.split()[-1]}"
    return [State(path) for path in (*sorted(set(baselines.glob("state-*")) - {current}), current)]
