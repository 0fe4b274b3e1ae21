"""The guest's image: built on first use, cached by what goes into it."""

import fcntl
import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
KERNELS = {"6.12": "linux-image-6.12-amd64", "6.1": "linux-image-amd64"}
DEFAULT_KERNEL = "6.12"


def _packages() -> list[str]:
    lines = (HERE / "packages.txt").read_text().splitlines()
    return sorted(name for line in lines for name in line.partition("#")[0].split())


def ensure_image(kernel: str = DEFAULT_KERNEL) -> Path:
    """Return the directory that holds vmlinuz, initramfs.cpio and root.img."""
    builder = HERE / "build-image.sh"
    packages = _packages()
    key = hashlib.sha256(" ".join(packages).encode() + builder.read_bytes()).hexdigest()[:12]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rdmaecho-lab"
    image = cache / f"{kernel}-{key}"
    cache.mkdir(parents=True, exist_ok=True)
    with open(f"{image}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not image.exists():
            print(f"Building the Linux {kernel} lab image in {image}, once.", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                staged = Path(scratch) / "image"
                staged.mkdir()
                sudo = ["sudo"] if os.geteuid() else []
                command = [*sudo, str(builder), str(staged), KERNELS[kernel], *packages]
                subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=2)
                staged.rename(image)
    return image
