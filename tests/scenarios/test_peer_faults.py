"""Peers that die or freeze, in each state from the connect request to the close."""

import signal

import pytest

from lab import wait_for
from lab.crafted import hello
from lab.survival import config
from lab.traffic import PINGS, Traffic

pytestmark = pytest.mark.lab

STAGES = ["requested", "established", "sent", "traffic", "done", "disconnecting"]
GREETINGS = [[], ["--private", hello(size=4096, credits=8)]]


def start_peers(client, address, option):
    work = ["--size", 4096, "--depth", 8, "--count", 32, address]
    peers = [
        (stage, client.spawn(["verbs-client", option, stage, *greeting, *work]))
        for stage in STAGES
        for greeting in GREETINGS
    ]
    for stage, peer in peers:
        peer.wait_for_output(f"stage {stage}")
    return [peer for _, peer in peers]


def test_peers_are_killed(subject, server, client):
    bystanders = Traffic(client, server.address)
    victims = Traffic(client, server.address, list(PINGS))
    peers = start_peers(client, server.address, "--exit-at")
    assert not any(peer.wait().stdout for peer in peers)
    for victim in victims.clients.values():
        assert victim.stop(signal.SIGKILL).status == -signal.SIGKILL
    bystanders.stop_unharmed()
    subject.assert_survived()


def test_frozen_and_idle_peers_are_reaped(subject, server, client):
    victims = Traffic(client, server.address, list(PINGS))
    for victim in victims.clients.values():
        victim.signal(signal.SIGSTOP)
    peers = start_peers(client, server.address, "--stop-at")
    idle = client.spawn(["verbs-client", "--hold", 600, server.address])
    idle.wait_for_output("stage done")
    bystanders = Traffic(client, server.address)
    subject.reload(idle_timeout=5)
    assert idle.wait().json["disconnected"] == 1
    # All but the two that had said goodbye; four pings; the idle one.
    subject.wait_for_errors(len(peers) - 2 + 4 + 1, "idle", "stalled", "timeout")
    bystanders.stop_unharmed()
    subject.assert_survived()

    for victim in victims.clients.values():
        victim.signal(signal.SIGCONT)
    victims.wait_for_echoes()
    victims.stop()


def test_a_peer_is_powered_off(start_subject, server, client):
    subject = start_subject(config())
    bystanders = Traffic(server, server.address, ["send", "read"])
    Traffic(client, server.address, list(PINGS))
    peers = start_peers(client, server.address, "--stop-at")
    client.spawn(["verbs-client", "--size", 65536, "--depth", 8, "--count", 10**9, server.address])
    wait_for(lambda: subject.status["accepted"] == 2 + 4 + len(peers) + 1)
    client.power_off()
    subject.reload(idle_timeout=5)
    subject.wait_for_connections(2)
    assert sum(subject.status["errors"].values()) >= 4 + len(peers) - 2 + 1
    bystanders.stop_unharmed()
    client.power_on()
    subject.assert_survived()
