"""libheddle, driven through test/e2e/initiator: a process of its own, so that the sanitizers see it.

    controller = initiator.connect(export, keep_alive_ms=500)
    queue = controller.queue()
    queue.write(0, data)
    assert queue.read(0, len(data)) == data

Every buffer has guard bytes on both sides, which are checked when its I/O completes.
"""

import itertools
import json
import mmap
import os
import select
import struct
import time
from enum import IntEnum
from types import SimpleNamespace

from support.paths import BUILD
from support.process import DEADLINE, Process, wait_until
from support.units import MiB

PROGRAM = BUILD / "test/e2e/initiator/initiator"
TRUST_TARGETS = 4  # HEDDLE_CONTEXT_TRUST_TARGETS
MEMORY_SIZE = 192 * MiB
PAGE = 4096
GUARD = b"\xa5" * 64

FOREVER = -1
HEADER_DIGEST, DATA_DIGEST, NO_RECONNECT = 1, 2, 4
NO_THREAD = NO_WAIT = FUA = 1

Op = IntEnum(
    "Op",
    "READ WRITE FLUSH WRITE_ZEROES DEALLOCATE RAW COMPARE COMPARE_AND_WRITE COPY "
    "REGISTER ACQUIRE RELEASE REPORT",
)
Event = IntEnum("Event", "DONE ADDED REMOVED CHANGED UP DOWN PATH_LOST CONTROLLER_LOST", start=0)
PathState = IntEnum("PathState", "CONNECTING LIVE WAITING LOST", start=0)
Policy = IntEnum("Policy", "ACTIVE_PASSIVE ROUND_ROBIN QUEUE_DEPTH", start=0)
Ana = IntEnum("Ana", "ABSENT OPTIMIZED NON_OPTIMIZED INACCESSIBLE", start=0)


class HeddleError(Exception):
    """A call or an I/O failed. `errno` is positive."""

    def __init__(self, code, message, status=0):
        super().__init__(f"{message} ({code})")
        self.errno, self.message, self.status = -code, message, status


def _trid(where):
    return getattr(where, "trid", where)


class Initiator:
    """One context. Leaving a `with` block destroys it, which must go well unless the test has failed."""

    def __init__(self, flags=0, prefix=()):
        file = os.memfd_create("initiator")
        os.ftruncate(file, MEMORY_SIZE)
        self.memory = mmap.mmap(file, MEMORY_SIZE)
        self._answers, answers = os.pipe()
        questions, self._questions = os.pipe()
        # Process keeps standard output for itself, so a shell moves ours there.
        command = ["bash", "-c", f'exec "$@" >&{answers}', "-", *prefix, PROGRAM, file, flags]
        self.process = Process(*command, stdin=questions, pass_fds=[file, answers])
        for descriptor in (file, answers, questions):
            os.close(descriptor)
        self._next = PAGE
        self.open = []  # Queues and loads, which must end before the context does.

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        with self.process, self.memory:
            try:
                if not failure:
                    for item in self.open[::-1]:
                        item.close()
            finally:
                os.close(self._questions)
                os.close(self._answers)
            if not failure:
                self.process.wait()

    def call(self, name, /, **arguments):
        __tracebackhide__ = True
        os.write(self._questions, json.dumps({"call": name, **arguments}).encode() + b"\n")
        line = b""
        while not line.endswith(b"\n"):
            assert select.select([self._answers], [], [], DEADLINE)[0], f"{name} hangs"
            more = os.read(self._answers, 1 << 16)
            assert more, f"the initiator ended with {self.process.wait(None)}:\n{self.process.output}"
            line += more
        answer = json.loads(line, object_hook=lambda members: SimpleNamespace(**members))
        if hasattr(answer, "code"):
            raise HeddleError(answer.code, answer.message)
        return answer.result

    def allocate(self, data, skew=0):
        """Put `data` between guards, `skew` bytes past a page boundary. Memory is reused in a ring."""
        size = (skew + len(data) + len(GUARD)) // PAGE * PAGE + 2 * PAGE
        if self._next + size > MEMORY_SIZE:
            self._next = PAGE
        start = self._next + skew
        self._next += size
        self.memory[start - len(GUARD) : start + len(data) + len(GUARD)] = GUARD + data + GUARD
        return start

    def fetch(self, start, length):
        guarded = self.memory[start - len(GUARD) : start + length + len(GUARD)]
        assert guarded.startswith(GUARD) and guarded.endswith(GUARD), "memory outside a buffer was written"
        return guarded[len(GUARD) : -len(GUARD)]

    def register(self, start=0, length=MEMORY_SIZE):
        return self.call("register", buffer=start, length=length)

    def connect(self, where, **options):
        """`where` is an Export or a transport string; options are heddle_connect_options' members."""
        return Controller(self, self.call("connect", transport=_trid(where), **options))

    def discover(self, export, **options):
        return self.call("discover", transport=export.discovery_trid, **options)

    def events(self, *types):
        return [event for event in self.call("events") if not types or event.type in types]

    def wait_for(self, kind, count=1):
        """Wait until `count` events of this type have come since the start, and return the last."""
        wait_until(lambda: len(self.events(kind)) >= count, f"event {kind.name} number {count}")
        return self.events(kind)[count - 1]


