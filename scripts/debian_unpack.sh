#!/bin/sh
# Usage: debian_unpack.sh SUITE PACKAGE FOLDER
# Unpacks one package of a Debian suite into a new folder. It uses an apt state of its own, and
# installs nothing.
set -eu

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
sources=$("$(dirname "$0")/debian_sources.sh" "$1")
echo "$sources" | sed 's|^deb \([^[]\)|deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] \1|' \
    >"$state/sources.list"
mkdir -p "$state/lists/partial"

private_apt() {
    apt-get -qq -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=/dev/null \
        -o Dir::State::Lists="$state/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$state" \
        -o Acquire::Languages=none -o APT::Sandbox::User="$(id -un)" "$@"
}

private_apt update
(cd "$state" && private_apt download "$2")
dpkg-deb --extract "$state"/*.deb "$state/unpacked"
mkdir -p "$(dirname "$3")"
mv -T "$state/unpacked" "$3"
