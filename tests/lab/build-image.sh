#!/usr/bin/env bash
# Builds the guest's kernel, initramfs and root image in DIRECTORY. Needs root.
#   build-image.sh DIRECTORY KERNEL-METAPACKAGE PACKAGE...
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin

out=$1 metapackage=$2
shift 2
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 755 "$work"
root=$work/root

step() { printf 'lab image [%3d s] %s\n' "$SECONDS" "$1" >&2; }

# The guest runs binaries built on this machine, so it takes this machine's release and sources.
debian_sources() {
  # shellcheck disable=SC2016 # apt expands these
  apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) $(COMPONENT)' \
    'Origin: Debian' 'Created-By: Packages' 'Component: main' | sort -u
}

install_packages() {
  local codename sources
  codename=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  sources=$(debian_sources)
  [[ -n $sources ]] || { echo 'apt knows no Debian source: the lab needs a Debian host' >&2; exit 1; }
  mmdebstrap --variant=apt --include="$*" --dpkgopt=force-unsafe-io "$codename" "$root" - <<<"$sources"
  echo '127.0.0.1 localhost' >"$root/etc/hosts"
  : >"$root/etc/resolv.conf"
}

# Unpacked rather than installed, which would bring an initramfs generator along.
unpack_kernel() {
  local package
  package=$(apt-cache depends "$metapackage" | awk '/Depends: linux-image/ && !seen++ { print $2 }')
  (cd "$work" && apt-get -q -o APT::Sandbox::User=root download "$package")
  dpkg-deb --fsys-tarfile "$work"/*.deb | tar -x --keep-directory-symlink -C "$root"
  release=$(ls "$root/lib/modules")
  mv "$root/boot/vmlinuz-$release" "$out/vmlinuz"
  rm -rf "$root/lib/modules/$release"/kernel/{sound,drivers/{gpu,media,net/wireless}}
  # Decompressing a module under emulation takes longer than loading it.
  find "$root/lib/modules" -name '*.ko.xz' -print0 | xargs -0 -r -n 200 -P "$(nproc)" xz -d
  depmod -b "$root" "$release"
}

# ext4 and rxe find their checksums through the crypto API, so no dependency names those modules.
pack_initramfs() {
  local tree=$work/initramfs n=100 module
  mkdir -p "$tree"/{bin,dev,modules,root}
  cp "$root/bin/busybox" "$tree/bin"
  while read -r module; do
    cp "$module" "$tree/modules/$((n++))-${module##*/}"
  done < <(modprobe -d "$root" -S "$release" -a --show-depends crc32c_generic crc32_generic \
    virtio_pci virtio_blk virtio_net virtio_console ext4 9pnet_virtio 9p rdma_rxe rdma_ucm |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }')
  (cd "$tree" && find . | cpio -o -H newc --quiet) >"$out/initramfs.cpio"
}

step '1/4 installing packages'
install_packages "$@"
step '2/4 unpacking the kernel'
unpack_kernel
step '3/4 packing the initramfs'
pack_initramfs
step '4/4 writing the root file system'
mke2fs -q -t ext4 -O ^has_journal -d "$root" "$out/root.img" 3G >/dev/null
chmod a+r "$out"/*
step 'done'
