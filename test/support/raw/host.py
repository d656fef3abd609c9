"""A controller: its admin queue, the admin commands, and its I/O queues."""

import contextlib
import functools
import uuid
from dataclasses import dataclass, field, replace

from support.process import wait_until
from support.raw import nvme
from support.raw.nvme import Admin, Feature, Log, Property, Status, command
from support.raw.queue import Queue
from support.target import DISCOVERY_NQN

CC_ENTRY_SIZES = 4 << 20 | 6 << 16
CC_ENABLE = CC_ENTRY_SIZES | 1


@dataclass(frozen=True)
class Identity:
    """Identity() is a new host."""

    nqn: str = field(default_factory=lambda: f"nqn.2014-08.org.nvmexpress:uuid:{uuid.uuid4()}")
    id: bytes = field(default_factory=lambda: uuid.uuid4().bytes)


class Host(contextlib.ExitStack):
    """Host(export) connects and enables a controller; `io` is its first I/O queue, made on first use.

    It sends no Keep Alive by itself, so `kato` is long by default. `tcp` holds header_digest, data_digest and
    hpda. Closing it closes all its queues.
    """

    def __init__(self, export, identity=None, kato=3_600_000, enable=True, attributes=0, **tcp):
        super().__init__()
        self.export = export
        self.identity = identity or Identity()
        self.queues = []
        self._tcp = tcp
        self._attributes = attributes
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            self.admin = self.dial()
            self.cntlid = self.admin.connect(self.identity, kato=kato, attributes=attributes).result
            assert self.cntlid < 0xFFF0, f"Connect's result is {self.cntlid:#x}"
            if enable:
                self.enable()
            on_failure.pop_all()

    @classmethod
    def discovery(cls, export, identity=None, kato=0, **options):
        """The discovery controller behind an Export's port."""
        return cls(replace(export, nqn=DISCOVERY_NQN), identity, kato, **options)

    def dial(self):
        """One more connection, on which no Connect has been sent."""
        return self.enter_context(Queue(self.export, **self._tcp))

    def add_queue(self, qid=None, sqsize=127, queue=None):
        queue = queue or self.dial()
        queue.connect(self.identity, qid or len(self.queues) + 1, self.cntlid, sqsize, 0, self._attributes)
        queue.in_capsule_size = self.controller.ioccsz * 16 - 64
        self.queues.append(queue)
        return queue

    @property
    def io(self):
        return self.queues[0] if self.queues else self.add_queue()

    def get_property(self, offset):
        return self.admin.execute(nvme.property_get(offset, 8 if offset == Property.CAP else 4)).result

    def set_property(self, offset, value):
        self.admin.execute(nvme.property_set(offset, value))

    def enable(self, cc=CC_ENABLE):
        self.set_property(Property.CC, cc)
        wait_until(lambda: self.get_property(Property.CSTS) == 1, "CSTS.RDY")

    def disable(self):
        """A controller reset. The I/O queues are no more afterwards."""
        self.set_property(Property.CC, CC_ENTRY_SIZES)
        wait_until(lambda: not self.get_property(Property.CSTS) & 1, "CSTS.RDY to clear")
        self.queues = []

    def identify(self, cns, nsid=0, status=Status.SUCCESS, **options):
        __tracebackhide__ = True
        return self.admin.execute(nvme.identify(cns, nsid, **options), length=4096, status=status).data

    @functools.cached_property
    def controller(self):
        return nvme.CONTROLLER(self.identify(0x01))

    def namespace(self, nsid=1):
        return nvme.NAMESPACE(self.identify(0x00, nsid))

    def active_namespaces(self, after=0):
        return nvme.nsid_list(self.identify(0x02, after))

    def descriptors(self, nsid=1):
        return nvme.descriptors(self.identify(0x03, nsid))

    def get_log(self, log, length, offset=0, status=Status.SUCCESS, **options):
        __tracebackhide__ = True
        entry = nvme.get_log_page(log, length, offset, **options)
        return self.admin.execute(entry, length=length, status=status).data

    def smart(self, **options):
        return nvme.SMART(self.get_log(Log.SMART, 512, **options))

    def changed_namespaces(self, **options):
        return nvme.nsid_list(self.get_log(Log.CHANGED_NAMESPACES, 4096, **options))

    def discovery_header(self, **options):
        return nvme.DISCOVERY_HEADER(self.get_log(Log.DISCOVERY, 20, nsid=0, **options))

    def discovery_entries(self):
        """The log, read as libnvme does: by offset, in pieces of 4 KiB."""
        size = self.discovery_header().numrec * 1024
        offsets = range(0, size, 4096)
        log = b"".join(self.get_log(Log.DISCOVERY, min(4096, size - at), 1024 + at, nsid=0) for at in offsets)
        return [nvme.DISCOVERY_ENTRY(log[at : at + 1024]) for at in range(0, size, 1024)]

    def get_feature(self, feature, cdw11=0, nsid=0, select=0, **options):
        __tracebackhide__ = True
        entry = command(Admin.GET_FEATURES, nsid, feature | select << 8, cdw11)
        return self.admin.execute(entry, **options).result

    def set_feature(self, feature, value, nsid=0, save=False, **options):
        __tracebackhide__ = True
        entry = command(Admin.SET_FEATURES, nsid, feature | save << 31, value)
        return self.admin.execute(entry, **options).result

    def keep_alive(self):
        """Also a barrier: what the admin queue sent before its answer has then been received."""
        self.admin.execute(command(Admin.KEEP_ALIVE))

    def request_event(self, notices=None):
        """Post an Asynchronous Event Request, after enabling `notices` if given."""
        if notices is not None:
            self.set_feature(Feature.ASYNC_EVENTS, notices)
        return self.admin.submit(command(Admin.ASYNC_EVENT))

    def wait_event(self, request):
        return self.admin.wait(request).result

    def is_pending(self, request):
        """Whether an admin command stays outstanding while later ones, which reach the whole target, end."""
        self.identify(0x01)
        self.keep_alive()
        return not request.done
