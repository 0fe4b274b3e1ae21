# shellcheck shell=bash
#: watch-cost [PEERS]    measure the CPU and memory that watching 1,000 peers takes

command_watch-cost() {
  need_lab
  command_build release
  python -m lab.watch_cost "$@"
}
