"""The driver: rounds of overlapping faults, each followed by an audit."""

import collections
import contextlib
import random
import time
from types import SimpleNamespace

from support.model import faults, trend
from support.model.system import PATHS, Settings, Site
from support.moves import Mover
from support.paths import SANITIZED, THREAD_SANITIZED
from support.process import DEADLINE, wait_until
from support.units import KiB

OPERATIONS = [
    *("read", "write", "flush", "write_zeroes", "trim"),
    *("compare", "compare_and_write", "mismatch", "shared_increment"),
]
# What must be seen in a run, and a fault that brings it about.
EFFECTS = {
    "shared_race_lost": faults.delay_backend,
    "backend_error": faults.fail_backend,
    "delayed_io": faults.delay_backend,
    "namespace_missing": faults.remove_namespace,
    "outcome_unknown": faults.strand_writes,
    "retry": faults.strand_writes,
    "new_ram_disk": faults.kill_target,
    "path_down": faults.remove_listener,
    "path_inaccessible": faults.flip_ana,
    "cut_in_transfer": faults.cut,
    "frozen_bytes": faults.freeze,
    "severed_bytes": faults.sever,
    "fragments": faults.fragment,
    "moves": faults.move_queues,
    "upgrades": faults.upgrade_target,
}
MOST_EXTRA_ROUNDS = 20
MEMORY_NEEDS_SECONDS = 600


