"""Verified I/O in the background, while a test disturbs the target."""

import random
import threading

from support.process import wait_until
from support.raw.pdu import Closed

SLOTS = 8
SLOT_BYTES = 16384


class Rounds:
    """Inside a `with` block a thread calls _round() again and again. An error there fails the test."""

    def __init__(self):
        self.rounds = 0
        self._error = None
        self._stopping = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        self.advance()
        return self

    def __exit__(self, kind, *_):
        self._stopping = True
        self._thread.join()
        if self._error and not kind:
            raise self._error

    def advance(self):
        """Wait for a whole round of I/O that begins after this call."""
        goal = self.rounds + 2
        wait_until(lambda: self.rounds >= goal or not self._thread.is_alive(), "the load to go on")
        if self._error:
            raise self._error
        assert self.rounds >= goal, "the load's connection has ended"

    def _run(self):
        try:
            while not self._stopping:
                self._round()
                self.rounds += 1
        except Exception as error:
            self._fail(error)

    def _fail(self, error):
        self._error = error


class Load(Rounds):
    """Writes and reads back the first 128 KiB from `lba` on.

    With `may_close`, the end of the connection is no error.
    """

    def __init__(self, queue, nsid=1, lba=0, may_close=False):
        super().__init__()
        self.acknowledged = {}  # By LBA: the last data that the target has acknowledged.
        self.attempted = {}  # By LBA: the last data that was sent.
        self._queue, self._nsid, self._lba, self._may_close = queue, nsid, lba, may_close
        self._random = random.Random(lba)

    def check_file(self, path):
        """After the end: every sector of the backing file is as acknowledged, or as sent since."""
        content, block_size = path.read_bytes(), self._queue.block_size(self._nsid)
        for lba, acknowledged in self.acknowledged.items():
            for at in range(0, len(acknowledged), 512):
                start = lba * block_size + at
                sector = content[start : start + 512]
                assert sector in (acknowledged[at : at + 512], self.attempted[lba][at : at + 512])

    def _fail(self, error):
        if self._may_close and isinstance(error, Closed):
            self._queue.close()
        else:
            super()._fail(error)

    def _round(self):
        queue, nsid, generator = self._queue, self._nsid, self._random
        block_size = queue.block_size(nsid)
        writes = {}
        for slot in range(SLOTS):
            lba = self._lba + slot * SLOT_BYTES // block_size
            # Small ones travel in the capsule, large ones by R2T.
            self.attempted[lba] = generator.randbytes(SLOT_BYTES if slot % 2 else 4096)
            writes[lba] = queue.submit_write(lba, self.attempted[lba], nsid)
        for lba, write in writes.items():
            queue.wait(write)
            self.acknowledged[lba] = self.attempted[lba]
        reads = {lba: queue.submit_read(lba, len(self.attempted[lba]) // block_size, nsid) for lba in writes}
        for lba, read in reads.items():
            assert queue.wait(read).data == self.acknowledged[lba], f"other data at block {lba}"
