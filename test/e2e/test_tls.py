"""TLS between our two ends, and each of them against OpenSSL's own programs."""

import os
import socket
from dataclasses import replace
from errno import ECONNRESET, EINVAL, EKEYREJECTED, EPROTO

import pytest

from support import DISCOVERY_NQN, Export, MiB, Process, RpcError, free_port, run, wait_until
from support.fio import Fio, attach, filename
from support.initiator import DATA_DIGEST, HEADER_DIGEST, Event, check_data_paths, fails
from support.keys import (
    HOST_NQN,
    Key,
    admit,
    algorithms_in_use,
    register,
    revoke_previous_keys,
    set_keys,
    texts,
)
from support.perf import perf_command, perf_json
from support.raw import Identity, Status, nvme
from support.raw.guards import IDENTITY
from support.scripted_target import Relay
from support.tls import DERIVATIONS, Tunnel, derive, is_bound_to, psk_flags, secure_export, tls_key

IDENTITY_1 = 1 << 3
OTHER_NQN = "nqn.2016-06.io.example:other"


@pytest.fixture(autouse=True)
def _known_groups(tmp_path, monkeypatch):
    """Both ends follow OpenSSL's configuration, in which machines differ."""
    path = tmp_path / "openssl.cnf"
    sections = "openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n[c]\n"
    path.write_text(sections + "Groups = X25519:P-384:ffdhe3072\n")
    monkeypatch.setenv("OPENSSL_CONF", str(path))


@pytest.fixture
def psk(tmp_path):
    return tls_key(tmp_path)


@pytest.fixture
def export(target, psk):
    return secure_export(target, "aio", psk=psk)


@pytest.fixture
def tunnel(cleanup, tmp_path):
    return lambda export, derived, *flags: cleanup.enter_context(Tunnel(export, tmp_path, *derived, *flags))


def logged(target, text):
    wait_until(lambda: text in target.log, f"'{text}' in the log")


@pytest.mark.parametrize(
    ("transform", "length", "flags"),
    [(1, 32, 0), (2, 48, HEADER_DIGEST | DATA_DIGEST), (0, 32, IDENTITY_1), (2, 48, IDENTITY_1)],
)
def test_io_is_verified_with_each_suite_and_identity(target, initiator, tmp_path, transform, length, flags):
    psk = tls_key(tmp_path, transform, length)
    export = secure_export(target, psk=psk)
    check_data_paths(initiator.connect(export, host_nqn=HOST_NQN, psk=psk.text, flags=flags).queue())


def test_tls_and_dhchap_work_together_also_after_a_restart(target, initiator, psk, tmp_path):
    keys = {"psk": psk, "dhchap_key": Key(tmp_path), "dhchap_ctrlr_key": Key(tmp_path)}
    export = secure_export(target, "aio", **keys)
    with fails(EKEYREJECTED, "another dhchap_key"):
        initiator.connect(export, host_nqn=HOST_NQN, psk=psk.text, dhchap_key=Key(tmp_path).text)
    load = initiator.connect(export, host_nqn=HOST_NQN, **texts(**keys)).load()
    load.advance()
    assert len(algorithms_in_use(target, export)) == 2
    target.restart()
    initiator.wait_for(Event.UP)
    load.advance()
    load.close()


def test_an_idle_queue_gives_back_the_memory_of_its_records(target, initiator, psk):
    export = secure_export(target, "null", psk=psk)
    controllers = [initiator.connect(export, host_nqn=HOST_NQN, psk=psk.text) for _ in range(32)]
    queues = [controller.queue() for controller in controllers]
    before = target.process.resident_bytes("RssAnon")
    for queue in queues:
        queue.read(0, MiB)
    wait_until(lambda: target.process.resident_bytes("RssAnon") < before + 3 * MiB, "pages to be given back")


def test_the_longest_names_work(target, initiator, psk):
    nqn, host = (f"nqn.2016-06.io.example:{letter * 200}" for letter in "sh")
    admit(target, target.export(nqn=nqn), host, psk=psk)
    initiator.connect(target.listen(nqn, secure_channel=True), host_nqn=host, psk=psk.text).queue().read(
        0, 512
    )


