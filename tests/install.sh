# shellcheck shell=bash

# Installs Debian packages, as root or through sudo.
install_packages() {
    local as_root=()
    [[ $EUID -eq 0 ]] || as_root=(sudo)
    echo "installing $*" >&2
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@"
}
