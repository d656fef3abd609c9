#!/usr/bin/python3
"""Count the instructions that a 4 KiB read from a null device takes on each side, with callgrind.

One side runs under callgrind at a time, against the other at full speed. Callgrind writes a profile at fixed
intervals; those of the I/O thread are added up, but for the first and the last in which it read.

Left out are the verbs library and its provider with all that they call, and each place that calls memset or
memcpy for more than a header. Nothing is taken off for empty polls. They are avoided: the counted side is the
slower one, so it finds work when it looks. For RDMA that is made sure of by a guest with one processor, which
the counted side gets only when Soft-RoCE and the other side have nothing left to do.
"""

import argparse
import collections
import os
import re
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import BUILD, ROOT, MiB, Target, run
from support.guest.kernel import SoftRoce
from support.perf import perf_command

DEPTH = 128
BLOCKS_PER_PROFILE = 500_000
VERBS = re.compile(r"libibverbs|-rdmav\d+\.so")
COPY = re.compile(r"mem(set|cpy|move)")
MOST_FOR_A_HEADER = 64  # Instructions in one call of those.
# Functions that are called once for each read, and that the compiler cannot inline.
MARKERS = {
    "rdma": {"target": "rdma_io_respond", "initiator": "heddle_queue_submit"},
    "core": {"target": "respond_to_read"},
    "tcp": {"target": "tcp_io_respond", "initiator": "heddle_queue_submit"},
}


@dataclass
class Profile:
    """Instructions by program and place in it. Those in other libraries go to the program that called."""

    counted: collections.Counter = field(default_factory=collections.Counter)
    left_out: collections.Counter = field(default_factory=collections.Counter)
    calls: collections.Counter = field(default_factory=collections.Counter)

    def add(self, other):
        self.counted += other.counted
        self.left_out += other.left_out
        self.calls += other.calls

    def add_call(self, program, library, function, calls, cost):
        self.calls[function] += calls
        if is_ours(library):
            return
        if VERBS.search(library) or (COPY.search(function) and cost > MOST_FOR_A_HEADER * calls):
            self.left_out[Path(library).name if VERBS.search(library) else function] += cost
        else:
            self.counted[program, function] += cost


def is_ours(program):
    return program.startswith(str(BUILD))


def read_profile(text, by):
    """Callgrind's format, uncompressed: names hold until they change, and a call's cost follows calls=."""
    profile, names = Profile(), {}
    for line in text.splitlines():
        if not line.startswith("0x"):
            key, _, value = line.partition("=")
            names["fl" if key in ("fi", "fe") else key] = value
            continue
        address, number, cost = [*line.split(), "0"][:3]
        program, library, calls = names["ob"], names.pop("cob", names["ob"]), names.pop("calls", None)
        if not is_ours(program):
            continue
        if calls:
            profile.add_call(program, library, names["cfn"].split("'")[0], int(calls.split()[0]), int(cost))
            continue
        function, source = names["fn"].split("'")[0], f"{Path(names['fl']).name}:{number}"
        place = {"function": function, "line": f"{function} {source}", "address": f"{address} {source}"}[by]
        profile.counted[program, place] += int(cost)
    return profile


def callgrind(directory):
    """The words before a command, which then leaves its profiles in `directory`."""
    directory.mkdir()
    flags = "--tool=callgrind --quiet --vgdb=no --fair-sched=yes --separate-threads=yes --dump-instr=yes"
    flags += f" --compress-strings=no --compress-pos=no --dump-every-bb={BLOCKS_PER_PROFILE}"
    # Callgrind takes a string instruction for a loop over bytes, which makes zeroing a block very slow.
    tunables = "GLIBC_TUNABLES=glibc.cpu.x86_rep_stosb_threshold=0x1000000"
    return ["env", tunables, "valgrind", *flags.split(), f"--callgrind-out-file={directory}/profile"]


