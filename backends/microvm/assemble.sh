#!/bin/sh
# Usage, from `sealcell guest build`:
#   sealcell-assemble FOLDER PREVIOUS VIEW KERNEL MODULES CONFIG IMAGE_ROOT IMAGE_ID [PACKAGE]...
# Fills an empty FOLDER with kernel, modules/, vsock-modules/, root/, recipe and release. It writes
# no release if the folder PREVIOUS has the same recipe.
# Nothing is installed, and no package's script runs.
# KERNEL to IMAGE_ID are empty unless the user named them.
# VIEW holds what a task on the host's kernel sees of /etc. The rest of /etc may hold secrets.
set -eu
export LC_ALL=C PATH="$PATH:/usr/sbin:/sbin"
umask 022

# Packages that depend on a current kernel for virtual machines: Debian's, then Ubuntu's.
DEBIAN_KERNELS='linux-image-6.12-cloud-amd64 linux-image-cloud-amd64'
UBUNTU_KERNELS='linux-image-virtual'
# What the agent and the namespace backend use. Each driver, as OPTION:MODULE, may be a module.
BUILT_IN='X86_64 ACPI BLK_DEV_INITRD BINFMT_ELF BINFMT_SCRIPT DEVTMPFS PROC_FS PROC_SYSCTL SYSFS TMPFS
    SERIAL_8250_CONSOLE UNIX98_PTYS UNIX INET MEMCG CGROUP_PIDS CFS_BANDWIDTH USER_NS PID_NS NET_NS
    IPC_NS UTS_NS SECCOMP_FILTER SECURITY_LANDLOCK FILE_LOCKING'
DRIVERS='VIRTIO_MMIO:virtio_mmio VIRTIO_BLK:virtio_blk VIRTIO_CONSOLE:virtio_console EROFS_FS:erofs
    EXT4_FS:ext4 FUSE_FS:fuse'
PACKAGES='base-files bash coreutils dash diffutils findutils grep gzip hostname libc-bin mawk
    ncurses-base ncurses-bin netbase procps python3 sed tar util-linux'
# Entries of /etc that the root gets even if none of its packages lists them.
SETTINGS='fonts gitconfig inputrc localtime mime.types os-release profile shells ssl timezone'

say() { printf '%s\n' "$*" >&2; }
fail() { say "$*" && exit 1; }
has() { command -v "$1" >/dev/null; }
absolute() { [ -z "$1" ] || realpath -e -- "$1"; }

# apt's own unprivileged user could not reach this folder.
download() { apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$@" >&2; }

depends_of() {
    apt-cache -o APT::Cmd::Pattern-Only=true depends "$@" 2>/dev/null | sed -n 's/^ *Depends: //p'
}

newest_kernel() { depends_of "$@" | grep '^linux-image-[0-9]' | sort -V | tail -n 1; }

# Prints the packages that hold the files of the distribution's kernel, if apt knows one.
# shellcheck disable=SC2086
find_kernel_packages() {
    has apt-cache || return 0
    newest=$(newest_kernel $DEBIAN_KERNELS)
    if [ -z "$newest" ]; then
        version=$(sed -n 's/^VERSION_ID="\?\([0-9.]*\).*/\1/p' /etc/os-release)
        newest=$(newest_kernel $UBUNTU_KERNELS "$UBUNTU_KERNELS-hwe-$version")
    fi
    [ -z "$newest" ] || { echo "$newest" && depends_of "$newest"; } |
        grep -E '^linux-(image|base|binary|modules)-[0-9]'
}

find_installed_kernel() {
    find /boot /lib/modules/ -maxdepth 2 -type f \( -name 'vmlinuz-[0-9]*' -o -name vmlinuz \) \
        ! -name '*rescue*' 2>/dev/null | sort -V | tail -n 1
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

# A bzImage has "HdrS" at 0x202, and at 0x20e where its version is, counted from 0x200.
read_release() {
    [ "$(tail -c +515 "$1" | head -c 4 | tr -d '\0')" = HdrS ] ||
        fail "$1 is not a Linux kernel for amd64 in the bzImage format, as vmlinuz is"
    release=$(tail -c +$(($(od -An -tu2 -j526 -N2 "$1") + 513)) "$1" | head -c 64 |
        tr '\0\n' ' ' | grep -aEo '^[0-9]+\.[0-9][A-Za-z0-9.+~_-]*') ||
        fail "$1 does not state its release"
}

is_set() { grep -qx "CONFIG_$1=$2" "$config"; }

check_config() {
    stated=$(sed -n 's,^# Linux/x86[^ ]* \([0-9]*\.[0-9]*\).*,\1,p' "$config")
    [ -z "$stated" ] || [ "$stated" = "$(echo "$release" | grep -Eo '^[0-9]+\.[0-9]+')" ] ||
        fail "$config is for Linux $stated, not for $release"
    lacking=
    for option in $BUILT_IN; do
        is_set "$option" y || lacking="$lacking, CONFIG_$option=y"
    done
    for driver in $DRIVERS; do
        is_set "${driver%:*}" '[ym]' || lacking="$lacking, CONFIG_${driver%:*}"
    done
    is_set LSM '.*landlock.*' || lacking="$lacking, landlock in CONFIG_LSM"
    [ -z "$lacking" ] || fail "the kernel $release lacks what the guest needs:${lacking#,}"
}

# In a module's name, - and _ are the same.
find_module() {
    find -H "$modules" -name "$(echo "$1" | sed 's/[-_]/[-_]/g').ko*" 2>/dev/null | sort | head -n 1
}

module_field() { tr '\0' '\n' <"$1.ko" | sed -n "s/^$2=//p"; }

expand_module() {
    case $1 in
    *.xz) tool=xz ;;
    *.zst) tool=zstd ;;
    *.gz) tool=gzip ;;
    *) cat "$1" && return ;;
    esac
    has "$tool" || fail "$tool is missing, and the kernel's modules are compressed with it"
    $tool -dc <"$1" || fail "cannot decompress $1"
}

