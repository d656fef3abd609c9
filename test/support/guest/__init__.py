"""Tests in a QEMU guest: `outside` boots it and collects results, `inside` runs there with the helpers."""

RESULT_PREFIX = "heddle-result: "
