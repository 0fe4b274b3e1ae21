"""What users install: the Debian package, which is built from the tarball, and a git clone."""

import dataclasses
import os
import re
import shutil
import subprocess
import tarfile

import pytest

from lab import boot, product
from lab.host import BUILD_ROOT

pytestmark = pytest.mark.lab
ROOT = BUILD_ROOT.parent
OUT = BUILD_ROOT / "package"
needs_git = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")


def run(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def in_guest(path):
    return f"/build/{path.relative_to(BUILD_ROOT)}"


@pytest.fixture(scope="module")
def deb():
    """./dev package fails on any tag of lintian's. The unit tests have a step of their own."""
    run(ROOT / "dev", "package", env={**os.environ, "DEB_BUILD_OPTIONS": "nocheck"})
    (path,) = OUT.glob("rdmaecho_*.deb")
    return path


@pytest.fixture(scope="module")
def guest(machine):
    with boot(1, dataclasses.replace(machine, systemd=True, build=None)) as (host,):
        yield host


def next_version(deb, tree):
    run("dpkg-deb", "--raw-extract", deb, tree)
    control = tree / "DEBIAN/control"
    control.write_text(re.sub(r"(?m)^Version: .*", r"\g<0>+1", control.read_text()))
    run("dpkg-deb", "--root-owner-group", "-Znone", "--build", tree, OUT / "next.deb")
    return OUT / "next.deb"


def traces(guest):
    """Files that are named after us, and lines of the account files."""
    files = "find /etc /usr /var /run -xdev -path '*rdmaecho*' ! -path '/run/systemd/*'"
    accounts = "grep rdmaecho /etc/passwd /etc/group /etc/shadow /etc/gshadow"
    return guest.run(f"{files}; {accounts}", check=False, timeout=180).stdout.splitlines()


def assert_serves(guest):
    guest.wait_for(lambda: guest.run(["rdmaechoctl", "health"], check=False).status == 0, "health")
    status, report = product.echo(guest, "-c", 3, "-i", 0, "-W", 30, guest.address)
    assert status == 0 and report["received"] == 3


@needs_git
def test_the_tarball_has_every_file(deb):
    with tarfile.open(*OUT.glob("*.tar.gz")) as tarball:
        shipped = {name.partition("/")[2] for name in tarball.getnames()}
    assert set(run("git", "ls-files", cwd=ROOT).splitlines()) - shipped == set()


def test_the_package_has_its_manuals_completion_and_examples(deb):
    listing = run("dpkg-deb", "--contents", deb)
    pages = ["man1/rdmaecho.1", "man8/rdmaechod.8", "man8/rdmaechoctl.8", "man5/rdmaechod.conf.5"]
    for name in [*pages, "completions/rdmaecho.bash", "monitoring/rdmaecho.rules.yml"]:
        assert name in listing


def test_install_upgrade_and_purge(deb, guest, tmp_path):
    assert traces(guest) == []
    guest.run(["dpkg", "-i", in_guest(deb)], timeout=300)
    assert_serves(guest)
    assert guest.run("systemctl is-enabled rdmaechod").stdout == "enabled\n"
    pid = guest.run("rdmaechoctl --json status").json["pid"]
    assert guest.run(f"ps -o user= {pid}").stdout == "rdmaecho\n"

    edited = guest.read("/etc/rdmaechod.conf").replace("workers = 1;", "workers = 2;")
    guest.write("/etc/rdmaechod.conf", edited)
    guest.run(["dpkg", "-i", in_guest(next_version(deb, tmp_path / "next"))], timeout=300)
    assert_serves(guest)
    assert guest.read("/etc/rdmaechod.conf") == edited
    assert guest.run("rdmaechoctl --json status").json["workers"] == 2

    assert traces(guest) != []
    guest.run("dpkg --purge rdmaecho", timeout=300)
    assert traces(guest) == []
    assert guest.run(["pidof", "rdmaechod"], check=False).status == 1


@needs_git
def test_a_clone_installs_and_echoes(guest, tmp_path):
    stage = BUILD_ROOT / "clone-stage"
    shutil.rmtree(stage, ignore_errors=True)
    run("git", "clone", "--quiet", ROOT.as_uri(), tmp_path / "clone")
    build = "autoreconf -i && ./configure --disable-dependency-tracking CFLAGS=-O0"
    install = f'make -j{os.cpu_count()} install DESTDIR="$0"'
    run("sh", "-c", f"{build} && {install}", stage, cwd=tmp_path / "clone")

    guest.run(["cp", "-R", f"{in_guest(stage)}/usr/local", "/usr"])
    guest.run("systemd-sysusers && systemctl daemon-reload && systemctl start rdmaechod")
    assert guest.run("command -v rdmaecho").stdout == "/usr/local/bin/rdmaecho\n"
    assert_serves(guest)
