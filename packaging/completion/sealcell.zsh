#compdef sealcell
# Commands and options come from the program's own --help.

_sealcell_policies() {
    _alternative 'profiles:profile:(@PROFILES@)' 'files:policy file:_files'
}

_sealcell_tasks() {
    local -a list=(ps) tasks expl
    [[ $command_path[1] == audit ]] && list=(audit log)
    [[ $command_path[1] == project ]] && list=(project log)
    [[ $command_path[1] == (replay|recording) ]] && list=(recording ls)
    tasks=(${(fu)"$($program $list --json 2>/dev/null |
        grep -Eo '"task(_id)?":"[A-Za-z0-9._-]+"' | cut -d'"' -f4)"})
    _wanted tasks expl task compadd -a tasks
}

_sealcell_workspaces() {
    local -a names expl
    names=(${(f)"$($program workspace ls 2>/dev/null | sed '1d; s/ .*//')"})
    _wanted workspaces expl workspace compadd -a names
}

# Sets REPLY to the action for option $1, or for an operand, whose value --help calls $2.
_sealcell_action() {
    case $1:$2 in
    (--backend:*) REPLY='(@BACKENDS@)' ;;
    (--policy:*|*:POLICY*) REPLY=_sealcell_policies ;;
    (--workspace:*) REPLY=_sealcell_workspaces ;;
    (*:TASK*) REPLY=_sealcell_tasks ;;
    (*:DIR*) REPLY='_files -/' ;;
    (*:*FILE*|*:CHECKPOINT|*:VKEY) REPLY=_files ;;
    (*) REPLY=' ' ;;
    esac
}

_sealcell() {
    local program=${${(Q)words[1]}/#\~\//$HOME/} help line operands REPLY
    local -a command_path specs match mbegin mend

    while true; do
        help=$($program $command_path --help 2>/dev/null) || return 1
        [[ $help == *$'\nCommands:\n'* ]] || break
        if (( CURRENT == 2 )); then
            specs=(${(f)"$(sed -n '/^Commands:/,/^$/s/^  \([^ ]*\) */\1:/p' <<<$help)"})
            if [[ $PREFIX == -* ]]; then
                specs=('--help:show the help')
                (( $#command_path )) || specs+=('--version:print the version')
            fi
            _describe command specs
            return
        fi
        command_path+=($words[2])
        shift words
        (( CURRENT-- ))
    done

    for line in ${(f)help}; do
        [[ $line =~ '^  (--[^ ]+) ([^ ]*) *(.*)' ]] || continue
        local name=$match[1] value=$match[2] text=${match[3]//(#m)[\[\]:]/\\$MATCH}
        [[ $text == *repeated* ]] && name="*$name"
        _sealcell_action $match[1] $value
        specs+=("$name${value:+=}[$text]${value:+:${value//:/\\:}:$REPLY}")
    done

    operands=${${${help%%$'\n'*}#*'[OPTION]...'}# }
    if [[ $operands == *COMMAND* ]]; then
        specs+=('(-)1:command:_command_names -e' '*::argument:_normal')
    elif [[ $command_path[1] == agent ]]; then
        specs+=('1:agent:(@AGENTS@)' '*:argument:_files')
    elif [[ -n $operands ]]; then
        _sealcell_action '' ${operands#\[}
        [[ $command_path[1] == workspace ]] && REPLY=_sealcell_workspaces
        # Otherwise a free-form operand would swallow the start of an option.
        [[ $REPLY == ' ' ]] && REPLY='_guard "^-*" name'
        specs+=("*:${operands//:/\\:}:$REPLY")
    fi
    _arguments -S $specs
}

_sealcell "$@"
