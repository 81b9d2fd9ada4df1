#!/bin/sh
# Usage: debian_root.sh [--suite=NAME] PACKAGES_FILE OUTPUT [MMDEBSTRAP OPTION]...
# Makes a root of Debian 12, or of that suite, with those packages, from this machine's own Debian
# sources. OUTPUT is a folder or a .tar. Only a root that has apt keeps the sources.
set -eu

suite=bookworm
case $1 in
--suite=*) suite=${1#*=} && shift ;;
esac
PATH=$PATH:/usr/sbin:/sbin
packages=$(sed 's/#.*//' "$1" | xargs)
output=$2
shift 2

sources=$("$(dirname "$0")/debian_sources.sh" "$suite")
settings=$(mktemp)
trap 'rm -f "$settings"' EXIT
# The mirror is reached as this machine reaches it. A snapshot, for one, has expired indexes.
apt-config dump Acquire::http Acquire::https Acquire::Retries Acquire::Check-Valid-Until >"$settings"

# shellcheck disable=SC2016
echo "$sources" | mmdebstrap --mode=unshare --variant=essential --include="$packages" \
    --aptopt="$settings" \
    --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    "$@" \
    --customize-hook='[ -e "$1/usr/bin/apt-get" ] ||
        rm "$1/etc/apt/apt.conf.d/99mmdebstrap" "$1/etc/apt/sources.list"' \
    "$suite" "$output" -
