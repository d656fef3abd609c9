"""What no release may break, compared with the baselines in test/data/promises: see doc/compatibility.md.

A guard has a `baseline`, a path. compare() gives a Verdict, and record() writes the baseline.
"""

from dataclasses import dataclass, field

from support.paths import ROOT

BASELINES = ROOT / "test/data/promises"
RECORD = "scripts/record-promises"


@dataclass
class Verdict:
    broken: list = field(default_factory=list)
    unrecorded: list = field(default_factory=list)  # What is new, and must be recorded now.

    def check(self):
        __tracebackhide__ = True
        if self.broken:
            raise AssertionError("\n".join(["promises are broken; see doc/compatibility.md", *self.broken]))
        if self.unrecorded:
            raise AssertionError("\n".join([f"this is new; run {RECORD} and commit", *self.unrecorded]))
