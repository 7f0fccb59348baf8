# shellcheck shell=bash disable=SC2034
# What the scripts share. Source it before changing the current folder.

checkout=$(CDPATH='' cd -- "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tenure
browser_packages=(vite@8.4.5 next@16.5.3 react@19.3.1 react-dom@19.3.1 @playwright/test@1.66.1)

skip_unless_root() {
    if ((EUID != 0)); then
        echo "${0##*/}: skipped: it needs root, to make a network and to become another user"
        exit 0
    fi
}

# install_from_debian PACKAGE...: it takes root only if one is missing.
install_from_debian() {
    local package missing=()
    for package; do
        [[ $(dpkg -s "$package" 2>/dev/null) == *'ok installed'* ]] || missing+=("$package")
    done
    if ((${#missing[@]})); then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
    fi
}

# install_from_npm FOLDER PACKAGE...: unless an earlier call has filled that folder.
install_from_npm() {
    if [[ ! -e $1/complete ]]; then
        npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$1" "${@:2}"
        touch "$1/complete"
    fi
}

# cache_folder NAME WORD...: prints a path in the cache that changes whenever the words do.
cache_folder() {
    echo "$cache/$1-$(cksum <<<"${*:2}" | cut -d ' ' -f 1)"
}
