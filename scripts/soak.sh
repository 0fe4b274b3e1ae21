# shellcheck shell=bash
#: soak [OPTION]...      mix all faults from a seed, for --minutes M (see soak --help)

command_soak() {
  need_lab
  command_build release
  [[ " $* " != *' --build'[\ =]'asan '* ]] || command_build asan
  python -m soak "$@"
}