class Controller:
    def __init__(self, initiator, handle):
        self.initiator, self.handle = initiator, handle

    def call(self, name, /, **arguments):
        __tracebackhide__ = True
        return self.initiator.call(name, controller=self.handle, **arguments)

    @property
    def info(self):
        return self.call("controller_info")

    def namespaces(self):
        return {namespace.id: namespace for namespace in self.call("namespaces")}

    def paths(self, namespace=None):
        return self.call("paths", ns=namespace.handle if namespace else 0)

    def add_path(self, where, **options):
        self.call("path_add", transport=_trid(where), own_options=int(bool(options)), **options)

    def remove_path(self, where):
        self.call("path_remove", transport=_trid(where))

    def set_policy(self, policy):
        assert self.call("set_policy", policy=policy) == 0

    def admin(self, opcode, length=0, **words):
        """Returns the result and the data."""
        buffer = self.initiator.allocate(bytes(length))
        result = self.call("admin", opcode=opcode, buffer=buffer, length=length, **words)
        return result, self.initiator.fetch(buffer, length)

    def queue(self, nsid=1, **options):
        """A queue whose I/O goes to this namespace unless it says otherwise."""
        return Queue(self, self.namespaces()[nsid], self.call("queue_create", **options))

    def load(self, nsid=1, size=16384, depth=8, **settings):
        handle = self.call(
            "load_start", ns=self.namespaces()[nsid].handle, size=size, depth=depth, **settings
        )
        return Load(self.initiator, handle)