# Modules are numbered in the order of loading.
add_module() {
    set -- "$(echo "$1" | tr - _)"
    [ ! -e "$1.ko" ] || return 0
    packed=$(find_module "$1")
    [ -n "$packed" ] || fail "the kernel $release needs its module $1, which is not in $modules"
    expand_module "$packed" >"$1.ko"
    made_for=$(module_field "$1" vermagic | cut -d ' ' -f 1)
    [ "$made_for" = "$release" ] || fail "$packed is not a module of the kernel $release"
    # The guest has no modprobe to load an algorithm, such as erofs's crc32c, when it is asked for.
    for wanted in $(module_field "$1" softdep | sed 's/post:.*//; s/pre://'); do
        [ -z "$(find_module "${wanted}_generic")" ] || add_module "${wanted}_generic"
    done
    for needed in $(module_field "$1" depends | tr , ' '); do
        add_module "$needed"
    done
    cp "$1.ko" "$module_folder/$(find ../*modules -type f | wc -l).ko"
}

# Only some monitors need vsock, so a kernel may lack it, and other monitors' guests do not load it.
add_vsock() {
    if ! is_set VIRTIO_VSOCKETS '[ym]'; then
        say "The kernel $release lacks CONFIG_VIRTIO_VSOCKETS, so Firecracker cannot run this guest"
        return
    fi
    module_folder=../vsock-modules
    mkdir $module_folder
    is_set VIRTIO_VSOCKETS y || add_module vmw_vsock_virtio_transport
}

# Takes $kernel, and finds $modules and $config beneath the folder $1 unless they are set.
add_kernel() {
    [ -f "$kernel" ] || fail "$kernel is not a file"
    [ -r "$kernel" ] || fail "cannot read $kernel; have root copy it for you, and give the copy as --kernel"
    read_release "$kernel"
    for found in "$1/usr/lib/modules/$release" "$1/lib/modules/$release"; do
        [ -n "$modules" ] || [ ! -d "$found/kernel" ] || modules=$found
    done
    modules=${modules:-$1/lib/modules/$release}
    for found in "${kernel%/*}/config-$release" "$1/boot/config-$release" "$modules/config" \
        "$modules/build/.config"; do
        [ -n "$config" ] || [ ! -f "$found" ] || config=$found
    done
    [ -n "$config" ] || fail "cannot find config-$release; name the kernel's with --kernel-config"
    grep -qs '^CONFIG_' "$config" || fail "cannot read a kernel's configuration from $config"
    check_config
    cat "$kernel" >../kernel
    module_folder=../modules
    mkdir $module_folder
    for driver in $DRIVERS; do
        is_set "${driver%:*}" y || add_module "${driver#*:}"
    done
    add_vsock
}

fetch_kernel_package() { download "$1" && dpkg-deb --extract "$1"_*.deb unpacked; }

