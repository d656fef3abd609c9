"""A model check of the whole system: hosts that verify all their I/O, while a seeded driver deals faults.

The hosts are test/e2e/model. doc/reliability.md says what is checked.
"""

from support.model.check import Check
from support.model.system import Settings

__all__ = ["Check", "Settings"]
