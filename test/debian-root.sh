# shellcheck shell=bash
# The Debian 12 roots that the emulated machines boot. Each is named by its list of packages, and made once.

cache=${HEARTH_CACHE_DIR:-/var/cache/hearth}

root_of() { echo "$cache/debian-root-$(echo "$1" | sha256sum | cut -c1-12)"; }

# assemble needs a network, unless the root with the packages $1 exists.
assemble() {
	local root
	root=$(root_of "$1")
	[ ! -d "$root" ] || return 0
	echo "Assembling a Debian root; this happens once."
	rm -rf --one-file-system "$root.new"
	mmdebstrap --quiet --variant=minbase --include="$1" bookworm "$root.new"
	mv -T "$root.new" "$root"
}
