#!/bin/sh
# Usage: enter.sh SUITE COMMAND [ARGUMENT]...
# Runs a command as root in a cached root of a Debian suite, such as trixie or sid. The checkout is
# there under its own path, and is the working folder. This is no sandbox: the kernel, devices,
# processes and network are this machine's.
# A root is made on first use, in ${XDG_CACHE_HOME:-~/.cache}/sealcell/distros. Packages are
# installed there, and not on this machine.
set -eu

PATH=$PATH:/usr/sbin:/sbin
# sid changes daily, so an older root is made again.
MAX_DAYS=14
recipe=$(cd "$(dirname "$0")" && pwd -P)
checkout=${recipe%/tests/distros}

fail() {
    echo "$0: $*" >&2
    exit 1
}

make_root() {
    echo "Making a root of Debian $suite in $root" >&2
    rm -rf "$root" "$root.made"
    # The policy keeps packages from starting their services.
    # shellcheck disable=SC2016
    "$checkout/scripts/debian_root.sh" --suite="$suite" "$recipe/packages.txt" "$root" --quiet \
        --dpkgopt='path-exclude=/usr/share/man/*/*' \
        --customize-hook='echo "exit 101" | install /dev/stdin "$1/usr/sbin/policy-rc.d"'
    touch "$root.made"
}

# Behind a proxy or a mirror of a company's, pip and npm need the authorities that this machine adds.
copy_authorities() {
    added=/usr/local/share/ca-certificates
    [ -d $added ] && ! diff -rq $added "$root$added" >/dev/null 2>&1 || return 0
    rm -rf "${root:?}$added"
    cp -RL $added "$root$added"
    [ ! -x "$root/usr/sbin/update-ca-certificates" ] || chroot "$root" update-ca-certificates >&2
}

share() {
    mkdir -p "$root$1"
    mount --rbind "$1" "$root$1"
}

# The kernel refuses user namespaces to a process under chroot, so the root is pivoted.
pivot() {
    mount --bind "$root" "$root"
    for folder in /dev /proc /sys "$checkout"; do
        share "$folder"
    done
    [ ! -d "$checkout/../shared/data" ] || share "${checkout%/*}/shared/data"
    cd "$root"
    pivot_root . .
    umount --lazy .
    cd "$checkout"
}

[ $# -ge 2 ] || fail "usage: enter.sh SUITE COMMAND [ARGUMENT]..."
[ "$(id -u)" -eq 0 ] || fail "only root can enter another release's root"
suite=$1
case $suite in
'' | *[!a-z]*) fail "'$suite' is not the name of a Debian suite, such as trixie" ;;
esac
cache=${XDG_CACHE_HOME:-$HOME/.cache}/sealcell/distros
root=$cache/$suite

if [ "$2" = --unshared ]; then
    shift 2
    pivot
    unset XDG_CACHE_HOME XDG_RUNTIME_DIR XDG_STATE_HOME TMPDIR
    export HOME=/root LANG=C.UTF-8 PATH=/usr/local/bin:/usr/bin:/usr/sbin
    exec "$@"
fi

# The roots hold set-user-ID programs, which other users must not reach.
mkdir -p "$cache"
chmod 700 "$cache"
umask 022
(
    flock 9
    [ -n "$(find "$root.made" -mtime -$MAX_DAYS 2>/dev/null)" ] || make_root
    for file in /etc/hosts /etc/resolv.conf; do
        [ ! -e $file ] || cmp -s $file "$root$file" || cp --remove-destination $file "$root$file"
    done
    copy_authorities
) 9>"$root.lock"
shift
exec unshare --mount --propagation private "$recipe/enter.sh" "$suite" --unshared "$@"
