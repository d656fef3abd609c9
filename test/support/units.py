"""Sizes in bytes."""

KiB = 1 << 10
MiB = 1 << 20
