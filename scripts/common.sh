# shellcheck shell=bash
# What the scripts share. Source it.

umask 022
# Outside the checkout and the home, which the test account may not be able to enter.
export POSTERN_TEST_CACHE=${POSTERN_TEST_CACHE:-/var/tmp/postern-tests}
test_account=postern-test

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Holds the cache until this script exits, so that two runs never install at once.
lock_cache() {
    mkdir -p "$POSTERN_TEST_CACHE"
    # Programs are run from it, so it must not be another user's.
    if [ -z "$(find "$POSTERN_TEST_CACHE" -prune -type d \( -user 0 -o -user "$(id -u)" \))" ]; then
        echo "$POSTERN_TEST_CACHE is another user's: set POSTERN_TEST_CACHE to a new folder" >&2
        exit 1
    fi
    exec 9<"$POSTERN_TEST_CACHE"
    if command -v flock >/dev/null; then flock 9; fi
}

apt_install() {
    local package missing=()
    for package in "$@"; do
        [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
            missing+=("$package")
    done
    [ ${#missing[@]} != 0 ] || return 0
    echo "Installing ${missing[*]}" >&2
    as_root apt-get update -qq
    # The tests start servers of their own, on loopback, so ask the packages to start none now.
    as_root env DEBIAN_FRONTEND=noninteractive RUNLEVEL=1 SYSTEMD_OFFLINE=1 \
        apt-get install -qqy --no-install-recommends "${missing[@]}" 9<&-
}

# cached FOLDER COMMAND...: runs the command unless it has already filled that cache folder.
cached() {
    local stamp="$POSTERN_TEST_CACHE/$1/.installed"
    shift
    [ "$(cat "$stamp" 2>/dev/null)" != "$*" ] || return 0
    "$@"
    echo "$*" >"$stamp"
}

# pypi_install PYTHON FOLDER PACKAGE...
pypi_install() {
    cached "$2" make_venv "$1" "$POSTERN_TEST_CACHE/$2" "${@:3}"
}

make_venv() {
    "$1" -m venv "$2"
    "$2/bin/pip" install --quiet "${@:3}"
}

# npm_install FOLDER PACKAGE...
npm_install() {
    cached "$1" npm install --silent --ignore-scripts --no-audit --no-fund \
        --prefix "$POSTERN_TEST_CACHE/$1" "${@:2}"
}

# conda_install FOLDER PACKAGE...
conda_install() {
    cached "$1" micromamba create --quiet --yes --always-copy --channel conda-forge \
        --prefix "$POSTERN_TEST_CACHE/$1" "${@:2}"
}

# stage test|bench ARGUMENT...: builds with cargo, copies the executables to $stage as they lie in
# target/, and goes there. The checkout may be closed to the test account, or be rebuilt meanwhile.
stage() {
    local built file
    built=$(${CARGO:-cargo} "$@" --no-run --message-format json-render-diagnostics |
        sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' | sort -u)
    stage=$(mktemp -d /tmp/postern-test.XXXXXX)
    trap 'rm -rf "$stage"' EXIT
    chmod 755 "$stage"
    mkdir "$stage/deps"
    while read -r file; do
        case $file in
        */deps/*) install -m 755 "$file" "$stage/deps" ;;
        *) install -m 755 "$file" "$stage" ;;
        esac
    done <<<"$built"
    if [ -n "${POSTERN_BIN:-}" ]; then install -m 755 "$POSTERN_BIN" "$stage/postern"; fi
    unset POSTERN_BIN
    cd "$stage" || exit
    # A folder that the account cannot enter would turn "not found" into "permission denied".
    [ "$(id -u)" != 0 ] || PATH=$(tr : '\n' <<<"$PATH" | grep -v "^$HOME/" | paste -sd: -)
}

run_unprivileged() {
    [ "$(id -u)" != 0 ] || set -- setpriv --reuid "$test_account" --regid "$test_account" \
        --init-groups env "HOME=$(getent passwd "$test_account" | cut -d: -f6)" \
        "USER=$test_account" "LOGNAME=$test_account" "$@"
    "$@" </dev/null
}

# The kit still starts every command as POSTERN_TEST_USER.
run_as_root() {
    local user=$test_account
    [ "$(id -u)" = 0 ] || user=$(id -un)
    as_root env "PATH=$PATH" "POSTERN_TEST_USER=$user" "POSTERN_TEST_CACHE=$POSTERN_TEST_CACHE" \
        "$@" </dev/null
}
