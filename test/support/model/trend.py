"""Whether a process's memory is flat."""

from support.units import KiB, MiB

FEWEST_SAMPLES = 16
STEADY_GROWTH = 256 * KiB  # From each quarter to the next.
ANY_GROWTH = 6 * MiB  # A pool or an arena may still take a step or two.


def floors(samples):
    """The least of each quarter of the run. A leak raises it; a peak does not."""
    bounds = [len(samples) * quarter // 4 for quarter in range(5)]
    return [min(samples[bounds[i] : max(bounds[i + 1], bounds[i] + 1)]) for i in range(4)]


def is_flat(samples):
    """The first quarter is for warming up."""
    _, second, third, fourth = floors(samples)
    return min(third - second, fourth - third) <= STEADY_GROWTH and fourth - second <= ANY_GROWTH
