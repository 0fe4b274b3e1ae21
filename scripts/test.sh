# shellcheck shell=bash
#: test [PYTEST-ARG]...  build, then run the scenarios

command_test() {
  need_lab
  need python3-pytest
  need_package
  command_build release asan
  [[ " $* " != *' --build'[\ =]'tsan '* ]] || command_build tsan
  python -m pytest "$@"
}
