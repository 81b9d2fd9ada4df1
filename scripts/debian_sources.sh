#!/bin/sh
# Usage: debian_sources.sh SUITE
# Prints sources.list lines for that suite, from this machine's own Debian sources.
set -eu

suite=$1

debian_sources() {
    # shellcheck disable=SC2016
    apt-get indextargets --format 'deb $(REPO_URI) $(CODENAME) main' \
        'Origin: Debian' 'Identifier: Packages' 'Component: main' |
        grep -E ' [a-z]+(-updates|-security)? main$' || true
}

# sid has no suites of updates.
sources=$(echo "${SEALCELL_DEBIAN_SOURCES:-$(debian_sources)}" |
    sed -E "s/ [a-z]+(-updates|-security)? main/ $suite\\1 main/; / sid-/d" | sort -u)
if [ -z "$sources" ]; then
    echo "apt knows no Debian source here. Run apt-get update, or set SEALCELL_DEBIAN_SOURCES" \
        "to sources.list lines for Debian 12." >&2
    exit 1
fi
echo "$sources"
