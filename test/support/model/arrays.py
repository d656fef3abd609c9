"""The model check on mirrors and on a disk that moves.

Namespace 1 is a mirror with a superblock. Namespace 2 moves between a file and a mirror without one.
"""

import contextlib
import os
import time

from support.arrays import describe, member_states, wait_in_sync
from support.model import faults
from support.model.check import Check
from support.model.system import DISKS, Site
from support.process import DEADLINE, wait_until
from support.rpc import RpcError
from support.units import KiB, MiB

MIRRORS = {1: "md1", 2: "md2"}
MEMBERS = [(nsid, side) for nsid in MIRRORS for side in "ab"]
SPARE = "EE_spare"
TIMEOUT = 0.4  # In keep-alive times.


class MirroredSite(Site):
    def _state_directory(self):
        return (self.settings.storage.folder if self.settings.storage else self.directory) / "state"

    def _make_disk(self, nsid, kind, size, block_size):
        if nsid not in MIRRORS:
            super()._make_disk(nsid, kind, size, block_size)
            return
        # Small windows and a low bandwidth, so that other faults strike while the members are copied.
        self.target.rpc("bdev_raid_set_options", process_window_size_kb=512, process_max_bandwidth_mb_sec=8)
        superblock = nsid == 1
        for side in "ab":
            self._make_file(f"{nsid}{side}", size + superblock * MiB)
            self.plug(nsid, side)
        self.target.rpc(
            "bdev_raid_create",
            name=MIRRORS[nsid],
            raid_level="raid1",
            base_bdevs=[f"EE_{nsid}{side}" for side in "ab"],
            superblock=superblock,
            io_timeout_ms=int(1000 * TIMEOUT * self.settings.keep_alive),
        )
        if not superblock:
            self.target.create_bdev(kind, size, block_size, name="spare", **self._make_file("spare", size))
            self.target.rpc("bdev_error_create", base_name="spare")

    def plug(self, nsid, side):
        kind, block_size = DISKS[nsid]
        (path,) = (path for path in self.files if path.name == f"disk{nsid}{side}.img")
        self.target.rpc("bdev_error_create", base_name=f"{nsid}{side}")
        self.target.create_bdev(kind, block_size=block_size, path=path, name=f"{nsid}{side}")

    def inject_member(self, member, io_type, error_type="failure", **params):
        name = "EE_{}{}".format(*member)
        # After a restart it may not be there yet, and then it has no fault either.
        with contextlib.suppress(RpcError):
            self.target.rpc(
                "bdev_error_inject_error", name=name, io_type=io_type, error_type=error_type, **params
            )
            if io_type == "clear":
                self.target.rpc("bdev_error_resume_pending", name=name)

    def add_member(self, nsid, name):
        def is_added():
            """After a restart the array looks at the disk, and has to let go of it first."""
            with contextlib.suppress(RpcError):
                return self.target.rpc("bdev_raid_add_base_bdev", raid_bdev=MIRRORS[nsid], base_bdev=name)
            return False

        wait_until(is_added, f"{name} to be added")

    def is_online(self, nsid):
        return describe(self.target, MIRRORS[nsid])["state"] == "online"

    def set_resting(self, is_resting):
        for host in self.hosts:
            host.order("a" if is_resting else "g")
        wanted = self.settings.threads * is_resting
        wait_until(lambda: all(host.order().resting == wanted for host in self.hosts), "the hosts to obey")

    def release(self, nsid):
        if nsid not in MIRRORS:
            super().release(nsid)

    def add_namespace(self, nsid):
        self.change(
            "nvmf_subsystem_add_ns",
            namespace={"bdev_name": MIRRORS.get(nsid, f"EE_slow{nsid}"), "nsid": nsid},
        )

    def moving_disk(self):
        calls = self.target.rpc("framework_get_config", name="nvmf")
        namespaces = [call["params"]["namespace"] for call in calls if "namespace" in call["params"]]
        return next(each["bdev_name"] for each in namespaces if each["nsid"] == 2)

    def start_move(self, bandwidth):
        """Returns the source. It is refused while the mirror is offline, or while a move runs."""
        source = self.moving_disk()
        params = {
            "destination": SPARE if source == MIRRORS[2] else MIRRORS[2],
            "max_bandwidth_mb_sec": bandwidth,
        }
        with contextlib.suppress(RpcError):
            self.target.rpc("heddle_start_move", name=source, force=True, **params)
        return source

    def hold_destination_flushes(self):
        """Until the target ends."""
        for name in [SPARE] if self.moving_disk() == MIRRORS[2] else ["EE_2a", "EE_2b"]:
            self.target.rpc(
                "bdev_error_inject_error", name=name, io_type="flush", error_type="pending", num=10**6
            )

    def has_copied(self, percent):
        """Also true if no move is copying any more."""
        copying = [move for move in self.target.rpc("heddle_get_moves") if move["state"] == "copying"]
        return all(move.get("progress", {}).get("percent", 0) >= percent for move in copying)

    def moves(self):
        return [move["state"] for move in self.target.rpc("heddle_get_moves")]

    def is_moving(self):
        return bool(set(self.moves()) - {"done", "cancelled", "failed"})

    def note_activity(self, when):
        for array in self.target.rpc("bdev_raid_get_bdevs", category="all"):
            if "process" in array:
                self.struck[f"{when}_in_{array['process']['type']}"] += 1
        self.struck[f"{when}_in_move"] += self.is_moving()

    def check_mirrors(self):
        """With the hosts at rest, every mirror becomes whole, and its members are equal."""
        with contextlib.suppress(RpcError):
            self.target.rpc("heddle_cancel_move", name=self.moving_disk())
        wait_until(lambda: not self.is_moving(), "the move to end")
        self.target.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=0)
        for nsid, name in MIRRORS.items():
            array = wait_in_sync(self.target, name, timeout=150)
            self.struck["copied_bytes"] += array["copied_bytes"]
            self.struck["rewritten_reads"] += array["rewritten_reads"]
            offset = array["base_bdevs_list"][0]["data_offset"] * DISKS[nsid][1]
            first, second = (path.read_bytes()[offset:] for path in self.files if path.name[4] == str(nsid))
            assert first == second, f"the members of {name} differ"
        self.target.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=8)