class Check:
    """Use it in a `with` block: soak() or other rounds, and then summary(). A failure names the seed."""

    site_class, fault_resources, resources = Site, faults.FAULTS, faults.RESOURCES

    def __init__(self, directory, seed, settings=None, deadline=DEADLINE):
        self._stack = contextlib.ExitStack()
        self.seed, self.settings, self.deadline = seed, settings or Settings(), deadline
        names = ["mortal", "steady"][: 1 + self.settings.steady_target]
        self.sites = [self.site_class(name, directory, self.settings) for name in names]
        self.dealt = collections.Counter()
        self.history = collections.deque(maxlen=60)
        self.samples = collections.defaultdict(list)  # Of each process, at each audit.
        self.rounds = 0
        self.memory_was_judged = False
        self._rng = random.Random(seed)
        self._now = 0  # The schedule's own clock, which does not depend on how long anything takes.
        self._active = []
        self._baselines, self._counts = {}, {}
        self._started = time.monotonic()

    def __enter__(self):
        try:
            for site in self.sites:
                self._stack.enter_context(site).open(self.seed)
            self._audit()
        except BaseException as failure:
            self.__exit__(type(failure), failure, None)
            raise
        return self

    def __exit__(self, kind, failure, _):
        try:
            if failure:
                raise failure
            for host in self._hosts():
                host.finish()
            self._stack.close()
        except Exception as cause:
            raise AssertionError(f"{self._evidence()}\nseed {self.seed} failed: {cause}") from cause
        finally:
            for site in self.sites:
                if (target := getattr(site, "target", None)) and target.process:
                    with contextlib.suppress(AssertionError):
                        target.kill()
            self._stack.close()

    def _evidence(self):
        logs = [
            f"--- target {site.name} ---\n{site.target.log[-6000:]}"
            for site in self.sites
            if hasattr(site, "target")
        ]
        return "\n".join([*logs, "--- the last faults ---", *self.history])

    def _hosts(self):
        return [host for site in self.sites for host in site.hosts]

    def _note(self, text):
        self.history.append(f"{time.strftime('%T')} {time.monotonic() - self._started:8.3f} {text}")

    def _check_processes(self):
        for site in self.sites:
            if not site.target.process.running:
                site.target.wait(status=None)
                raise AssertionError(f"target {site.name} has ended")
            for host in site.hosts:
                host.check()

    # ---- The schedule ----

    def _step(self, entry):
        self._active.remove(entry)
        self._note(f"{entry.site.name}: {entry.name} {entry.which}, step {entry.step}")
        entry.step += 1
        if (duration := next(entry.steps, None)) is not None:
            entry.due = self._now + duration
            self._active.append(entry)

    def _pass_time(self, duration):
        end = self._now + duration
        while True:
            entry = min(self._active, key=lambda entry: entry.due, default=None)
            until = min(end, entry.due) if entry else end
            time.sleep((until - self._now) * self.settings.keep_alive)
            self._now = until
            self._check_processes()
            if not entry or entry.due > end:
                return
            self._step(entry)

    def _mend(self, is_in_the_way):
        while due := [entry.due for entry in self._active if is_in_the_way(entry)]:
            self._pass_time(max(due) - self._now + 1e-9)

    def _deal(self, fault, site):
        resource = self.fault_resources[fault]
        which = self._rng.choice(self.resources[resource])

        def is_in_the_way(entry):
            both = {entry.resource, resource}
            same = (entry.resource, entry.which) == (resource, which)
            return entry.site is site and (same or ("subsystem" in both and both <= faults.CONFIGURATION))

        self._mend(is_in_the_way)
        steps = fault(site, random.Random(self._rng.random()), which)
        entry = SimpleNamespace(name=fault.__name__, site=site, resource=resource, which=which, steps=steps)
        entry.step = 0
        self._active.append(entry)
        self._step(entry)
        self.dealt[entry.name] += 1

    def _kinds(self):
        kinds = [kind for kind in faults.FAULTS if self.settings.storage or kind is not faults.cut_power]
        kinds = [kind for kind in kinds if self.settings.upgrades or kind not in faults.UPGRADES]
        if self.settings.trtype != "TCP" or len(self.sites[0].target.cores) < 2:
            kinds.remove(faults.move_queues)
        return [kind for kind in kinds if self.sites[0].relays or kind not in faults.NEED_A_RELAY]

    def _round(self, deals, calm=1.5, during=None):
        """Deal pairs of a fault and a site, let all of them end, and audit."""
        for host in self._hosts():
            host.order("g")
        for host in self._hosts():
            wait_until(lambda host=host: host.order().resting == 0, f"{host.name} to go on", self.deadline)
        with during or contextlib.nullcontext():
            self._pass_time(calm)
            for fault, site in deals:
                self._pass_time(self._rng.expovariate(10))
                self._deal(fault, site)
            self._mend(lambda _: True)
        self._audit()
        self.rounds += 1

    def _calm_round(self):
        """A reset sends a lost command again, and a fault excuses errors. Here there is neither."""
        errors = self.counts["backend_error"]
        self._round([], calm=0.5)
        assert self.counts["backend_error"] == errors, "I/O failed without a fault"

    # ---- The audit ----

    def _wait_for(self, what, look, is_good):
        end = time.monotonic() + self.deadline
        while not is_good(seen := look()):
            self._check_processes()
            assert time.monotonic() < end, f"{what}: {seen}"
            time.sleep(0.02)
        return seen

    def _audit(self):
        self._note("audit")
        for host in self._hosts():
            host.order("a")
        for host in self._hosts():
            self._counts[host] = self._wait_for(
                f"no progress for {host.name}, though the faults have stopped",
                host.order,
                lambda report: report.resting == self.settings.threads and report.good_paths == PATHS,
            ).counts
        for site in self.sites:
            expected = self._baselines.get(site) or site.holdings_at_rest()
            self._baselines[site] = self._wait_for(
                f"not everything has returned at {site.name}: it should hold {expected}",
                lambda site=site: self._steady_holdings(site),
                lambda held, expected=expected: held and expected.items() <= held.items(),
            )
            for name, process in site.processes().items():
                self.samples[name].append((process.resident_bytes(), process.open_descriptors()))

    def _steady_holdings(self, site):
        """The first figures are the measure of all later ones, so they must not be of a passing moment."""
        held = site.holdings()
        if site in self._baselines:
            return held
        time.sleep(0.2 * self.settings.keep_alive)
        return held if held == site.holdings() else None

    # ---- The runs ----

    @property
    def counts(self):
        total = collections.Counter()
        for counts in [*self._counts.values(), *(site.struck for site in self.sites)]:
            total.update(counts)
        return total

    def _missing(self):
        wanted = OPERATIONS + [name for name, cause in EFFECTS.items() if cause in self._kinds()]
        return [name for name in wanted if not self.counts[name]]

    def _deck(self):
        deck = [
            (kind, site)
            for kind in self._kinds()
            for site in self.sites
            if site.name == "mortal" or kind not in faults.END_THE_TARGET
        ]
        self._rng.shuffle(deck)
        return deck

    def soak(self, seconds, progress=lambda: None):
        """Each round deals every fault. Short ones follow until every operation and effect is seen."""
        while not self.rounds or time.monotonic() - self._started < seconds:
            self._round(self._deck())
            self._calm_round()
            progress()
        for _ in range(MOST_EXTRA_ROUNDS):
            if missing := self._missing():
                causes = [(EFFECTS[name], self.sites[0]) for name in missing if name in EFFECTS]
                self._round(causes * 3, calm=0.5)
        assert not self._missing(), f"these never happened: {self._missing()}"
        # A sanitizer keeps what is freed, and ASan looks for leaks itself.
        if seconds >= MEMORY_NEEDS_SECONDS and not SANITIZED and not THREAD_SANITIZED:
            self._judge_memory()

    def _judge_memory(self):
        assert self.rounds >= trend.FEWEST_SAMPLES, f"{self.rounds} rounds are too few to judge memory"
        self.memory_was_judged = True
        for name, samples in self.samples.items():
            memory = [resident for resident, _ in samples]
            assert trend.is_flat(memory), f"the memory of {name} is not flat:\n{self.summary()}"

    def kill_rounds(self, rounds, progress=lambda: None, fault=faults.kill_target):
        """Each round kills the target under I/O, half of them with slow writes, and then reads all back.

        With upgrades, every third kill comes after one, and every third in the middle of one.
        """
        site = self.sites[0]
        ends = [[fault]]
        if self.settings.upgrades:
            ends += [[faults.upgrade_target, fault], [faults.kill_in_upgrade]]
        for number in range(rounds):
            first = self._rng.choice([[], [faults.delay_backend]])
            self._round([(kind, site) for kind in first + ends[number % len(ends)]], calm=0.05)
            progress()
        assert self.counts["retry"] and self.counts["write"], "no kill struck any I/O"

    def sever_rounds(self, rounds):
        """Each round has one relay deliver late, with no other fault to end the old connections first."""
        for _ in range(rounds):
            self._round([(faults.sever, self.sites[0])], calm=0.05)
        assert self.counts["severed_bytes"], "no relay held a command"

    def move_rounds(self, moves):
        """Each round deals every fault, and moves queues all the while."""
        site = self.sites[0]
        while self.counts["moves"] < moves:
            mover = Mover(site.target, pause=0.001)
            self._round([deal for deal in self._deck() if deal[0] is not faults.move_queues], during=mover)
            site.struck["moves"] += mover.moves

    def upgrade_rounds(self, upgrades):
        """Each round deals the faults that leave the processes alone, and upgrades between them."""
        site = self.sites[0]
        while self.counts["upgrades"] < upgrades:
            deck = [deal for deal in self._deck() if faults.FAULTS[deal[0]] != "process"]
            for at in range(len(deck), -1, -2):
                deck.insert(at, (faults.upgrade_target, site))
            self._round(deck, calm=0.1)

    def summary(self):
        def listed(counts):
            return ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items()))

        operations = {name: self.counts[name] for name in OPERATIONS}
        lines = [
            f"seed {self.seed}: {self.rounds} rounds in {time.monotonic() - self._started:.0f} s",
            f"{sum(operations.values()):,} operations: {listed(operations)}",
            f"{self.dealt.total():,} faults: {listed(self.dealt)}",
            f"effects: {listed({name: n for name, n in self.counts.items() if name not in operations})}",
            "At rest, the least of each quarter of the run"
            + ("" if self.memory_was_judged else " (memory is not judged in this run)"),
            f"{'':18}{'resident KiB':>32}{'descriptors':>24}",
        ]
        for name, samples in self.samples.items():
            memory, descriptors = (trend.floors(column) for column in zip(*samples, strict=True))
            cells = [f"{value // KiB:8}" for value in memory] + [f"{value:6}" for value in descriptors]
            lines.append(f"{name:18}{''.join(cells)}")
        return "\n".join(lines)
