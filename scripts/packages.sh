#!/bin/sh
# Usage: packages.sh missing|install PURPOSE...
# Prints, or installs, those packages of packages.txt that this machine lacks.
set -eu

list=$(dirname "$0")/packages.txt
PATH=$PATH:/usr/sbin:/sbin

fail() {
    echo "$0: $*" >&2
    exit 1
}

system_python() {
    if [ -x /usr/bin/python3 ]; then
        basename "$(readlink -f /usr/bin/python3)"
    else
        apt-cache depends python3 2>/dev/null | grep -Eom1 'python3\.[0-9]+' || echo python3.X
    fi
}

is_present() {
    case $2 in
    command:*) command -v "${2#*:}" >/dev/null && return ;;
    library:*) "${PKG_CONFIG:-pkg-config}" --exists "${2#*:}" 2>/dev/null && return ;;
    file:*) [ -e "${2#*:}" ] && return ;;
    esac
    dpkg-query --show --showformat '${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed
}

missing() {
    for purpose; do
        grep "^$purpose " "$list" | while read -r _ package evidence _; do
            case $package in
            *PYTHON*) package=${package%PYTHON*}$(system_python)${package#*PYTHON} ;;
            esac
            is_present "$package" "$evidence" || echo "$package"
        done
    done | sort -u | paste -sd ' ' -
}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        fail "there is no sudo here; install those packages as root, then try again"
    fi
}

apt_as_root() {
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300 "$@"
}

# Debian starts a server when it is installed, and at each boot. The tests start their own.
# A service that the machine already has is left alone.
mask_services_of() {
    command -v systemctl >/dev/null || return 0
    for package; do
        unit=$(awk -v name="$package" '!/^#/ && $2 == name && $4 { print $4; exit }' "$list")
        [ -n "$unit" ] || continue
        if ! systemctl is-enabled "$unit" 2>/dev/null | grep -qvx not-found; then
            echo "Masking $unit. To use it: systemctl unmask $unit"
            as_root systemctl mask "$unit"
        fi
    done
}

install_missing() {
    packages=$(missing "$@")
    [ -n "$packages" ] || return 0
    command -v apt-get >/dev/null ||
        fail "there is no apt-get here; install your distribution's match for: $packages"
    echo "Installing missing packages: $packages"
    # shellcheck disable=SC2086
    mask_services_of $packages
    # One broken source should not stop packages that the others hold.
    apt_as_root update || echo "apt-get update failed; trying the lists at hand" >&2
    # Asked again, because the name of Python's test suite may come from the fresh lists.
    # shellcheck disable=SC2046
    apt_as_root install --yes --no-install-recommends $(missing "$@")
}

[ $# -ge 2 ] || fail "usage: packages.sh missing|install PURPOSE..."
action=$1
shift
for purpose; do
    grep -q "^$purpose " "$list" || fail "$list has no purpose '$purpose'"
done
case $action in
missing) missing "$@" ;;
install) install_missing "$@" ;;
*) fail "unknown action '$action'; use missing or install" ;;
esac
