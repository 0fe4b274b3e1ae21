# shellcheck shell=bash
# Completion for rdmaechoctl(8). The options and commands are read from its --help.

_rdmaechoctl() {
  # shellcheck disable=SC2034 # _init_completion sets them all
  local cur prev words cword split choices word
  _init_completion -s || return
  if [[ $prev == --control ]]; then
    _filedir
    return
  elif [[ $cur == -* ]]; then
    choices=$(_parse_help "$1")
  else
    choices=$("$1" --help 2>/dev/null | awk '/^  [a-z]/ { print $1 }')
    for word in "${words[@]:1:cword-1}"; do
      [[ " ${choices//$'\n'/ } " != *" $word "* ]] || return
    done
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$cur")
} && complete -F _rdmaechoctl rdmaechoctl
