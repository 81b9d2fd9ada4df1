#!/bin/sh
# Usage: manual.sh 1 VERSION PROGRAM, or manual.sh 5 VERSION
# Prints sealcell(1), made from the program's --help, or sealcell-policy(5), from
# docs/reference/policy.md.
set -eu

section=$1
version=$2

# Prints the command that the arguments name, and all beneath it, as Markdown.
describe() {
    help=$("$program" "$@" --help)
    commands=$(printf '%s\n' "$help" | awk '/^$/ { on = 0 } on { print $1 } /^Commands:/ { on = 1 }')
    if [ -z "$commands" ]; then
        printf '\n### sealcell %s\n\n' "$*"
        printf '%s\n' "$help" | awk -f packaging/man/help.awk
    fi
    for command in $commands; do
        describe "$@" "$command"
    done
}

program_page() {
    if ! "$program" --version >/dev/null 2>&1; then
        echo "$0: cannot run $program; in a cross build, set HELP_PROGRAM to a native sealcell" >&2
        exit 1
    fi
    sed '/^@COMMANDS@$/,$d' packaging/man/sealcell.md
    describe
    printf '\n## Environment\n'
    sed -n '/^## Settings$/,/^## /{/^## /!p}' docs/reference/running.md
    sed '1,/^@COMMANDS@$/d' packaging/man/sealcell.md
}

policy_page() {
    printf '## Name\n\nsealcell-policy - what a sealcell task may do\n\n## Description\n'
    sed 1d docs/reference/policy.md
    printf '\n## See also\n\n**sealcell**(1)\n'
}

if [ "$section" = 1 ]; then
    title=SEALCELL
    program=$3
    page=$(program_page)
else
    title=SEALCELL-POLICY
    page=$(policy_page)
fi
date=$(date -u +%F -d "@$(scripts/source_date.sh)")
printf '.TH %s %s %s "sealcell %s"\n.nh\n.ad l\n' "$title" "$section" "$date" "$version"
printf '%s\n' "$page" | awk -f packaging/man/roff.awk
