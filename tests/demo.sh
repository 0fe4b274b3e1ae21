#!/usr/bin/env bash
# What ./dev demo shows: a daemon, and echoes from it at address $1.
set -euo pipefail

directory=$(mktemp -d)
control=$directory/control.sock
# Not the default port, which an installed daemon may hold.
port=18508

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

echo "\$ rdmaechod --listen [::]:$port --control $control &"
rdmaechod --listen "[::]:$port" --control "$control" &
daemon=$!
trap 'kill $daemon && wait $daemon; rm -rf "$directory"' EXIT
until rdmaechoctl --control "$control" health >/dev/null 2>&1 || ((SECONDS > 20)); do
  kill -0 $daemon
  sleep 0.1
done

show rdmaecho -c 3 -i 0.2 -p $port -m send "$1"
show rdmaecho -c 3 -i 0.2 -p $port -m write "$1"
show rdmaechoctl --control "$control" health
show rdmaechoctl --control "$control" status
