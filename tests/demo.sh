#!/usr/bin/env bash
# What ./dev demo shows: a daemon, and echoes from it at address $1.
set -euo pipefail

directory=$(mktemp -d)
control=$directory/control.sock
# An installed daemon may hold the default port, and its config is not ours.
port=18508
serve=(rdmaechod -c /dev/null --listen "[::]:$port" --control "$control")

show() {
  printf '\n# %s\n$ %s\n' "$1" "${*:2}"
  "${@:2}"
}

serving() { rdmaechoctl --control "$control" health >/dev/null 2>&1 || (($? == 1)); }

printf '\n# Start the daemon.\n$ %s &\n' "${serve[*]}"
"${serve[@]}" &
daemon=$!
trap 'echo; kill $daemon && wait $daemon; rm -rf "$directory"' EXIT
until serving || ((SECONDS > 20)); do
  kill -0 $daemon
  sleep 0.1
done

show 'Echo by SEND. Every byte of every reply is checked.' \
  rdmaecho -c 3 -i 0.2 -p $port "$1"
show 'The same, with the replies written into our memory by RDMA WRITE.' \
  rdmaecho -c 3 -i 0.2 -p $port -m write "$1"
show 'Ask the daemon how it is.' rdmaechoctl --control "$control" health
show 'And what it has done.' rdmaechoctl --control "$control" status
