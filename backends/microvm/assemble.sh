#!/bin/sh
# Usage, from `sealcell guest build`: sealcell-assemble FOLDER PREVIOUS VIEW [PACKAGE]...
# Fills an empty FOLDER with kernel, release, modules/, root/ and recipe. It stops after the recipe
# if the folder PREVIOUS has the same one. Nothing is installed, and no package's script runs.
# VIEW holds what a task on the host's kernel sees of /etc. The rest of /etc may hold secrets.
set -eu
export LC_ALL=C PATH="$PATH:/usr/sbin:/sbin"
umask 022

KERNELS='linux-image-6.12-cloud-amd64 linux-image-cloud-amd64'
MODULES='virtio_mmio virtio_blk virtio_console erofs fuse'
PACKAGES='base-files bash coreutils dash diffutils findutils grep gzip hostname libc-bin mawk
    ncurses-base ncurses-bin netbase procps python3 sed tar util-linux'
# Entries of /etc that the root gets even if none of its packages lists them.
SETTINGS='fonts gitconfig inputrc localtime mime.types os-release profile shells ssl timezone'

say() { echo "$*" >&2; }
fail() { say "$*" && exit 1; }

# apt's own unprivileged user could not reach this folder.
download() { apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$@" >&2; }

find_kernel() {
    # shellcheck disable=SC2086
    apt-cache depends $KERNELS 2>/dev/null | sed -n 's/^ *Depends: \(linux-image-\)/\1/p' |
        sort -V | tail -n 1
}

# One line for each package: its name, version, what it provides, and what it needs.
# shellcheck disable=SC2016
FIELDS='${Package}\t${Version}\t${Provides}\t${Pre-Depends},${Depends}\n'

list_installed() {
    dpkg-query --show --showformat="\${db:Status-Status} \${Architecture} $FIELDS" |
        sed -En 's/^installed (all|amd64) //p'
}

download_missing() {
    missing=$(printf '%s\n' "$@" | awk -F '\t' '
        NR == FNR { for (n = split($1 "," $3, names, "[, ]"); n > 0; n--) has[names[n]]; next }
        !($1 in has)' installed -)
    [ -n "$missing" ] || return 0
    # shellcheck disable=SC2086
    apt-get -qq --simulate --no-install-recommends -o APT::Cmd::Pattern-Only=true \
        install $missing >simulated || fail "apt cannot provide: $(echo "$missing" | xargs)"
    say "Downloading $(grep -c '^Inst ' simulated) packages that this host lacks"
    # shellcheck disable=SC2046
    (cd debs && download $(awk '$1 == "Inst" { print $2 }' ../simulated))
    for deb in debs/*.deb; do
        dpkg-deb --show --showformat="$FIELDS" "$deb"
    done >downloaded
}

# Prints the name and version of these packages, and of all that they need.
close_over_needs() {
    cat downloaded installed | awk -F '\t' -v wanted="$*" '
        function bare(name) { sub(/^ +/, "", name); sub(/[ :(].*/, "", name); return name }
        function take(choices,    names, count, i, name, needs) {
            count = split(choices, names, "|")
            for (i = 1; i <= count && !(name in version); i++) {
                name = bare(names[i])
                if (!(name in version) && name in provider) name = provider[name]
            }
            if (!(name in version) || taken[name]++) return
            print name, version[name]
            for (i = split(depends[name], needs, ","); i > 0; i--) take(needs[i])
        }
        !($1 in version) {
            version[$1] = $2; depends[$1] = $4
            for (n = split($3, provided, ","); n > 0; n--) provider[bare(provided[n])] = $1
        }
        END { for (n = split(wanted, first, " "); n > 0; n--) take(first[n]) }' | sort
}

# Modules are numbered in the order of loading. One that is not found is built in.
add_module() {
    packed=$(find unpacked -name "$1.ko*")
    [ -n "$packed" ] && [ ! -e "$1.ko" ] || return 0
    case $packed in
    *.xz) xz -dc "$packed" ;;
    *) cat "$packed" ;;
    esac >"$1.ko"
    for needed in $(tr '\0' '\n' <"$1.ko" | sed -n 's/^depends=//p' | tr , ' '); do
        add_module "$needed"
    done
    cp "$1.ko" "../modules/$(find ../modules -type f | wc -l).ko"
}

add_kernel() {
    download "$1"
    dpkg-deb --extract "$1"_*.deb unpacked
    mv unpacked/boot/vmlinuz-* ../kernel
    printf %s "${1#linux-image-}" >../release
    mkdir ../modules
    for module in $MODULES; do
        add_module "$module"
    done
}