@pytest.mark.parametrize(
    ("length", "derivation", "flags"),
    [
        (32, {}, []),
        (48, {}, ["-groups", "ffdhe3072"]),
        (32, {"version": 1}, ["-groups", "P-384"]),
        (48, {"version": 1, "libnvme": 13}, []),
    ],
)
def test_openssl_s_client_completes_the_handshake(target, tunnel, tmp_path, length, derivation, flags):
    psk = tls_key(tmp_path, length // 16 - 1)
    export = secure_export(target, psk=psk)
    admin = tunnel(export, derive(psk, export.nqn, **derivation), *flags)
    admin.connect(IDENTITY)
    assert admin.execute(nvme.property_get(nvme.Property.VS)).result >= 0x10300


@pytest.mark.parametrize(("transform", "length"), [(1, 32), (2, 48), (0, 32)])
def test_the_target_takes_each_derivation(target, tunnel, tmp_path, transform, length):
    psk = tls_key(tmp_path, transform, length)
    export = secure_export(target, psk=psk)
    for derivation in DERIVATIONS.values():
        tunnel(export, derive(psk, export.nqn, **derivation)).connect(IDENTITY)


def test_the_target_takes_version_0_of_libnvme_with_the_longest_names(target, tunnel, psk):
    nqn, host = (f"nqn.2016-06.io.example:{letter * 200}" for letter in "sh")
    admit(target, target.export(nqn=nqn), host, psk=psk)
    tunnel(target.listen(nqn, secure_channel=True), derive(psk, nqn, host, libnvme=13)).connect(
        Identity(host)
    )


def test_a_sha256_binder_for_a_sha384_key_is_named(target, tmp_path):
    """With a bare -psk, s_client does what tlshd does with GnuTLS 3.8.9."""
    psk = tls_key(tmp_path, 2)
    export = secure_export(target, psk=psk)
    identity, key = derive(psk, export.nqn)
    command = ["openssl", "s_client", "-connect", f"{export.address}:{export.port}"]
    run(*command, "-psk_identity", identity, "-psk", key.hex(), status=1)
    logged(target, "a SHA-256 binder for a SHA-384 key")
    assert "use a key of 32 bytes" in target.log


class OneKey(Relay):
    """Like nvmet, it closes a connection whose hello was not made with `key`. It counts them all."""

    def __init__(self, export, key):
        super().__init__(export)
        self.key, self.hellos = key, []

    def serve(self, near):
        length = 5 + int.from_bytes(near.recv(5, socket.MSG_PEEK | socket.MSG_WAITALL)[3:], "big")
        hello = near.recv(length, socket.MSG_PEEK | socket.MSG_WAITALL)
        self.hellos.append(hello)
        if is_bound_to(hello, self.key):
            super().serve(near)
        else:
            near.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("name", DERIVATIONS)
def test_our_initiator_finds_the_targets_derivation_once(export, psk, initiator, cleanup, name):
    relay = cleanup.enter_context(OneKey(export, derive(psk, export.nqn, **DERIVATIONS[name])[1]))
    queue = initiator.connect(relay.export, host_nqn=HOST_NQN, psk=psk.text).queue()
    queue.read(0, 512)
    relay.cut()
    initiator.wait_for(Event.UP)
    queue.read(0, 512)
    refused = [hello for hello in relay.hellos if not is_bound_to(hello, relay.key)]
    assert len(refused) == list(DERIVATIONS).index(name)


def test_our_initiator_follows_a_target_that_changes_its_derivation(export, psk, initiator, cleanup):
    relay = cleanup.enter_context(OneKey(export, derive(psk, export.nqn, libnvme=13)[1]))
    queue = initiator.connect(relay.export, host_nqn=HOST_NQN, psk=psk.text, flags=IDENTITY_1).queue()
    queue.read(0, 512)
    assert b"NVMe1R01" in relay.hellos[0]
    relay.key = derive(psk, export.nqn)[1]
    relay.cut()
    initiator.wait_for(Event.UP)
    queue.read(0, 512)


def test_discovery_finds_the_derivation_and_keeps_to_hostsvcid(target, export, psk, initiator, cleanup):
    admit(target, replace(export, nqn=DISCOVERY_NQN), psk=psk)
    relay = cleanup.enter_context(OneKey(export, derive(psk, DISCOVERY_NQN, libnvme=13)[1]))
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    way = f"{relay.export.discovery_trid} hostaddr:127.0.0.1 hostsvcid:{port}"
    assert len(initiator.call("discover", transport=way, host_nqn=HOST_NQN, psk=psk.text)) == 1


@pytest.mark.parametrize(("transform", "remedy"), [(1, "has this key"), (2, "use a key of 32 bytes")])
def test_a_key_that_fits_in_no_way_fails_after_one_round(
    export, initiator, cleanup, tmp_path, transform, remedy
):
    relay = cleanup.enter_context(OneKey(export, bytes(32)))
    with fails(ECONNRESET, remedy):
        initiator.connect(relay.export, host_nqn=HOST_NQN, psk=tls_key(tmp_path, transform).text)
    assert len(relay.hellos) == len(DERIVATIONS)


def test_the_target_can_ask_for_a_second_hello(make_target, initiator, cleanup, psk, tmp_path):
    only_p384 = tmp_path / "p384.cnf"
    only_p384.write_text((tmp_path / "openssl.cnf").read_text().replace("X25519:", ""))
    export = secure_export(make_target(env={"OPENSSL_CONF": str(only_p384)}), psk=psk)
    initiator.connect(export, host_nqn=HOST_NQN, psk=psk.text).queue().read(0, 512)
    relay = cleanup.enter_context(OneKey(export, derive(psk, export.nqn, libnvme=13)[1]))
    initiator.connect(relay.export, host_nqn=HOST_NQN, psk=psk.text).queue().read(0, 512)


def test_the_target_sends_no_ticket_and_takes_no_older_version(export, psk, tmp_path):
    identity, key = derive(psk, export.nqn)
    command = [
        "openssl",
        "s_client",
        "-connect",
        f"{export.address}:{export.port}",
        "-psk_identity",
        identity,
    ]
    with Process(
        "sh", "-c", 'head -c 128 /dev/zero | "$@"', "sh", *command, "-psk", key.hex(), "-msg", "-ign_eof"
    ) as client:
        client.wait(status=None)
        assert "Reused, TLSv1.3, Cipher is TLS_AES_128_GCM_SHA256" in client.output
        assert "NewSessionTicket" not in client.output
    assert "Cipher is (NONE)" in run(*command, "-psk", key.hex(), "-tls1_2", input="", status=1).stdout


@pytest.mark.parametrize("name", ["0 libnvme 1.13", "1 libnvme 1.8 old OpenSSL"])
def test_our_initiator_goes_on_after_the_alerts_of_openssl_s_server(make_initiator, tmp_path, name):
    psk, far = tls_key(tmp_path, 2), Export("nqn.2016-06.io.example:far", "127.0.0.1", free_port())
    identity, key = derive(psk, far.nqn, **DERIVATIONS[name])
    server = ["openssl", "s_server", "-accept", f"127.0.0.1:{far.port}", "-nocert", "-www", "-msg"]
    with Process(*server, "-psk_identity", identity, *psk_flags(tmp_path, key)) as process:
        wait_until(lambda: "ACCEPT" in process.output, "s_server")
        make_initiator().connect(far, host_nqn=HOST_NQN, psk=psk.text, start=1)
        wait_until(lambda: process.output.count("Finished") >= 2, "the end of a handshake")


@pytest.mark.parametrize(("length", "version"), [(32, 0), (48, 1)])
def test_our_initiator_completes_the_handshake_with_openssl_s_server(
    make_initiator, tmp_path, length, version
):
    psk, far = (
        tls_key(tmp_path, length // 16 - 1),
        Export("nqn.2016-06.io.example:far", "127.0.0.1", free_port()),
    )
    identity, key = derive(psk, far.nqn, version=version)
    # It knows only the group that our first hello has no share for, so it asks for a second.
    server = [
        "openssl",
        "s_server",
        "-accept",
        f"127.0.0.1:{far.port}",
        "-nocert",
        "-www",
        "-msg",
        "-naccept",
        1,
    ]
    with Process(
        *server, "-groups", "P-384", "-psk_identity", identity, *psk_flags(tmp_path, key)
    ) as process:
        wait_until(lambda: "ACCEPT" in process.output, "s_server")
        make_initiator().connect(far, host_nqn=HOST_NQN, psk=psk.text, flags=IDENTITY_1 * version, start=1)
        wait_until(lambda: process.output.count("Finished") == 2, "the end of the handshake")
        assert process.output.count("ClientHello") == 2


def test_our_initiator_takes_no_certificate_in_place_of_the_key(initiator, psk, tmp_path):
    far, pem = Export("nqn.2016-06.io.example:far", "127.0.0.1", free_port()), tmp_path / "server.pem"
    run(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-nodes",
        "-subj",
        "/CN=x",
        "-keyout",
        pem,
        "-out",
        pem,
    )
    with Process(
        "openssl", "s_server", "-accept", f"127.0.0.1:{far.port}", "-cert", pem, "-www", "-naccept", 1
    ) as server:
        wait_until(lambda: "ACCEPT" in server.output, "s_server")
        with fails(EKEYREJECTED, "certificate"):
            initiator.connect(far, psk=psk.text)
        server.wait(status=None)


def test_neither_end_falls_back_to_clear_text(target, export, psk, initiator):
    with fails(ECONNRESET, "give psk"):
        initiator.connect(export, host_nqn=HOST_NQN)
    logged(target, "the peer speaks clear text")
    with fails(EPROTO, "clear text"):
        initiator.connect(target.listen(export.nqn), host_nqn=HOST_NQN, psk=psk.text)
    logged(target, "the host sent TLS")
    with fails(EINVAL, "TLS"):
        initiator.connect("trtype:PCIe traddr:0000:ff:1f.7", psk=psk.text)
    assert target.rpc("nvmf_subsystem_get_controllers", nqn=export.nqn) == []


def test_a_wrong_or_unknown_key_is_refused_and_logged(target, export, psk, initiator, tmp_path):
    wrong = tls_key(tmp_path)
    for options, reason in (
        ({"psk": wrong.text}, "different keys"),
        ({"psk": wrong.text, "flags": IDENTITY_1}, "to a different key"),
        ({"psk": psk.text, "host_nqn": OTHER_NQN}, "has no psk"),
    ):
        with fails(EKEYREJECTED, "TLS handshake failed"):
            initiator.connect(export, **{"host_nqn": HOST_NQN} | options)
        logged(target, reason)
    assert psk.encoded not in target.log


def test_long_names_do_not_push_the_reason_out_of_the_log(target, export, psk, initiator, tmp_path):
    host = OTHER_NQN.ljust(223, "x")
    for reason in ("has no psk", "to a different key"):
        with fails(EKEYREJECTED):
            initiator.connect(export, host_nqn=host, psk=tls_key(tmp_path).text)
        logged(target, reason)
        line = next(line for line in target.log.splitlines() if reason in line)
        assert all(part in line for part in (host, export.nqn, export.address))
        if reason == "has no psk":
            admit(target, export, host, psk=psk)


def test_an_identity_opens_only_its_own_host_and_subsystem(target, export, psk, tunnel):
    admit(target, export, OTHER_NQN, psk=psk)
    second = admit(target, target.export(), psk=psk)
    second = target.listen(second.nqn, port=export.port, secure_channel=True)
    queue = tunnel(export, derive(psk, export.nqn))
    queue.connect(Identity(OTHER_NQN), status=Status.CONNECT_INVALID_HOST)
    for other in (second, replace(export, nqn=DISCOVERY_NQN)):
        queue.export = other
        queue.connect(IDENTITY, status=Status.CONNECT_INVALID_HOST)
    logged(target, "names another host or subsystem")
    queue.export = export
    queue.connect(IDENTITY)


def test_a_session_does_not_outlive_its_host_or_key(target, export, psk, tunnel, tmp_path):
    queue = tunnel(export, derive(psk, export.nqn))
    set_keys(target, export, psk=tls_key(tmp_path))
    revoke_previous_keys(target, export)
    queue.connect(IDENTITY, status=Status.CONNECT_INVALID_HOST)
    target.rpc("nvmf_subsystem_remove_host", nqn=export.nqn, host=HOST_NQN)
    queue.expect_end()


def test_listeners_agree_on_tls_and_need_named_hosts(target, export):
    other = target.export()
    with pytest.raises(RpcError, match="allow_any_host"):
        target.listen(other.nqn, secure_channel=True)
    with pytest.raises(RpcError, match="differ in secure_channel"):
        target.listen(other.nqn, port=export.port)
    admit(target, other)
    target.listen(other.nqn, port=export.port, sock_impl="ssl")


def test_a_secure_listener_survives_a_restart_after_allow_any_host(make_target, tmp_path, psk, initiator):
    target = make_target("--state-dir", tmp_path / "state")
    export = secure_export(target, "aio", psk=psk)
    target.rpc("nvmf_subsystem_allow_any_host", nqn=export.nqn, allow_any_host=True)
    target.kill()
    target.start()
    initiator.connect(export, host_nqn=HOST_NQN, psk=psk.text).queue().read(0, 512)
    with fails(EKEYREJECTED):
        initiator.connect(export, host_nqn=OTHER_NQN, psk=psk.text)


def test_discovery_announces_tls_to_hosts_that_have_a_key(target, export, psk, connect, initiator):
    clear = target.listen(export.nqn)
    admit(target, export, OTHER_NQN)

    def seen_by(nqn):
        entries = connect(clear, Identity(nqn), discovery=True).discovery_entries()
        return {int(entry.trsvcid): (entry.treq & 3, entry.sectype) for entry in entries}

    assert seen_by(HOST_NQN) == {export.port: (1, 2)}
    assert seen_by(OTHER_NQN) == {clear.port: (0, 0)}
    assert seen_by("nqn.2016-06.io.example:stranger") == {}
    admit(target, replace(export, nqn=DISCOVERY_NQN), psk=psk)
    entries = initiator.discover(export, host_nqn=HOST_NQN, psk=psk.text)
    assert [entry.requires_tls for entry in entries] == [True]


class Tap(Relay):
    """Passes `piece` bytes at a time, and notes them. With `damage` set, it changes the next whole piece."""

    def __init__(self, export, piece):
        super().__init__(export)
        self.piece, self.seen, self.damage = piece, bytearray(), False

    def take(self, source):
        data = source.recv(self.piece)
        self.seen += data
        if self.damage and len(data) == self.piece:
            self.damage = False
            return data[:-1] + bytes([data[-1] ^ 1])
        return data


def test_the_wire_shows_no_data_and_a_changed_bit_costs_only_a_reconnect(
    target, export, psk, initiator, cleanup
):
    relay = cleanup.enter_context(Tap(export, 101))
    queue = initiator.connect(relay.export, host_nqn=HOST_NQN, psk=psk.text).queue()
    queue.write(0, data := os.urandom(65536))
    assert queue.read(0, len(data)) == data
    assert len(relay.seen) > 2 * len(data) and data[100:116] not in relay.seen
    relay.damage = True
    queue.write(0, data := os.urandom(4096))
    assert export.path.read_bytes()[:4096] == data
    initiator.wait_for(Event.UP)
    logged(target, "a TLS record was damaged")


def test_broken_handshakes_harm_nobody(target, export, psk, initiator, cleanup):
    relay = cleanup.enter_context(Tap(export, 4096))
    queue = initiator.connect(relay.export, host_nqn=HOST_NQN, psk=psk.text).queue()
    hello = bytes(relay.seen[: 5 + int.from_bytes(relay.seen[3:5], "big")])
    damaged = [hello[:at] + bytes([hello[at] ^ 0xFF]) + hello[at + 1 :] for at in range(len(hello))]
    endless = b"\x16\3\1\x40\0\1\1\0\0" + bytes(16380) + b"\x16\3\1\x40\0" + bytes(16384)
    for message in [*damaged, *[hello] * 50, hello[:50], endless]:
        with socket.create_connection((export.address, export.port)) as stranger:
            stranger.sendall(message)
    for _ in range(20):  # These are in mid-handshake when the target stops.
        cleanup.enter_context(socket.create_connection((export.address, export.port))).sendall(hello)
    queue.read(0, 512)
    initiator.connect(export, host_nqn=HOST_NQN, psk=psk.text)
    target.stop()


def test_perf_fio_and_the_daemon_use_tls(make_target, export, psk, tmp_path, connect):
    way = f"{export.trid} hostnqn:{HOST_NQN}"
    # Deep and large, so that both sockets fill.
    flags = f"-q 16 -o {MiB} -w randrw -M 50 -d 200 --verify"
    for more in ("-S ssl --tls-version 13", "--psk-identity-version 1 -E"):
        assert perf_json(f"{flags} --psk-path {psk.path} {more}", way)["verified_bytes"] > 0
    assert "give --psk-path" in run(*perf_command(f"{flags} -S ssl", way), status=1).stderr

    front = make_target()
    entry = attach("Nvme0", export, hostnqn=HOST_NQN, **register(front, psk=psk))
    front.rpc(entry["method"], **entry["params"])
    connect(front.export_bdev("Nvme0n1")).io.write(0, b"t" * 512)
    assert export.path.read_bytes()[:512] == b"t" * 512

    fio = Fio(tmp_path)
    fio.verify(filename=filename(export), size="1M", hostnqn=HOST_NQN, psk=psk.path, psk_identity_version=1)
    key = {"method": "keyring_file_add_key", "params": {"name": psk.name, "path": str(psk.path)}}
    fio.verify(spdk_json_conf=fio.config(key, entry), filename="Nvme0n1", size="1M")
