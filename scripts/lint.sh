# shellcheck shell=bash
#: lint [TOOL]...        run the linters: format, tidy, shell, types
#: format                lay out all C as lint wants it

linters=(format tidy shell types)

# Files that are new count too, and deleted ones do not.
sources() {
  local file
  git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
    [[ ! -f $file ]] || echo "$file"
  done
}

lint_format() { sources '*.[ch]' | xargs -r clang-format --dry-run --Werror; }

lint_tidy() {
  configure_build release
  # shellcheck disable=SC2046 # a list of flags
  sources '*.c' | xargs -r -P "$(nproc)" -I{} clang-tidy --quiet {} -- -std=c11 \
    -include build/release/config.h -Isrc -Ibuild/release -DSYSCONFDIR='"/etc"' \
    $(pkg-config --cflags json-c) 2>&1 | sed '/^[0-9]* warnings\? generated\.$/d'
}

lint_shell() { sources dev .ci/run '*.sh' '*.bash' '*.postrm' tests/lab/guest/{init,setup} | xargs shellcheck; }

lint_types() { python -m mypy --strict --cache-dir build/mypy tests/lab tests/soak tests/bench; }

command_lint() {
  local linter status=0
  need_lint
  for linter in "${@:-${linters[@]}}"; do
    "lint_$linter" || status=1
  done
  return $status
}

command_format() {
  need git clang-format
  sources '*.[ch]' | xargs -r clang-format -i
}
