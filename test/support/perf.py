"""Running heddle-perf."""

import json

from support.paths import HEDDLE_PERF
from support.process import run


def perf_command(flags, *transports):
    """`flags` is one string. A transport is a string, or anything with a `trid`."""
    words = [word for way in transports for word in ("-r", getattr(way, "trid", way))]
    return [HEDDLE_PERF, *flags.split(), *words]


def perf_json(flags, *transports, status=0):
    return json.loads(run(*perf_command(f"{flags} --json", *transports), status=status).stdout)
