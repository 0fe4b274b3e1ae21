"""What watching many peers costs. One guest on the instruction clock runs both daemons."""

import argparse
import itertools
from typing import NamedTuple

from .host import Host, wait_for
from .monitoring import cpu_seconds, get, metrics_config, peers, watch_config
from .product import Daemon
from .qemu import Machine, boot

PORTS = range(20000, 20050)
SECONDS = 20
PATIENCE = 900.0


class Reading(NamedTuple):
    clock: float
    idle: float
    watcher: float
    echoes: float


def read(guest: Host, watcher: Daemon, far: Daemon) -> Reading:
    echoes = far.ctl("status")["echoes"]
    clock, idle = map(float, guest.read("/proc/uptime").split())
    return Reading(clock, idle, cpu_seconds(guest, watcher.pid), echoes)


def add_peers(guest: Host, count: int) -> list[str]:
    addresses = [f"192.0.2.{10 + n}" for n in range(-(-count // len(PORTS)))]
    batch = "".join(f"address add {address}/24 dev eth0\n" for address in addresses)
    guest.run(["ip", "-batch", "-"], stdin=batch)
    return [f"{address}:{port}" for address, port in itertools.product(addresses, PORTS)][:count]


def measure_checks(guest: Host, watcher: Daemon, far: Daemon) -> None:
    start = read(guest, watcher, far)
    guest.run(["sleep", SECONDS], timeout=PATIENCE)
    span = Reading(*(b - a for a, b in zip(start, read(guest, watcher, far))))
    print(f"checks          {span.echoes / 2 / span.clock:.0f} a second, over {span.clock:.0f} s")
    print(f"watcher         {span.watcher / span.clock * 1e3:.0f} million instructions a second")
    print(f"whole guest     {(1 - span.idle / span.clock) * 1e3:.0f} million instructions a second")


def measure_scrape(guest: Host, watcher: Daemon, names: list[str]) -> None:
    """With the checks put off, so that all the time is the scrape's."""
    watcher.write_config(metrics_config() + watch_config(names, interval=3600, timeout=120))
    assert watcher.ctl("reload")["ok"]
    before = cpu_seconds(guest, watcher.pid)
    page = get(guest, "/metrics")
    spent = cpu_seconds(guest, watcher.pid) - before
    print(f"a scrape        {spent * 1e3:.0f} million instructions, ", end="")
    print(f"{len(page.samples)} series, {len(page.body) / 2**20:.1f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev watch-cost", description=__doc__)
    parser.add_argument("peers", type=int, nargs="?", default=1000)
    count = parser.parse_args().peers
    with boot(1, Machine(build="release", icount=True)) as (guest,):
        names = add_peers(guest, count)
        far = Daemon(guest, "listen = (%s);" % ",".join(f"{{ port = {port}; }}" for port in PORTS))
        watcher = Daemon(guest, metrics_config())
        far.wait_for_health()
        watcher.wait_for_health()
        empty = watcher.census()
        watcher.write_config(metrics_config() + watch_config(names, interval=1, timeout=120))
        assert watcher.ctl("reload")["ok"]

        def all_up() -> bool:
            guest.run(["sleep", 2], timeout=PATIENCE)
            return all(peer["state"] == "up" for peer in peers(watcher).values())

        wait_for(all_up, "every peer to be up", PATIENCE)
        measure_checks(guest, watcher, far)
        full, lost = watcher.census(), sum(peer["lost"] for peer in peers(watcher).values())
        print(f"peers           {count}, with {lost} echoes lost")
        print(f"resident        {empty.rss_kib / 1024:.1f} to {full.rss_kib / 1024:.1f} MiB")
        print(f"of it, pinned   {empty.pinned_kib / 1024:.1f} to {full.pinned_kib / 1024:.1f} MiB")
        print(f"descriptors     {empty.descriptors} to {full.descriptors}")
        measure_scrape(guest, watcher, names)


if __name__ == "__main__":
    main()