add_packaged_kernel() {
    for package in "$@"; do
        fetch_kernel_package "$package" || fail "cannot fetch $package; run apt-get update"
    done
    # Ubuntu may keep a driver in a large package of its own, which nothing here depends on.
    extra=linux-modules-extra-${1#linux-image-}
    if [ -z "$(find unpacked -name 'erofs.ko*')" ] && [ -n "$(depends_of "$extra")" ]; then
        fetch_kernel_package "$extra" || fail "cannot fetch $extra; run apt-get update"
    fi
    kernel=$(find "$PWD/unpacked" -type f -name 'vmlinuz*' | head -n 1)
    [ -n "$kernel" ] || fail "$1 and its dependencies hold no kernel; name one with --kernel"
    add_kernel "$PWD/unpacked"
}

# Prints what the recipe says of the kernel. A packaged one is fetched only if the recipe is new.
# shellcheck disable=SC2086
choose_kernel() {
    kernel_packages=
    [ -n "$kernel" ] || kernel_packages=$(find_kernel_packages)
    if [ -n "$kernel_packages" ]; then
        apt-cache show --no-all-versions $kernel_packages | grep -E '^(Package|Version): '
        return
    fi
    if [ -z "$kernel" ]; then
        kernel=$(find_installed_kernel)
        [ -n "$kernel" ] || fail "apt knows no kernel for a guest, and none is installed;" \
            "run apt-get update, or name one with --kernel"
        say "apt knows no kernel for a guest, so it gets this host's $kernel"
    fi
    add_kernel ''
    (cd .. && find kernel ./*modules -type f | sort | xargs sha256sum)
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

is_in_root() { [ -e "$root$1" ] || [ -L "$root$1" ]; }

# Links the name $1 to a candidate for the alternative $2 that the root has, such as mawk for gawk.
link_other_candidate() {
    for candidate in $(update-alternatives --list "${2##*/}" 2>/dev/null); do
        if is_in_root "$candidate"; then
            ln -sfT "$candidate" "$root$1"
            return
        fi
    done
}

# Names such as awk and cc: this host's choice where the root has it, or else another candidate.
add_alternatives() {
    mkdir -p "$root/etc/alternatives"
    find /usr/bin /usr/sbin /usr/lib -maxdepth 2 -lname '/etc/alternatives/*' -printf '%p %l\n' |
        while read -r name choice; do
            program=$(readlink "$choice") || continue
            if is_in_root "$program"; then
                printf '%s\n' "${name#/}" "${choice#/}"
            elif [ "${name%/*}" = /usr/bin ] && ! is_in_root "$name"; then
                link_other_candidate "$name" "$choice"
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

# Prints what the recipe says of the root.
choose_root() {
    if [ -n "$image_root" ]; then
        printf '%s\n' "$image_id"
        return
    fi
    has apt-get || fail "this host has no apt to make the guest's root with; name an image with --image"
    list_installed >installed
    : >downloaded
    download_missing "$@"
    close_over_needs "$@" >packages
    # A package that has since been installed brings what its script made.
    echo "$*" && cat packages && cut -f 1 downloaded
}

[ "$(uname -m)" = x86_64 ] || fail "the guest can only be made on amd64"

root=$1/root
previous=$2
view=$3
kernel=$(absolute "$4") || fail "--kernel names no file"
modules=$(absolute "$5") || fail "--modules names no folder"
config=$(absolute "$6") || fail "--kernel-config names no file"
image_root=$7
image_id=$8
mkdir -p "$1/work/debs"
cd "$1/work"
shift 8

say "[1/5] Choosing the kernel and the root"
# shellcheck disable=SC2086
{
    sha256sum <"$0"
    choose_kernel
    choose_root $PACKAGES "$@"
} >../recipe
if [ "$(cat ../recipe)" != "$(cat "$previous/recipe" 2>/dev/null)" ]; then
    say "[2/5] Fetching $(echo "${kernel_packages:-$kernel}" | head -n 1)"
    # shellcheck disable=SC2086
    [ -z "$kernel_packages" ] || add_packaged_kernel $kernel_packages
    if [ -n "$image_root" ]; then
        say "[3/5] Copying the image"
        cp -a --no-preserve=ownership "$image_root" "$root"
        chmod -R u+w "$root"
    else
        say "[3/5] Copying $(wc -l <packages) packages"
        add_root
    fi
    printf %s "$release" >../release
fi
cd ..
rm -rf work
