# shellcheck shell=bash
# Completion for ferryd.
_ferryd() {
    local word=${COMP_WORDS[COMP_CWORD]}
    case ${COMP_WORDS[COMP_CWORD - 1]} in
    --config | --runtime-dir | --state-dir | -o) COMPREPLY=() ;;
    *)
        mapfile -t COMPREPLY < <(compgen -W \
            '--config --runtime-dir --state-dir -o --check-config --loopback --help --version' \
            -- "$word")
        ;;
    esac
}
complete -o default -F _ferryd ferryd
