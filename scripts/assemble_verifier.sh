#!/bin/sh
# Usage: assemble_verifier.sh VERSION TEMPLATE STYLE SCRIPT...
# Prints the verifier's page. Its content security policy names the style and the script by their
# hashes, which cover the newline after the opening tag too.
set -eu

version=$1 template=$2 style=$3
shift 3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cat "$style" >"$work/style"
awk 'FNR == 1 && NR > 1 { print "" } { print }' "$@" >"$work/script"

hash_of() {
    { echo; cat "$1"; } | sha256sum | cut -c 1-64 | tr a-f A-F | basenc --base16 --decode | base64
}

sed -e "s|@VERSION@|$version|" \
    -e "s|@STYLE_HASH@|$(hash_of "$work/style")|" -e "s|@SCRIPT_HASH@|$(hash_of "$work/script")|" \
    -e "/^@STYLE@\$/ { r $work/style" -e 'd; }' \
    -e "/^@SCRIPT@\$/ { r $work/script" -e 'd; }' "$template"
