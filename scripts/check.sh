# shellcheck shell=bash
#: check                 all that CI runs: linters, unit tests, fuzzers, distcheck and scenarios

passed=0 failed=0 failed_steps=()

# step NAME TALLY COMMAND... runs the command, then TALLY, which prints how many tests passed and
# failed. A step that fails counts at least one failure, whatever its tests say.
step() {
  local name=$1 tally=$2 start=$SECONDS status good bad
  echo "== $name"
  # Not as a condition, which would turn errexit off inside the command.
  set +e
  (set -e && "${@:3}")
  status=$?
  set -e
  read -r good bad < <("$tally" "$status")
  ((status == 0 || bad > 0)) || bad=1
  ((bad == 0)) || failed_steps+=("$name")
  passed=$((passed + good)) failed=$((failed + bad))
  echo "== $name: $((SECONDS - start)) s"
}

tally_status() { echo "$(($1 == 0)) 0"; }

tally_unit() {
  { find build/asan -name '*.trs' -exec cat {} + || true; } |
    awk '/^:test-result: PASS/ { good++ } /^:test-result: (FAIL|ERROR|XPASS)/ { bad++ }
         END { print good + 0, bad + 0 }'
}

tally_scenarios() {
  { cat build/scenarios.txt || true; } |
    awk '/^passed/ { good++ } /^failed/ { bad++ } END { print good + 0, bad + 0 }'
}

unit_tests() {
  [[ ! -d build/asan ]] || find build/asan -name '*.trs' -delete
  command_build asan
  make_in asan check VERBOSE=1
}

distcheck() {
  configure_build release
  make_in release distcheck DISTCHECK_CONFIGURE_FLAGS='--quiet CFLAGS=-O0' \
    >build/distcheck.log 2>&1 || { tail -n 40 build/distcheck.log && false; }
}

command_check() {
  local linter
  rm -f build/scenarios.txt
  for linter in "${linters[@]:?}"; do
    step "lint $linter" tally_status command_lint "$linter"
  done
  step 'unit tests' tally_unit unit_tests
  step fuzz tally_status fuzz_quickly
  step distcheck tally_status distcheck
  # Three labs at once, since most scenarios wait more than they compute.
  step scenarios tally_scenarios command_test -n 3 --dist loadfile \
    --outcomes build/scenarios.txt --durations 10
  ((failed == 0)) || printf 'failed: %s\n' "${failed_steps[@]}"
  echo "$passed passed, $failed failed"
  ((failed == 0))
}
