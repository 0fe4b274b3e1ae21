# shellcheck shell=bash
#: demo                  start the daemon and echo, on an active RDMA port or else in a guest

# The first routable address of a network interface that belongs to an active RDMA port.
rdma_address() {
  local port nic nics
  for port in /sys/class/infiniband/*/ports/*; do
    grep -qs ACTIVE "$port/state" || continue
    nics=$(cat "$port"/gid_attrs/ndevs/* 2>/dev/null; ls "$port/../../device/net" 2>/dev/null) || true
    for nic in $nics; do
      ip -o address show dev "$nic" scope global up
    done
  done | awk '!seen++ { sub("/.*", "", $4); print $4 }'
}

command_demo() {
  local address
  need iproute2
  command_build release
  address=$(rdma_address)
  if [[ $address ]]; then
    PATH=$PWD/build/release:$PATH tests/demo.sh "$address"
  else
    echo 'No active RDMA port with an address here: booting a guest with Soft-RoCE.' >&2
    echo 'The guest is emulated, so its times say nothing of real adapters.' >&2
    command_lab --build release "set -- 192.0.2.1; $(<tests/demo.sh)"
  fi
}