def fail_member(site, rng, member):
    site.inject_member(member, rng.choice(["all", "read", "read", "write"]), num=rng.choice([1, 3, 1000]))
    yield 0.1 + rng.random() / 2
    site.inject_member(member, "clear")


def hang_member(site, rng, member):
    """What it holds lands late, after the mirror has gone on without it."""
    site.inject_member(member, rng.choice(["all", "write"]), "pending", num=rng.randint(1, 8))
    yield rng.uniform(0.5, 3) * TIMEOUT
    site.inject_member(member, "clear")


def unplug_member(site, rng, member):
    """If it was the last that is in sync, the array is offline meanwhile."""
    nsid, side = member
    # Its deletion would wait for an array that waits for the other member.
    site.inject_member((nsid, "a" if side == "b" else "b"), "clear")
    site.target.rpc(f"bdev_{DISKS[nsid][0]}_delete", name=f"{nsid}{side}")
    yield 0.1 + rng.random()
    site.plug(nsid, side)


def replace_member(site, rng, member):
    """By a disk full of garbage."""
    nsid, side = member
    name, other = f"EE_{nsid}{side}", (nsid, "a" if side == "b" else "b")
    pause = rng.random() / 2
    if not site.is_online(nsid) or member_states(site.target, MIRRORS[nsid]) != ["in_sync"] * 2:
        return
    site.inject_member(other, "clear")
    try:
        site.target.rpc("bdev_raid_remove_base_bdev", name=name)
    except RpcError as refusal:
        assert "only member" in str(refusal)
        return
    if not site.is_online(nsid):
        # The other member was dropped a moment ago, so the array cannot start without this one.
        site.add_member(nsid, name)
        return
    (path,) = (path for path in site.files if path.name == f"disk{nsid}{side}.img")
    with path.open("r+b") as file:
        file.seek(MiB)
        file.write(b"\xa5" * 64 * KiB)
        os.fsync(file.fileno())
    site.struck["replaced"] += 1
    yield pause
    # An array that has not started takes a disk only as a candidate, and would not overwrite it.
    end = time.monotonic() + DEADLINE
    while not site.is_online(nsid):
        assert time.monotonic() < end, f"{MIRRORS[nsid]} does not start"
        yield 0.1
    # While its only member hangs or fails, the array cannot save the addition, and a kill would undo that.
    site.inject_member(other, "clear")
    site.add_member(nsid, name)


def scrub(site, rng, nsid):
    with contextlib.suppress(RpcError):
        site.target.rpc("heddle_raid_start_scrub", name=MIRRORS[nsid])
    yield 0.5
    assert not describe(site.target, MIRRORS[nsid]).get("scrub", {}).get("different_blocks"), (
        "a scrub found a difference"
    )


def move_disk(site, rng, _):
    cancels = rng.random() < 0.25
    source = site.start_move(rng.choice([4, 16]))
    yield rng.random()
    if cancels:
        with contextlib.suppress(RpcError):
            site.target.rpc("heddle_cancel_move", name=source)
    yield 0.3


def finish_move(site, rng, _):
    source = site.start_move(1000)
    end = time.monotonic() + 3 * DEADLINE
    while site.is_moving():
        assert time.monotonic() < end, f"the move does not end: {site.target.rpc('heddle_get_moves')}"
        yield 0.1
    site.struck["moved"] += site.moving_disk() != source


def kill_target(site, rng, which):
    site.note_activity("kill")
    yield from faults.kill_target(site, rng, which)


