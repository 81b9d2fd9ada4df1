# bash completion for sealcell. Commands and options come from the program's own --help.
# shellcheck shell=bash

_sealcell_offer() {
    local word
    for word; do
        [[ $word == "$current"* ]] && COMPREPLY+=("$word")
    done
}

_sealcell_paths() {
    compopt -o filenames 2>/dev/null
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen "$1" -- "$current")
}

# $1 is an option's name, or empty for an operand; $2 is what --help calls the value.
_sealcell_value() {
    local -a tasks workspaces
    [[ -z $1 && ${path[0]} == workspace ]] && set -- --workspace NAME
    [[ -z $1 && ${path[0]} == agent ]] && set -- --agent NAME
    case $1:$2 in
    --agent:*) _sealcell_offer @AGENTS@ ;;
    --workspace:*)
        mapfile -t workspaces < <("$program" workspace ls 2>/dev/null | sed '1d; s/ .*//')
        _sealcell_offer "${workspaces[@]}"
        ;;
    --backend:*) _sealcell_offer @BACKENDS@ ;;
    --policy:* | *:POLICY*) _sealcell_offer @PROFILES@; _sealcell_paths -f ;;
    *:TASK*)
        local -a list=(ps)
        [[ ${path[0]} == audit ]] && list=(audit log)
        [[ ${path[0]} == project ]] && list=(project log)
        [[ ${path[0]} == replay || ${path[0]} == recording ]] && list=(recording ls)
        mapfile -t tasks < <("$program" "${list[@]}" --json 2>/dev/null |
            grep -Eo '"task(_id)?":"[A-Za-z0-9._-]+"' | cut -d'"' -f4 | sort -u)
        _sealcell_offer "${tasks[@]}"
        ;;
    *:DIR*) _sealcell_paths -d ;;
    *:*FILE* | *:CHECKPOINT | *:VKEY) _sealcell_paths -f ;;
    esac
}

# The task's own command line starts at word $1.
_sealcell_task_command() {
    if declare -F _command_offset >/dev/null; then
        _command_offset "$1"
    elif (($1 == COMP_CWORD)); then
        _sealcell_paths -c
    else
        _sealcell_paths -f
    fi
}

_sealcell() {
    local program=${1/#\~\//$HOME/} current=$2 at=1 help option='' value='' operands word
    local -a path=() names
    COMPREPLY=()

    while help=$("$program" "${path[@]}" --help 2>/dev/null) || return 0; do
        [[ $help == *$'\nCommands:\n'* ]] || break
        if ((at == COMP_CWORD)); then
            mapfile -t names < <(sed -n '/^Commands:/,/^$/s/^  \([^ ]*\).*/\1/p' <<<"$help")
            [[ $current == -* ]] && names=(--help) && ((at == 1)) && names+=(--version)
            _sealcell_offer "${names[@]}"
            return 0
        fi
        path+=("${COMP_WORDS[at++]}")
    done
    operands=${help%%$'\n'*}
    operands=${operands#*'[OPTION]...'}
    operands=${operands# }

    # bash splits --name=value into three words.
    for (( ; at < COMP_CWORD; at++)); do
        word=${COMP_WORDS[at]}
        if [[ $value ]]; then
            [[ $word == = ]] || value=''
        elif [[ $word == --?* ]]; then
            option=$word
            [[ $help =~ $'\n  '"$word "([^ ]+) ]] && value=${BASH_REMATCH[1]}
        elif [[ $operands == *COMMAND* ]]; then
            [[ $word == -- ]] && ((at++))
            _sealcell_task_command "$at"
            return 0
        fi
    done

    if [[ $value ]]; then
        _sealcell_value "$option" "$value"
    elif [[ $current == -* ]]; then
        mapfile -t names < <(sed -n 's/^  \(--[^ ]*\).*/\1/p' <<<"$help")
        _sealcell_offer "${names[@]}"
    elif [[ $operands == *COMMAND* ]]; then
        _sealcell_task_command "$at"
    else
        _sealcell_value '' "${operands#\[}"
    fi
    return 0
}

complete -F _sealcell sealcell
