#!/bin/sh
# Usage: install.sh install|uninstall, from mk/install.mk, which sets the variables.
# Both walk one list of files. Neither writes to the source or build tree, so sudo leaves no trace.
set -eu

# The program looks for its helpers relative to itself.
helper_folder=$(dirname "$BINDIR")/libexec/sealcell
apparmor_folder=$DATADIR/sealcell/apparmor

# Calls `$1 MODE SOURCE DESTINATION` for each file. With the mode `link`, SOURCE is its text.
each_file() {
    $1 755 "$BUILD/sealcell" "$BINDIR/sealcell"
    for helper in $HELPERS; do
        $1 755 "$helper" "$helper_folder/${helper##*/}"
    done
    $1 644 "$BUILD/lib/$LIBRARY_FILE" "$LIBDIR/$LIBRARY_FILE"
    $1 link "$LIBRARY_FILE" "$LIBDIR/$SONAME"
    $1 link "$SONAME" "$LIBDIR/libsealcell.so"
    $1 link "$(program_from_library)" "$LIBDIR/sealcell/sealcell"
    $1 644 programs/libsealcell/sealcell.h "$INCLUDEDIR/sealcell.h"
    $1 644 "$generated/sealcell.pc" "$LIBDIR/pkgconfig/sealcell.pc"
    $1 644 "$generated/sealcell.service" "$UNITDIR/sealcell.service"
    $1 644 "$generated/sealcell.1" "$MANDIR/man1/sealcell.1"
    $1 644 "$generated/sealcell-policy.5" "$MANDIR/man5/sealcell-policy.5"
    $1 644 "$generated/sealcell.bash" "$BASHCOMPDIR/sealcell"
    $1 644 "$generated/sealcell.zsh" "$ZSHCOMPDIR/_sealcell"
    $1 644 packaging/vim/syntax/sealcell.vim "$VIMDIR/syntax/sealcell.vim"
    $1 644 packaging/vim/ftdetect/sealcell.vim "$VIMDIR/ftdetect/sealcell.vim"
    $1 644 "$generated/apparmor" "$apparmor_folder/sealcell"
    $1 755 packaging/apparmor/setup.sh "$apparmor_folder/setup"
    for page in README.md CHANGELOG.md docs/*.* docs/*/*.*; do
        $1 644 "$page" "$DOCDIR/$page"
    done
}

# The library finds the program by this link. It is relative, so that the prefix can be moved.
program_from_library() {
    realpath -m --relative-to="$DESTDIR$LIBDIR/sealcell" "$DESTDIR$BINDIR" | sed 's|$|/sealcell|'
}

put() {
    if [ "$1" = link ]; then
        (umask 022 && mkdir -p "$(dirname "$DESTDIR$3")")
        ln -sfT "$2" "$DESTDIR$3"
    else
        install -D -T -m "$1" "$2" "$DESTDIR$3"
    fi
    echo "Installed $DESTDIR$3"
}

take_away() {
    [ -e "$DESTDIR$3" ] || [ -L "$DESTDIR$3" ] || return 0
    rm -f "$DESTDIR$3"
    echo "Removed $DESTDIR$3"
}

generate() {
    scripts/manual.sh 1 "$VERSION" "$HELP_PROGRAM" >"$generated/sealcell.1"
    scripts/manual.sh 5 "$VERSION" >"$generated/sealcell-policy.5"

    profiles=$(basename -s .policy policy-lang/profiles/*.policy | xargs)
    agents=$(basename -s .policy policy-lang/agents/*.policy | xargs)
    backends=$(sed -n 's/^#define BACKEND_NAMES "\(.*\)"/\1/p' backends/backend.h | sed 's/,//g; s/ or / /')
    for shell in bash zsh; do
        sed "s/@PROFILES@/$profiles/; s/@BACKENDS@/$backends/; s/@AGENTS@/$agents/" \
            "packaging/completion/sealcell.$shell" >"$generated/sealcell.$shell"
    done

    scripts/pkg_config.sh "$VERSION" "$LIBDIR" "$INCLUDEDIR" >"$generated/sealcell.pc"

    # systemd expands %, and splits at a space outside quotes.
    program=$(printf '%s\n' "$BINDIR/sealcell" | sed 's/%/%%/g; s/.* .*/"&"/; s/[\\&|]/\\&/g')
    sed "s|/usr/bin/sealcell|$program|" packaging/systemd/sealcell.service \
        >"$generated/sealcell.service"

    # AppArmor matches the path without links, as a pattern. It is escaped for that, then for sed.
    folder=$BINDIR
    [ -n "$DESTDIR" ] || folder=$(realpath -m "$BINDIR")
    pattern=$(printf '%s\n' "$folder/sealcell" | sed 's/[][\\"*?{}^]/\\&/g; s/[\\&|]/\\&/g')
    sed "s|/usr/bin/sealcell|$pattern|" packaging/apparmor/sealcell >"$generated/apparmor"
}

# A staged install leaves this to the package's scripts.
set_up_apparmor() {
    if [ -z "$DESTDIR" ] && [ -w "$APPARMORDIR" ] && [ -e "$apparmor_folder/setup" ]; then
        sh "$apparmor_folder/setup" "$1" "$APPARMORDIR"
    fi
}

# The loader finds a library in /usr/local/lib only through its cache.
refresh_loader_cache() (
    PATH=$PATH:/usr/sbin:/sbin
    if [ -z "$DESTDIR" ] && [ -w /etc/ld.so.cache ] &&
        ldconfig -N -X -v 2>/dev/null | cut -d: -f1 | grep -qxF "$LIBDIR"; then
        ldconfig
    fi
)

for folder in "$BINDIR" "$LIBDIR" "$INCLUDEDIR" "$DATADIR" "$MANDIR" "$DOCDIR" "$BASHCOMPDIR" \
    "$ZSHCOMPDIR" "$VIMDIR" "$UNITDIR"; do
    case $folder in
    /*) ;;
    *) echo "$0: '$folder' is not an absolute path; check PREFIX" >&2 && exit 1 ;;
    esac
done

generated=$(mktemp -d)
trap 'rm -rf "$generated"' EXIT
case $1 in
install)
    generate
    set_up_apparmor remove
    each_file put
    set_up_apparmor add
    ;;
uninstall)
    set_up_apparmor remove
    each_file take_away
    for folder in "$helper_folder" "$apparmor_folder" "$DATADIR/sealcell" "$LIBDIR/sealcell" \
        "$DOCDIR/docs/guide" "$DOCDIR/docs/reference" "$DOCDIR/docs/internals" "$DOCDIR/docs" \
        "$DOCDIR"; do
        [ ! -d "$DESTDIR$folder" ] || rmdir --ignore-fail-on-non-empty "$DESTDIR$folder"
    done
    ;;
esac
refresh_loader_cache
