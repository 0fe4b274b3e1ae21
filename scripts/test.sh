# shellcheck shell=bash
#: test [PYTEST-ARG]...  build, then run the scenarios

command_test() {
  need_lab
  need python3-pytest python3-pytest-xdist
  need_package
  command_build release asan
  # One scenario runs the daemon under ThreadSanitizer; the rest is built only on request.
  configure_build tsan
  make_in tsan rdmaechod
  [[ " $* " != *' --build'[\ =]'tsan '* ]] || command_build tsan
  python -m pytest "$@"
}