def cut_power(site, rng, which):
    site.note_activity("cut")
    yield from faults.cut_power(site, rng, which)


def cut_in_copies(site, rng, which):
    """The copies are slowed down so that they last until the cut."""
    site.target.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=1, process_window_size_kb=64)
    site.start_move(1)
    yield from replace_member(site, rng, (1, rng.choice("ab")))
    with contextlib.suppress(AssertionError):
        wait_until(lambda: "process" in describe(site.target, MIRRORS[1]), "the rebuild", 5)
    yield from (cut_power if site.settings.storage else kill_target)(site, rng, which)
    site.target.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=8, process_window_size_kb=512)


def _stop_before_the_switch(site):
    """A copy ends with a flush of the destination. Hosts rest until then, since they flush too."""
    site.set_resting(True)
    site.hold_destination_flushes()
    site.start_move(1000)
    wait_until(lambda: site.has_copied(100), "the whole copy", 3 * DEADLINE)
    site.set_resting(False)


def _run_into_the_switch(site):
    site.start_move(1000)
    wait_until(lambda: site.has_copied(80), "the end of the copy", 3 * DEADLINE)


def _run_past_the_switch(site):
    site.start_move(1000)
    wait_until(lambda: not site.is_moving(), "the move to end", 3 * DEADLINE)


def kill_at_the_switch(site, rng, _):
    """In turn: after a move's copy but before its switch, at about the switch, and just after it."""
    approaches = [_stop_before_the_switch, _run_into_the_switch, _run_past_the_switch]
    approach = approaches[(site.struck["switch_lost"] + site.struck["switch_kept"]) % len(approaches)]
    source, delay = site.moving_disk(), rng.choice([0, 0, 0.001, 0.005]) * rng.random()
    approach(site)
    time.sleep(delay)
    site.target.kill()
    if site.settings.storage:
        with site.settings.storage.power_cut():
            pass
    site.target.start()
    has_moved = site.moving_disk() != source
    assert not (has_moved and approach is _stop_before_the_switch), "the disk has moved without a flush"
    site.struck["switch_kept" if has_moved else "switch_lost"] += 1
    yield 0


class ArrayCheck(Check):
    site_class = MirroredSite
    resources = faults.RESOURCES | {"member": MEMBERS, "mirror": list(MIRRORS), "move": [0]}
    fault_resources = faults.FAULTS | {
        **dict.fromkeys([fail_member, hang_member, unplug_member, replace_member], "member"),
        **dict.fromkeys([kill_target, cut_power, cut_in_copies, kill_at_the_switch], "process"),
        scrub: "mirror",
        **dict.fromkeys([move_disk, finish_move], "move"),
    }

    def _audit(self):
        super()._audit()
        self.sites[0].check_mirrors()

    def _wait_for(self, what, look, is_good):
        """A mirror whose last member has failed again and again waits for up to a minute."""
        self.deadline = max(self.deadline, 150)
        return super()._wait_for(what, look, is_good)

    def array_rounds(self, rounds):
        """Each end of the target follows a fault that leaves something to copy."""
        site = self.sites[0]
        end = cut_power if self.settings.storage else kill_target
        for _ in range(rounds):
            hands = [
                [fail_member, hang_member, faults.reset_host],
                [unplug_member, move_disk, end],
                [replace_member, scrub, faults.cancel_io],
                [move_disk, replace_member, fail_member, end, end],
                [hang_member, unplug_member, faults.restart_target],
            ]
            if self.settings.upgrades:
                hands.append([replace_member, move_disk, faults.upgrade_target])
            self._rng.shuffle(hands)
            self._round([(fault, site) for hand in hands for fault in hand], calm=0.2)
        assert self.counts["copied_bytes"] and self.counts["write"], "no member had anything to catch up on"

    def switch_rounds(self, rounds):
        """A move runs to its end while members fail, and then the target ends just as the next one does."""
        site = self.sites[0]
        for _ in range(rounds):
            self._round(
                [(fault, site) for fault in (finish_move, fail_member, fail_member, hang_member)], calm=0.2
            )
            self._round([(kill_at_the_switch, site)], calm=0.1)

    def cut_during_copies(self):
        self._round([(cut_in_copies, self.sites[0])], calm=0.1)

    def soak(self, seconds, progress=lambda: None):
        while not self.rounds or time.monotonic() - self._started < seconds:
            self.array_rounds(1)
            self.switch_rounds(1)
            progress()

    def kill_rounds(self, rounds, progress=lambda: None, fault=kill_target):
        """Each kill follows a fault of a member or the start of a move, or strikes a mirror that is whole."""
        site = self.sites[0]
        for _ in range(rounds):
            first = self._rng.choice([[], [fail_member], [unplug_member], [replace_member], [move_disk]])
            self._round([(kind, site) for kind in [*first, fault]], calm=0.05)
            progress()
        assert self.counts["retry"] and self.counts["write"], "no kill struck any I/O"
