#!/bin/sh
set -eu
recipe=$(dirname "$0")
install -D "$recipe/start-browser" "$1/opt/hearth/start-browser"
install -D -m 0644 -t "$1/opt/hearth/browser" "$recipe"/*.py "$recipe/random.js"
install -D -m 0644 "$recipe/policy.json" "$1/etc/chromium/policies/managed/quiet.json"
install -m 0644 "$recipe/menu.xml" "$1/etc/xdg/openbox"
sed -i 's#<number>4<#<number>1<#' "$1/etc/xdg/openbox/rc.xml" # a turn of the wheel would switch desktops
chroot "$1" gcc -O2 -shared -fPIC -o /opt/hearth/browser/entropy.so -x c - <"$recipe/entropy.c"
# Under this name it outlives `pkill python`.
ln -s /usr/bin/python3 "$1/opt/hearth/browser/hearth-browser"
chroot "$1" python3 -m compileall -q /opt/hearth/browser
# The sandbox is the boundary, and gVisor lacks what Chromium's own needs.
# shellcheck disable=SC2016
echo 'export CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-sandbox"' >"$1/etc/chromium.d/hearth"
