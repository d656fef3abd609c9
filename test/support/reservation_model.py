"""One namespace's reservation state, as section 8.19 of the NVMe base specification 2.0 describes it."""

from collections import defaultdict

from support.raw import Status
from support.raw import reservations as r

ALL_REGISTRANTS = (r.WRITE_EXCLUSIVE_ALL_REGISTRANTS, r.EXCLUSIVE_ACCESS_ALL_REGISTRANTS)
REGISTRANTS_ONLY = (r.WRITE_EXCLUSIVE_REGISTRANTS_ONLY, r.EXCLUSIVE_ACCESS_REGISTRANTS_ONLY)

# By type: what a registrant that is not the holder may do, and what any other host may.
ACCESS = {
    0: ("rw", "rw"),
    r.WRITE_EXCLUSIVE: ("r", "r"),
    r.EXCLUSIVE_ACCESS: ("", ""),
    r.WRITE_EXCLUSIVE_REGISTRANTS_ONLY: ("rw", "r"),
    r.EXCLUSIVE_ACCESS_REGISTRANTS_ONLY: ("rw", ""),
    r.WRITE_EXCLUSIVE_ALL_REGISTRANTS: ("rw", "r"),
    r.EXCLUSIVE_ACCESS_ALL_REGISTRANTS: ("rw", ""),
}
OK, CONFLICT = Status.SUCCESS, Status.RESERVATION_CONFLICT


class ReservationModel:
    """Each command takes the host, then the arguments of its twin in support.raw.reservations."""

    def __init__(self):
        self.keys = {}
        self.type = 0
        self.generation = 0
        self.notifications = defaultdict(list)
        self._holder = None

    @property
    def holders(self):
        if self.type in ALL_REGISTRANTS:
            return set(self.keys)
        return {self._holder} if self.type else set()

    def access(self, host):
        return "rw" if host in self.holders else ACCESS[self.type][host not in self.keys]

    def _notify(self, hosts, kind, but):
        for host in set(hosts) - {but}:
            self.notifications[host].append(kind)

    def _remove(self, hosts, by):
        self._notify(hosts, r.REGISTRATION_PREEMPTED, but=by)
        for host in hosts:
            del self.keys[host]
        if not self.holders & set(self.keys):
            self.type = 0

    def register(self, host, action, key, new_key, ignore_key):
        # What Linux means by these, which the specification does not provide for.
        if action == r.REGISTER and ignore_key:
            action = r.REPLACE
        if action == r.REPLACE and new_key == 0:
            action = r.UNREGISTER
        if action == r.REGISTER:
            if self.keys.setdefault(host, new_key) != new_key:
                return CONFLICT
        elif self.keys.get(host) != key and not ignore_key:
            return CONFLICT
        elif action == r.REPLACE:
            self.keys[host] = new_key
        elif host not in self.keys:
            return CONFLICT
        else:
            if self.type in REGISTRANTS_ONLY and host == self._holder:
                self._notify(self.keys, r.RESERVATION_RELEASED, but=host)
            self._remove([host], by=host)
        self.generation += 1
        return OK

    def acquire(self, host, action, key, kind, victim):
        if self.keys.get(host) != key:
            return CONFLICT
        if action != r.ACQUIRE:
            status = self._preempt(host, kind, victim)
            self.generation += status == OK
            return status
        if not self.type:
            self.type, self._holder = kind, host
        return OK if host in self.holders and kind == self.type else CONFLICT

    def _preempt(self, host, kind, victim):
        matching = [other for other, key in self.keys.items() if key == victim]
        shared = self.type in ALL_REGISTRANTS
        if victim == 0 if shared else self.type and victim == self.keys[self._holder]:
            before = self.type
            self._remove([other for other in (self.keys if shared else matching) if other != host], by=host)
            self.type, self._holder = kind, host
            if kind != before:
                self._notify(self.keys, r.RESERVATION_RELEASED, but=host)
            return OK
        if self.type and victim == 0:
            return Status.INVALID_FIELD
        if not matching:
            return CONFLICT
        self._remove(matching, by=host)
        return OK

    def release(self, host, action, key, kind):
        if self.keys.get(host) != key:
            return CONFLICT
        if action == r.CLEAR:
            self._notify(self.keys, r.RESERVATION_PREEMPTED, but=host)
            self.keys, self.type = {}, 0
            self.generation += 1
        elif host in self.holders:
            if kind != self.type:
                return Status.INVALID_FIELD
            if self.type not in (r.WRITE_EXCLUSIVE, r.EXCLUSIVE_ACCESS):
                self._notify(self.keys, r.RESERVATION_RELEASED, but=host)
            self.type = 0
        return OK
