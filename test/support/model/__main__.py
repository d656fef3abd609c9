"""The long forms of the model check. scripts/soak builds what they need, and explains the options."""

import argparse
import random
import signal
import sys
import tempfile
import time

from support.model import Settings
from support.model.arrays import ArrayCheck
from support.model.volumes import VolumeCheck

PROGRESS_SECONDS = 60
CHECKS = {"disks": VolumeCheck, "mirrors": ArrayCheck}


def run(options, kind, directory):
    settings = Settings(steady_target=kind is VolumeCheck and not options.kills, upgrades=True)
    due = time.monotonic() + PROGRESS_SECONDS

    def progress():
        nonlocal due
        if time.monotonic() > due:
            due += PROGRESS_SECONDS
            memory = " ".join(str(samples[-1][0] // 1024) for samples in check.samples.values())
            print(f"{check.rounds} rounds, {check.counts['write']:,} writes, KiB: {memory}", flush=True)

    with kind(directory, options.seed, settings) as check:
        if options.kills:
            check.kill_rounds(options.kills, progress)
        else:
            check.soak(options.seconds, progress)
    print(check.summary())


def interrupt(number, _):
    raise AssertionError(f"interrupted by {signal.Signals(number).name}")


def main():
    parser = argparse.ArgumentParser(prog="soak")
    parser.add_argument("--seconds", type=int, default=1800)
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 31))
    parser.add_argument("--kills", type=int, default=0)
    parser.add_argument("--only", choices=CHECKS)
    options = parser.parse_args()
    if not 0 <= options.seed < 1 << 31:
        parser.error("the seed must be from 0 to 2147483647")
    signal.signal(signal.SIGTERM, interrupt)
    print(f"seed {options.seed}", flush=True)
    for name in [options.only] if options.only else CHECKS:
        print(f"--- {name} ---", flush=True)
        with tempfile.TemporaryDirectory(prefix="heddle-soak.") as directory:
            try:
                run(options, CHECKS[name], directory)
            except AssertionError as failure:
                sys.exit(f"{failure}\nFAILED. For the same faults again: --seed {options.seed} --only {name}")
    print("passed")


main()
