# shellcheck shell=bash

# Installs Debian packages, as root or through sudo.
install_packages() {
    local as_root=()
    [[ $EUID -eq 0 ]] || as_root=(sudo)
    echo "installing $*" >&2
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@"
}

# Only its makers may pass IBM's driver on, so it comes from their own package, and stays in the build folder.
fetch_ibm_driver() {
    local folder
    folder=$(realpath -m "${CARGO_TARGET_DIR:-target}/ibm")
    export CAPPLY_IBM_DRIVER=$folder/clidriver
    [[ ! -f $folder/complete ]] || return 0
    python3 -m pip --version >/dev/null 2>&1 || install_packages python3-pip
    compgen -G '/usr/lib/*/libxml2.so.2' >/dev/null || install_packages libxml2
    python3 -m pip download --quiet --no-deps --only-binary :all: --dest "$folder" ibm_db==3.2.9
    python3 -m zipfile --extract "$folder"/*.whl "$folder"
    touch "$folder/complete"
}
