"""Mixes faults from a seed against one daemon, with clients of every kind checking their bytes.

After each fault the same process must be healthy and every client must get echoes again. Now and
then the clients stop: the daemon must return to its baseline, and its memory is sampled. The seed
fixes the faults and their order, not the timing.
"""

import argparse
import contextlib
import random
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from lab import LabError, Machine, boot
from lab.image import DEFAULT_KERNEL, KERNELS
from lab.inject import Injector
from lab.product import Daemon
from lab.survival import Subject, config
from lab.traffic import Traffic

from .mishaps import LIMITS, MISHAPS, Scene

SAMPLES = 20
ROUND_MIN_S = 20
CLIENT_PATIENCE_S = 3
# The allocator keeps some of what a crowd made it ask for.
GROWTH_MAX_KIB = 512


@dataclass
class Score:
    start: float = field(default_factory=time.monotonic)
    faults: int = 0
    echoes: int = 0
    resident_kib: list[int] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.start

    def say(self, text: str) -> None:
        print(f"{self.seconds:7.1f} s  {text}", flush=True)

    @property
    def growth_kib(self) -> int:
        """From the second quarter of the samples to the last; the first is the warm-up."""
        quarter = max(len(self.resident_kib) // 4, 1)
        early = self.resident_kib[quarter : 2 * quarter] or self.resident_kib
        return round(statistics.median(self.resident_kib[-quarter:]) - statistics.median(early))


def deal(seed: int) -> Iterator[tuple[Callable[[Scene], None], int]]:
    """Every fault once in a random order, again and again; each with a seed of its own."""
    dice = random.Random(seed)
    while True:
        for mishap in dice.sample(MISHAPS, len(MISHAPS)):
            yield mishap, dice.getrandbits(32)


def run_rounds(scene: Scene, seed: int, seconds: float, score: Score) -> None:
    subject, mishaps = scene.subject, deal(seed)
    while score.seconds < seconds:
        end = min(score.seconds + max(seconds / SAMPLES, ROUND_MIN_S), seconds)
        traffic = Traffic(scene.client, subject.address, patience=CLIENT_PATIENCE_S)
        for mishap, own_seed in mishaps:
            score.say(mishap.__name__.replace("_", " "))
            scene.dice.seed(own_seed)
            mishap(scene)
            subject.wait_for_health(0)
            traffic.wait_for_echoes(timeout=120)
            assert subject.status["pid"] == subject.daemon.pid
            score.faults += 1
            if score.seconds >= end:
                break
        score.echoes += sum(tally.echoes for tally in traffic.stop().values())
        subject.assert_survived()
        score.resident_kib.append(subject.daemon.census().rss_kib)
        score.say(f"at baseline; {score.resident_kib[-1]} KiB resident; {score.echoes} echoes")


def soak(options: argparse.Namespace) -> Score:
    machine = Machine(build=options.build, kernel=options.kernel, kvm=options.kvm)
    with boot(2, machine) as (server, client):
        shim = Injector(server)
        daemon = Daemon(server, config("", **LIMITS), env=shim.env)
        try:
            daemon.wait_for_health()
            scene = Scene(Subject(daemon, client), server, client, shim, random.Random())
            score = Score()
            run_rounds(scene, options.seed, options.minutes * 60, score)
            daemon.stop()
        except (AssertionError, LabError, TimeoutError):
            # Every CPU's stack, and the blocked tasks', tell a hung kernel from a hung daemon.
            stacks = "dmesg -n 8; echo l >/proc/sysrq-trigger; echo w >/proc/sysrq-trigger"
            with contextlib.suppress(LabError, TimeoutError):
                server.run(stacks, check=False)
            for guest in (server, client):
                print(f"--- the console of {guest}\n{guest.console[-50000:]}", file=sys.stderr)
            print(f"--- the end of the daemon's log\n{daemon.log[-6000:]}", file=sys.stderr)
            raise
    return score


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: random")
    parser.add_argument("--minutes", type=float, default=5, help="default: 5")
    parser.add_argument(
        "--build",
        default="release",
        choices=("release", "asan"),
        help="of the daemon; under asan its leak check stands in for the test of resident memory",
    )
    parser.add_argument("--kernel", default=DEFAULT_KERNEL, choices=KERNELS)
    parser.add_argument("--kvm", action="store_true", help="use KVM instead of emulation")
    options = parser.parse_args()
    if not options.minutes > 0:
        parser.error("--minutes must be above 0")
    return options


def main() -> int:
    options = parse_options()
    print(f"seed {options.seed}, {options.minutes:g} minutes, on Soft-RoCE", flush=True)
    try:
        score = soak(options)
    except (AssertionError, LabError, TimeoutError):
        traceback.print_exc()
        print(f"FAILED: seed {options.seed}")
        return 1
    flat = score.growth_kib <= GROWTH_MAX_KIB or options.build == "asan"
    print(
        f"{'passed' if flat else 'FAILED, memory grows'}: seed {options.seed}, "
        f"{score.seconds / 60:.1f} minutes, {score.faults} faults, one process, "
        f"{score.echoes} echoes checked and none wrong, at baseline {len(score.resident_kib)} times, "
        f"resident {min(score.resident_kib)} to {max(score.resident_kib)} KiB "
        f"({score.growth_kib:+} KiB after warm-up)"
    )
    return 0 if flat else 1


if __name__ == "__main__":
    sys.exit(main())