def steady_profiles(directory, marker, by):
    """The files are named profile.INTERVAL-THREAD."""

    def count_reads(path):
        return sum(map(int, re.findall(rf"cfn={marker}\ncalls=(\d+)", path.read_text())))

    paths = sorted(directory.glob("profile.*-*"), key=lambda path: int(re.findall(r"\d+", path.name)[0]))
    busy = [path for path in paths if count_reads(path) > 100]
    if len(busy) < 3:
        sys.exit(f"too few calls of {marker} for a steady window: raise --reads")
    window = paths[paths.index(busy[0]) + 1 : paths.index(busy[-1])]
    return [read_profile(path.read_text(), by) for path in window if path.name[-3:] == busy[0].name[-3:]]


def report(title, directory, marker, options):
    profiles, total = steady_profiles(directory, marker, options.by), Profile()
    for profile in profiles:
        total.add(profile)
    reads = total.calls[marker]

    def per_read(profile, program):
        costs = (cost for (owner, _), cost in profile.counted.items() if owner == program)
        return sum(costs) / max(profile.calls[marker], 1)

    def print_rows(rows):
        for place, cost in rows[: options.rows]:
            calls = f"{total.calls[place] / reads:8.3f} calls" if total.calls[place] else ""
            if cost >= reads / 20:
                print(f"{cost / reads:10.1f}  {place:48}{calls}".rstrip())

    print(f"\n{title}: {reads} reads at depth {options.depth}")
    for program in sorted({owner for owner, _ in total.counted}, reverse=True):
        each = [per_read(profile, program) for profile in profiles]
        print(
            f"  {Path(program).name}: {per_read(total, program):.0f} instructions per read"
            f" ({min(each):.0f} to {max(each):.0f} in {len(each)} intervals)"
        )
        print_rows(
            [(place, cost) for (owner, place), cost in total.counted.most_common() if owner == program]
        )
    print("  left out:")
    print_rows(total.left_out.most_common())
    sys.stdout.flush()


def count_side(side, directory, address, options):
    profiles, trtype = directory / side, options.mode.upper()
    counter = (["chrt", "--idle", "0"] if trtype == "RDMA" else []) + callgrind(profiles)
    with Target(directory, "--no-huge", prefix=counter if side == "target" else ()) as target:
        export = target.start().export("null", 1024 * MiB, address=address, trtype=trtype)
        core = max(os.sched_getaffinity(0))
        flags = f"-q {options.depth} -o 4096 -w randread -t 600 -d {options.reads} -E -c {1 << core:#x}"
        run(*(counter if side == "initiator" else ()), *perf_command(flags, export), timeout=600)
    report(f"{trtype} {side}", profiles, MARKERS[options.mode][side], options)


def count_core(directory, options):
    """The figure includes the transport of that program, which makes the commands."""
    profiles, core = directory / "core", max(os.sched_getaffinity(0))
    run(*callgrind(profiles), BUILD / "test/bench/core", f"[{core}]", options.reads, timeout=600)
    report("The target's core", profiles, MARKERS["core"]["target"], options)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "mode", choices=MARKERS, help="rdma boots the guest; core has no network and no initiator"
    )
    parser.add_argument("--side", choices=["target", "initiator"], help="default: both")
    parser.add_argument("--depth", type=int, default=DEPTH)
    parser.add_argument("--reads", type=int, default=30_000)
    parser.add_argument("--by", choices=["function", "line", "address"], default="function")
    parser.add_argument("--rows", type=int, default=25, help="the most in a table")
    options = parser.parse_args()
    if options.mode == "core" and (options.depth != DEPTH or options.side == "initiator"):
        parser.error(f"core is a target at depth {DEPTH}")
    if options.mode == "rdma" and "HEDDLE_IN_GUEST" not in os.environ:
        guest = [ROOT / "test/vm/guest-run", "--cpus", "1", "--timeout", "1200"]
        inside = ["env", "HEDDLE_IN_GUEST=1", f"HEDDLE_BUILD={BUILD}", sys.executable, *sys.argv]
        os.execv(guest[0], guest + inside)
    address = SoftRoce().ensure().address if options.mode == "rdma" else "127.0.0.1"
    with tempfile.TemporaryDirectory() as directory:
        if options.mode == "core":
            count_core(Path(directory), options)
            return
        for side in [options.side] if options.side else ["target", "initiator"]:
            count_side(side, Path(directory), address, options)


if __name__ == "__main__":
    main()
