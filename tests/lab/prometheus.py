"""Debian's prometheus and promtool. The package is only unpacked, so no service starts here."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

from .host import BUILD_ROOT, Host, wait_for
from .monitoring import get

PROGRAMS = BUILD_ROOT / "prometheus"
ADDRESS = "127.0.0.1:9090"
PATIENCE = 180.0


def ensure_programs() -> Path:
    """Return the directory that holds both. Package lists of its own spare it being root."""
    if not PROGRAMS.exists():
        BUILD_ROOT.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=BUILD_ROOT) as scratch:
            apt = 'apt-get -qq -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD"'
            (Path(scratch) / "lists/partial").mkdir(parents=True)
            # One source that is out of reach fails the update, and need not be Debian's.
            script = f"{apt} update; {apt} download prometheus && dpkg-deb -x prometheus_*.deb root"
            subprocess.run(script, shell=True, check=True, cwd=scratch)
            (Path(scratch) / "root/usr/bin").rename(PROGRAMS)
    return PROGRAMS


def promtool(*args: object, stdin: str = "") -> None:
    """Run it on this machine. Any complaint is a failure."""
    command = [str(word) for word in (ensure_programs() / "promtool", *args)]
    result = subprocess.run(command, input=stdin, text=True, capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr


class Prometheus:
    """The server, in a guest. `files` are its configuration, by name; prometheus.yml is one."""

    def __init__(self, guest: Host, files: dict[str, str]) -> None:
        self.guest = guest
        directory = guest.run(["mktemp", "-d"]).stdout.strip()
        for name, text in files.items():
            guest.write(f"{directory}/{name}", text)
        program = ensure_programs().relative_to(BUILD_ROOT) / "prometheus"
        guest.run(["install", f"/build/{program}", directory])
        self.process = guest.spawn(
            [
                f"{directory}/prometheus",
                f"--config.file={directory}/prometheus.yml",
                f"--storage.tsdb.path={directory}/data",
                f"--web.listen-address={ADDRESS}",
            ]
        )
        self.process.wait_for_output("Server is ready", PATIENCE)

    def query(self, expression: str) -> list[Any]:
        form = ["--data-urlencode", f"query={expression}"]
        answer = get(self.guest, "/api/v1/query", *form, at=ADDRESS).json
        assert answer["status"] == "success", answer
        return list(answer["data"]["result"])

    def wait_for(self, expression: str) -> list[Any]:
        return wait_for(lambda: self.query(expression), expression, PATIENCE)
