"""Runs on a measured host: samples CPU 0 while a command runs, and prints where the time went.

The output is a JSON object of samples by "user" or by kernel function and module. x86-64 only.
"""

import bisect
import collections
import ctypes
import json
import mmap
import struct
import subprocess
import sys

PERF_EVENT_OPEN = 298
PERIOD_NS = 37_001  # shares no factor with the timer tick
DATA_PAGES = 2048
SAMPLE_RECORD = 9
HEAD_OFFSET = 1024


def open_sampler() -> mmap.mmap:
    software, cpu_clock, sample_ip, exclude_idle = 1, 0, 1, 1 << 7
    attr = struct.pack("IIQQQQQ", software, 64, cpu_clock, PERIOD_NS, sample_ip, 0, exclude_idle)
    fd = ctypes.CDLL(None).syscall(PERF_EVENT_OPEN, attr.ljust(64, b"\0"), -1, 0, -1, 0)
    if fd < 0:
        sys.exit("perf_event_open failed: sampling needs root")
    return mmap.mmap(fd, (DATA_PAGES + 1) * mmap.PAGESIZE)


def addresses(ring: mmap.mmap, start: int, end: int) -> collections.Counter[int]:
    found: collections.Counter[int] = collections.Counter()
    while start < end:
        kind, _, size, address = struct.unpack_from("IHHQ", ring, mmap.PAGESIZE + start)
        found[address] += kind == SAMPLE_RECORD
        start += size
    return found


def main() -> None:
    with open("/proc/kallsyms") as file:
        symbols = sorted(file)
    ring = open_sampler()
    output = subprocess.run(sys.argv[1:], check=True, stdout=subprocess.PIPE, text=True).stdout
    (end,) = struct.unpack_from("Q", ring, HEAD_OFFSET)
    samples: collections.Counter[str] = collections.Counter()
    for address, count in addresses(ring, 0, end).items():
        symbol = symbols[bisect.bisect(symbols, f"{address:016x}~") - 1].split()[2:]
        samples[" ".join(symbol) if address >> 63 else "user"] += count
    json.dump({"samples": samples, "output": output}, sys.stdout)


if __name__ == "__main__":
    main()
