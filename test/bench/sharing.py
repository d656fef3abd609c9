#!/usr/bin/python3
"""Count the messages between threads for each kind of command, and the cache lines that reactors share.

Valgrind's lackey lists every load and store of sharing.c. A line is shared if one reactor writes it and
another uses it while the commands run. The kernel's memory and the control thread's accesses are left out.
"""

import argparse
import collections
import re
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import BUILD

LINE = 64
CONTROL_THREAD = 1
VALGRIND = ["valgrind", "--tool=lackey", "--trace-mem=yes", "--trace-sched=yes", "--log-fd=1"]
# Valgrind would list each byte that memset or memcpy moves with a string instruction of x86.
TUNABLES = ":".join(f"glibc.cpu.x86_rep_{name}_threshold={1 << 30}" for name in ("stosb", "movsb"))


def lines_of(address, size):
    return range(int(address, 16) // LINE, (int(address, 16) + int(size) - 1) // LINE + 1)


class Round:
    def __init__(self, address, size):
        self.left_out = set(lines_of(address, size))
        self.users = collections.defaultdict(set)
        self.written = set()

    def add(self, thread, access):
        for line in lines_of(*access[3:].split(",")):
            self.users[line].add(thread)
            if access[1] != "L":
                self.written.add(line)

    def shared(self):
        return [line for line in self.written - self.left_out if len(self.users[line]) > 1]


def count(reactors):
    """Yields each kind, its messages for one command, and the shared lines of all its commands."""
    command = ["env", f"GLIBC_TUNABLES={TUNABLES}", *VALGRIND, BUILD / "test/bench/sharing", str(reactors)]
    thread = current = None
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for text in process.stdout:
            if text[0] == "I":
                continue
            if text[0] == " ":
                if current and thread != CONTROL_THREAD:
                    current.add(thread, text)
            elif switch := re.search(r"SCHED\[(\d+)\]: +acquired lock", text):
                thread = int(switch[1])
            elif text.startswith("begin "):
                current = Round(*text.split()[1:])
            elif text.startswith("end "):
                _, messages, commands, kind = text.strip().split(maxsplit=3)
                yield kind, int(messages) / int(commands), len(current.shared())
                current = None
    if process.returncode:
        sys.exit(f"sharing ended with status {process.returncode}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reactors", nargs="*", type=int, default=[2, 32], help="default: 2 32")
    print(f"{'Reactors':8}  {'Messages':8}  {'Lines':5}  Command")
    for reactors in parser.parse_args().reactors:
        for kind, messages, lines in count(reactors):
            print(f"{reactors:8}  {messages:8.2f}  {lines:5}  {kind}", flush=True)


if __name__ == "__main__":
    main()
