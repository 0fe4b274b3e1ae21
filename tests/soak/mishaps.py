"""The faults of a soak. Each raises unless it is seen to hit, and then puts things back."""

import random
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

from lab import Guest, faults, wait_for
from lab.crafted import HELLO, RING_ADDRESS, descriptor, frame, hello
from lab.inject import Injector
from lab.survival import Subject, config
from lab.traffic import PINGS, SIZE, Traffic, command, echo_each

LIMITS: dict[str, int | str] = {"idle_timeout": 8, "memory": "32M"}
STAGES = ("requested", "established", "sent", "traffic", "done", "disconnecting")


@dataclass
class Scene:
    subject: Subject
    server: Guest
    client: Guest
    shim: Injector
    dice: random.Random

    def peer(self, *options: object) -> list[object]:
        return ["verbs-client", *options, self.server.address]

    def either(self) -> Guest:
        return self.dice.choice([self.server, self.client])

    def linger(self) -> None:
        """How long a fault lasts is part of the mix."""
        time.sleep(self.dice.uniform(0.2, 3))

    def until_hit(self, counters: faults.Counters) -> None:
        wait_for(lambda: counters.hit, "the fault to hit a packet")
        self.linger()


def loss(scene: Scene) -> None:
    with faults.drop(scene.either(), percent=scene.dice.choice([10, 10, 50, 100])) as counters:
        scene.until_hit(counters)


def delay(scene: Scene) -> None:
    with faults.delay(scene.either(), scene.dice.randint(5, 200)) as counters:
        scene.until_hit(counters)


def reordering(scene: Scene) -> None:
    with faults.reorder(scene.either()) as counters:
        scene.until_hit(counters)


def link_down(scene: Scene) -> None:
    with faults.link_down(scene.server):
        scene.subject.wait_for_health(2, "port-down")
        scene.linger()


def address_removed(scene: Scene) -> None:
    with faults.address_removed(scene.server):
        scene.linger()


def device_deleted(scene: Scene) -> None:
    with faults.device_removed(scene.server):
        scene.subject.wait_for_health(2, "no-device")
        scene.linger()


def second_device(scene: Scene) -> None:
    with faults.second_rail(scene.server):
        scene.subject.wait_for_health(0, "rxe1")
    scene.subject.wait_for_health(1, "rxe1 port 1 is gone")
    scene.subject.reload("", **LIMITS)


def client_host_frozen(scene: Scene) -> None:
    with scene.client.paused():
        scene.linger()


def peers_killed(scene: Scene) -> None:
    victims = Traffic(scene.client, scene.server.address, scene.dice.sample(list(PINGS), 2))
    for victim in victims.clients.values():
        victim.kill()
    for stage in scene.dice.sample(STAGES, 3):
        work = ["--size", SIZE, "--depth", 8, "--count", 32]
        assert f"stage {stage}" in scene.client.run(scene.peer("--exit-at", stage, *work)).stderr


def peer_frozen(scene: Scene) -> None:
    codes = ("idle", "stalled", "timeout")
    before, stage = scene.subject.errors(*codes), scene.dice.choice(STAGES[:-1])
    with scene.client.spawn(scene.peer("--stop-at", stage, "--depth", 8, "--count", 32)) as peer:
        peer.wait_for_output(f"stage {stage}")
        scene.subject.wait_for_errors(before + 1, *codes)


def deaf_peers(scene: Scene) -> None:
    codes = ("stalled", "over-credit")
    before = scene.subject.errors(*codes)
    crowd = ["--connections", scene.dice.randint(1, 50), "--depth", 8, "--count", 10**6]
    greeting = ["--private", hello(size=SIZE, credits=8)] if scene.dice.getrandbits(1) else []
    with scene.client.spawn(scene.peer("--no-receives", "--size", SIZE, *crowd, *greeting)):
        scene.subject.wait_for_errors(before + 1, *codes)