class Queue:
    def __init__(self, controller, namespace, handle):
        self.controller, self.namespace, self.handle = controller, namespace, handle
        self.initiator = controller.initiator
        self.initiator.open.append(self)
        self._numbers = itertools.count(1)
        self._outstanding = {}

    def call(self, name, /, **arguments):
        __tracebackhide__ = True
        return self.controller.call(name, queue=self.handle, **arguments)

    def close(self):
        self.initiator.open.remove(self)
        self.call("queue_destroy")

    @property
    def counters(self):
        return self.call("counters")

    def submit(
        self, op, offset=0, length=0, data=None, pieces=None, skew=0, expected=None, ns=None, **members
    ):
        """Submit an I/O, and return what finish() takes. `pieces` are the lengths of a vector's entries."""
        if data is None and op in (Op.READ, Op.REPORT, Op.RAW):
            data = b"\xee" * length
        io = SimpleNamespace(user=next(self._numbers), completion=None, buffers=[])
        if data is not None:
            length = length or len(data)
            ends = list(itertools.accumulate(pieces or [len(data)]))
            parts = [data[start:end] for start, end in itertools.pairwise([0, *ends])]
            io.buffers = [(self.initiator.allocate(part, skew), len(part)) for part in parts]
            if pieces:
                vector = b"".join(struct.pack("QQ", *buffer) for buffer in io.buffers)
                members |= {"iov": self.initiator.allocate(vector), "iov_count": len(pieces)}
            else:
                members["buffer"] = io.buffers[0][0]
        if expected is not None:
            members["expected"] = self.initiator.allocate(expected, skew)
        namespace = (ns or self.namespace).handle
        code = self.call("submit", op=op, ns=namespace, offset=offset, length=length, user=io.user, **members)
        if code:
            raise HeddleError(code, "submit was refused")
        self._outstanding[io.user] = io
        return io

    def poll(self, timeout_ms=0):
        for completion in self.call("wait", timeout_ms=timeout_ms):
            self._outstanding.pop(completion.user).completion = completion

    def poll_until(self, condition, what=None):
        """I/O makes progress only while its queue is polled."""
        return wait_until(lambda: self.poll() or condition(), what)

    def finish(self, io):
        """Wait for an I/O and return its data, or raise HeddleError."""
        __tracebackhide__ = True
        end = time.monotonic() + DEADLINE
        while not io.completion:
            assert time.monotonic() < end, "the I/O does not complete"
            self.poll(1000 * DEADLINE // 2)
        data = b"".join(self.initiator.fetch(*buffer) for buffer in io.buffers)
        if io.completion.error:
            raise HeddleError(io.completion.error, io.completion.message, io.completion.status)
        return data

    def execute(self, op, *arguments, **options):
        __tracebackhide__ = True
        return self.finish(self.submit(op, *arguments, **options))

    def read(self, offset, length, **options):
        return self.execute(Op.READ, offset, length, **options)

    def write(self, offset, data, **options):
        self.execute(Op.WRITE, offset, data=data, **options)


class Load:
    """Verified I/O on a thread of the initiator; see test/e2e/initiator/load.h."""

    def __init__(self, initiator, handle):
        self.initiator, self.handle = initiator, handle
        initiator.open.append(self)

    @property
    def report(self):
        report = self.initiator.call("load_report", load=self.handle)
        assert not report.failure
        return report

    def advance(self, rounds=50):
        """Wait until this many more writes have been read back."""
        goal = self.report.rounds + rounds
        wait_until(lambda: self.report.rounds >= goal, "the load to go on")

    def close(self):
        """Stop it, and return its last report. No I/O may have failed."""
        self.initiator.open.remove(self)
        report = self.initiator.call("load_stop", load=self.handle)
        assert not report.failure
        return report


def fails(code, message=""):
    """For `with`: the block must raise HeddleError with this errno, and with `message` in its text."""
    return _Failure(code, message)


class _Failure:
    def __init__(self, code, message):
        self.code, self.message = code, message

    def __enter__(self):
        return self

    def __exit__(self, kind, error, _):
        __tracebackhide__ = True
        assert kind, f"no error {self.code}"
        if kind is HeddleError:
            assert error.errno == self.code and self.message in error.message, error
        return kind is HeddleError


def check_data_paths(queue, largest=2 * MiB):
    """Every kind of transfer, from one block to `largest` bytes, aligned and not, whole and in pieces."""
    block = queue.namespace.block_size
    for size in (block, 4096, 8192, 8192 + block, 128 * 1024, 128 * 1024 + block, largest):
        layouts = [{}, {"skew": 1, "pieces": [1, 0, size // 2 + 6, size // 2 - 7]}]
        for writing, reading in (layouts, layouts[::-1]):
            data = os.urandom(size)
            queue.write(3 * block, data, **writing)
            assert queue.read(3 * block, size, **reading) == data, f"{size} bytes"
    queue.write(0, data, flags=FUA)
    queue.execute(Op.FLUSH)
    queue.execute(Op.WRITE_ZEROES, block, largest - 2 * block)
    assert queue.read(0, largest) == data[:block] + bytes(largest - 2 * block) + data[-block:]
    queue.write(0, data)
    queue.execute(Op.DEALLOCATE, largest // 4, largest // 2)
    after = queue.read(0, largest)
    assert after == data[: largest // 4] + bytes(largest // 2) + data[-largest // 4 :]
