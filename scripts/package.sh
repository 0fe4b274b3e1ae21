# shellcheck shell=bash
#: package               build the tarball and, from it, the Debian package, in build/package

need_package() { need debhelper lintian bash-completion; }

# From the tarball and away from the checkout, so that nothing undistributed can help.
command_package() (
  need_package
  configure_build release
  make_in release dist >/dev/null
  version=$(sed -n 's/^PACKAGE_VERSION = //p' build/release/Makefile)
  if [[ $version != "$(dpkg-parsechangelog -S Version)" ]]; then
    echo "dev: configure.ac has version $version, and debian/changelog has another" >&2
    exit 1
  fi

  out=$PWD/build/package work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  rm -rf "$out"
  mkdir -p "$out"
  mv "build/release/rdmaecho-$version.tar.gz" "$out"
  tar -x -f "$out/rdmaecho-$version.tar.gz" -C "$work"
  cd "$work/rdmaecho-$version" || exit
  echo "Building the package; the log is $out/build.log" >&2
  dpkg-buildpackage --no-sign >"$out/build.log" 2>&1 || { tail -n 40 "$out/build.log" && exit 1; }
  mv ../rdmaecho*_* "$out"
  lintian --allow-root --display-info --pedantic --fail-on error,warning,info,pedantic \
    "$out"/*.changes >&2
  ls "$out"/rdmaecho_*.deb
)
