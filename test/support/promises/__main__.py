"""What scripts/record-promises runs."""

import sys

import pytest

from support.promises import abi, names, state


def record(guards, sample, force):
    """Returns the exit status. Without `force`, one broken promise keeps every baseline as it is."""
    broken = {
        guard.baseline: lines
        for guard in (*guards, sample)
        if guard.baseline.exists() and (lines := guard.compare().broken)
    }
    for baseline, lines in broken.items():
        print(f"{baseline.name}:", *lines, sep="\n  ")
    if broken and not force:
        print("Nothing was recorded, since promises are broken. See doc/compatibility.md about --force.")
        return 1
    for guard in guards:
        guard.record()
    # A sample that loads stays as its release wrote it.
    if sample.baseline in broken or not sample.baseline.exists():
        sample.record()
    print(f"Recorded in {sample.baseline.parent}")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(record([*abi.GUARDS, *names.GUARDS], state.every_release()[-1], "--force" in sys.argv))
    except pytest.skip.Exception as lack:
        sys.exit(f"record-promises needs a whole build: {lack}")
