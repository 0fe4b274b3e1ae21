# shellcheck shell=bash
# Completion for rdmaechod(8). The options are read from its --help.

_rdmaechod() {
  # shellcheck disable=SC2034 # _init_completion sets them all
  local cur prev words cword split
  _init_completion -s -n : || return
  case $prev in
    -c | --config | --control) _filedir ;;
    --listen) _ip_addresses -a ;;
    *) mapfile -t COMPREPLY < <(compgen -W "$(_parse_help "$1")" -- "$cur") ;;
  esac
} && complete -F _rdmaechod rdmaechod