unpack() { tar -x -C "$root" --no-same-owner --no-same-permissions "$@"; }

# Its folders replace any link in their way, since an absolute one would lead out to the host.
unpack_package() {
    dpkg-deb --fsys-tarfile "$1" |
        unpack --transform 's,^\./\(s\?bin\|lib\(64\)\?\)\(/\|$\),./usr/\1\3,S'
}

# Copies the listed paths of this host, where anyone may read them.
# shellcheck disable=SC2185
copy_from_host() {
    (cd / && tr '\n' '\0' | find -files0-from - -maxdepth 0 -perm -o=r -print0 2>/dev/null |
        tar -c --null --no-recursion -T -) | unpack --keep-directory-symlink
}

# With what dpkg does not know of: compiled Python, Java's class archive, and npm's own updates.
list_installed_files() {
    cut -f 1 downloaded | awk 'FILENAME == "-" { skip[$1]; next } !($1 in skip) { print $1 }' \
        - packages >names
    # shellcheck disable=SC2016
    dpkg-query --show --showformat='${Package} ${Architecture}\n' |
        awk 'NR == FNR { wanted[$1]; next } $1 in wanted && $2 ~ /^(all|amd64)$/ { print $1 ":" $2 }' \
            names - | xargs dpkg-query --listfiles | tee listed |
        sed -En '\,^/usr/share/(doc|info|lintian|locale|man)/,d; s,^/((usr|s?bin|lib[^/]*)/.),\1,p' |
        sort -u >files
    cat files
    sed -n 's,/[^/]*\.py$,/__pycache__,p; s,/libjvm\.so$,/classes.jsa,p; \,/node_modules/npm$,p' files |
        sort -u |
        (cd / && xargs -r -d '\n' sh -c 'find "$@" 2>/dev/null || true' -)
}

# Names such as awk and cc, where the root has the program that this host chose.
add_alternatives() {
    mkdir -p "$root/etc/alternatives"
    find /usr/bin /usr/sbin /usr/lib -maxdepth 2 -lname '/etc/alternatives/*' -printf '%p %l\n' |
        while read -r name choice; do
            program=$(readlink "$choice") || continue
            if [ -e "$root$program" ] || [ -L "$root$program" ]; then
                printf '%s\n' "${name#/}" "${choice#/}"
            fi
        done | copy_from_host
}

# Each entry of the root's /etc is a mount in every task, so other packages' are left out.
add_settings() {
    mkdir -p "$root/etc"
    for name in $({ echo "$SETTINGS" | tr ' ' '\n' && sed -n 's,^/etc/\([^/]*\)$,\1,p' listed; } |
        sort -u | grep -vx alternatives); do
        if [ -e "$view/$name" ] || [ -L "$view/$name" ]; then
            cp -RP "$view/$name" "$root/etc"
        fi
    done
}

add_root() {
    for folder in bin sbin lib lib64; do
        mkdir -p "$root/usr/$folder"
        ln -s "usr/$folder" "$root/$folder"
    done
    list_installed_files | copy_from_host
    add_settings
    for deb in debs/*.deb; do
        [ ! -e "$deb" ] || unpack_package "$deb"
    done
    add_alternatives
    ldconfig -X -r "$root" 2>/dev/null
    rm -rf "${root:?}/var"
    chmod -R u+w,a+rX,ug-s "$root"
}

for tool in apt-get dpkg-query xz; do
    command -v $tool >/dev/null || fail "$tool is missing: the guest is made from Debian's packages"
done
[ "$(dpkg --print-architecture)" = amd64 ] || fail "the guest can only be made on amd64"

root=$1/root
previous=$2
view=$3
mkdir -p "$1/work/debs"
cd "$1/work"
shift 3
# shellcheck disable=SC2086
set -- $PACKAGES "$@"

say "[1/5] Choosing packages"
kernel=$(find_kernel)
[ -n "$kernel" ] || fail "apt knows none of Debian's cloud kernels; run apt-get update"
list_installed >installed
: >downloaded
download_missing "$@"
close_over_needs "$@" >packages
{ sha256sum <"$0" && echo "$kernel $*" && cat packages; } >../recipe
if ! cmp -s ../recipe "$previous/recipe"; then
    say "[2/5] Fetching $kernel"
    add_kernel "$kernel"
    say "[3/5] Copying $(wc -l <packages) packages"
    add_root
fi
cd ..
rm -rf work
