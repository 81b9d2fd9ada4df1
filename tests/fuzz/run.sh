#!/bin/bash
# Usage: run.sh PROGRAM [ARGUMENT...], from the top of the checkout. The arguments are libFuzzer's.
# It starts from the seeds and from PROGRAM.work/corpus, or from the seeds alone with FRESH=1. Given
# a file, it runs just that input. A failing input is saved in PROGRAM.work. Where a program has
# several parsers, an input's first byte chooses one.
set -euo pipefail
program=$1
shift
name=${program##*fuzz_}
work=$program.work
mkdir -p "$work/corpus"
SEALCELL_FUZZ_FOLDER=$(mktemp -d "$(realpath "$work")/run-XXXXXX")
export SEALCELL_FUZZ_FOLDER UBSAN_OPTIONS=print_stacktrace=1
trap 'rm -rf "$SEALCELL_FUZZ_FOLDER"' EXIT
mkdir "$SEALCELL_FUZZ_FOLDER"/{seeds,scratch}

if [[ -f ${1-} ]]; then
    "$program" "$@"
    exit
fi

folders=("$SEALCELL_FUZZ_FOLDER/seeds")
[[ ${FRESH-} ]] || folders=("$work/corpus" "${folders[@]}")
[[ ! -d tests/fuzz/found/$name ]] || folders+=("tests/fuzz/found/$name")
options=(-artifact_prefix="$work/" -max_len=40000 -timeout=60 -reload=0)
[[ ! -f tests/fuzz/$name.dict ]] || options+=(-dict="tests/fuzz/$name.dict")
if ! "$program" "${options[@]}" "$@" "${folders[@]}" >"$work/log" 2>&1; then
    tail -n 60 "$work/log"
    echo "$name: failed; the whole log is $work/log"
    exit 1
fi
awk -v name="$name" '$2 == "DONE" { print name ":", substr($1, 2), "inputs,", $4, "edges" }' "$work/log"
