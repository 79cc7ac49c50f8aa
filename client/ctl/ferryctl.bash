# bash completion for ferryctl
# shellcheck shell=bash

# BEGIN words, written by scripts/generate from usage.c
_ferryctl_commands='status nics why jobs conns stats totals events top metrics config reload migrate
    doctor explain snapshot env run ping check drain undrain'
_ferryctl_topics='gid gdr'
_ferryctl_valued='--runtime-dir --timeout --job --since --peer --nic --reason --min-gbps --sysfs --subnet'

_ferryctl_options() {
    echo --json --runtime-dir --timeout --help --version
    case $1 in
    'why') echo --job --since ;;
    'jobs') echo --job --since ;;
    'conns') echo --job --since --peer --nic ;;
    'totals') echo --job ;;
    'events') echo --follow --job --since ;;
    'migrate') echo --sysfs ;;
    'doctor') echo --node --sysfs ;;
    'explain gid') echo --sysfs --subnet ;;
    'explain gdr') echo --sysfs ;;
    'snapshot') echo --sysfs ;;
    'check') echo --all-pairs --min-gbps ;;
    'drain') echo --nic --reason ;;
    'undrain') echo --nic ;;
    esac
}
# END words

_ferryctl() {
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
    local command='' at word
    for ((at = 1; at < COMP_CWORD; at++)); do
        word=${COMP_WORDS[at]}
        case $word in
        -* | help) [[ " $_ferryctl_valued " != *" $word "* ]] || ((at++)) ;;
        *) command+=${command:+ }$word ;;
        esac
    done

    local choices=(-W '')
    case $previous:$command:$current in
    --runtime-dir:* | --sysfs:*) choices=(-d) ;;
    --timeout:* | --subnet:*) ;;
    *:run\ *) compopt -o default 2>/dev/null ;;
    *:-*) choices=(-W "$(_ferryctl_options "$command")") ;;
    *::*) choices=(-W "$_ferryctl_commands") ;;
    *:explain:*) choices=(-W "$_ferryctl_topics") ;;
    *:snapshot:*) choices=(-d) ;;
    *:ping:*) choices=(-A hostname) ;;
    *:run:*) choices=(-c) ;;
    esac
    [[ ${choices[0]} != -d ]] || compopt -o filenames 2>/dev/null
    mapfile -t COMPREPLY < <(compgen "${choices[@]}" -- "$current")
}

complete -F _ferryctl ferryctl