def rule_breaker(scene: Scene) -> None:
    breaches: list[tuple[str, list[object]]] = [
        ("too-large", [hello(size=64), "--size", 65]),
        ("transport", [hello(size=SIZE), "--size", 3 * SIZE]),
        ("remote-access", [hello("write", ring=64, rkey=7), "--ring", 64, *RING_ADDRESS]),
        ("remote-access", [hello("read", ring=64), "--first", descriptor(4096, 7, 64)]),
        ("protocol", [hello("read", ring=64), "--first", "0102"]),
    ]
    code, options = scene.dice.choice(breaches)
    before = scene.subject.errors(code)

    def is_counted() -> bool:
        """A peer that leaves before the daemon's device has reported the breach is no error."""
        scene.client.run(scene.peer("--private", *options), check=False)
        return scene.subject.errors(code) > before

    wait_for(is_counted, f"a breach to count as {code}")


def bad_hellos(scene: Scene) -> None:
    noise = frame(HELLO, b"\xff" + scene.dice.randbytes(scene.dice.randrange(48)))
    data = scene.dice.choice([noise, hello(length=20), hello(version=9, oldest=9)])
    peer = scene.peer("--connections", 20, "--private", data)
    assert scene.client.run(peer, check=False).json["rejected"] == 20


def crowd(scene: Scene) -> None:
    size, depth = scene.dice.randrange(16384), scene.dice.randint(1, 8)
    peer = scene.peer("--connections", 30, "--size", size, "--depth", depth, "--count", 8)
    assert scene.client.run(peer, timeout=180).json["ok"]


def failing_calls(scene: Scene) -> None:
    for _ in range(5):
        kind = scene.dice.choice(list(PINGS))
        scene.shim.fail(scene.dice.randint(1, 40))
        ping = command(scene.client, kind, scene.server.address, patience=2)
        assert "(CORRUPT" not in scene.client.run(ping, check=False).stdout
        wait_for(lambda: scene.shim.failed, "a call to fail")
    scene.shim.fail(0)


def no_descriptors(scene: Scene) -> None:
    pid = scene.subject.daemon.pid
    taken = {int(name) for name in scene.server.listdir(f"/proc/{pid}/fd")}
    limit = min(set(range(len(taken) + 1)) - taken)
    scene.server.run(["prlimit", "--pid", pid, f"--nofile={limit}:"])
    ping = command(scene.client, "tcp", scene.server.address)
    wait_for(lambda: scene.client.run(ping, check=False).status, "a refusal")
    scene.server.run(["prlimit", "--pid", pid, "--nofile=1024:"])


def control_abuse(scene: Scene) -> None:
    line = scene.dice.choice(["head -c 1G /dev/zero", "yes status"])
    socket = f"UNIX-CONNECT:{scene.subject.daemon.control}"
    assert scene.server.run(f"{line} | socat -u - {socket}", check=False).status


def reloads(scene: Scene) -> None:
    daemon = scene.subject.daemon
    daemon.write_config("limits = {")
    assert not daemon.ctl("reload")["ok"]
    scene.subject.reload('allow = [ "198.51.100.0/24" ];', **LIMITS)
    assert echo_each(scene.client, scene.server.address, ["send"])["send"].status
    before = daemon.log.count("reloaded")
    daemon.write_config(config("", **LIMITS))
    daemon.process.signal(signal.SIGHUP)
    wait_for(lambda: daemon.log.count("reloaded") > before, "the reload")


def drain(scene: Scene) -> None:
    assert scene.subject.daemon.ctl("drain")["ok"]
    scene.subject.wait_for_connections(0)
    assert scene.subject.daemon.ctl("resume")["ok"]


def daemon_frozen(scene: Scene) -> None:
    scene.subject.daemon.process.signal(signal.SIGSTOP)
    scene.linger()
    scene.subject.daemon.process.signal(signal.SIGCONT)


MISHAPS: list[Callable[[Scene], None]] = [
    *(loss, delay, reordering, link_down, address_removed, device_deleted, second_device),
    *(client_host_frozen, peers_killed, peer_frozen, deaf_peers, rule_breaker, bad_hellos, crowd),
    *(failing_calls, no_descriptors, control_abuse, reloads, drain, daemon_frozen),
]
