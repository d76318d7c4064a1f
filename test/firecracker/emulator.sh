# shellcheck shell=bash disable=SC2154
# Builds and boots the emulated host. test/firecracker/run sources this, and sets the variables that it reads.

source test/debian-root.sh

packages=linux-image-cloud-amd64,postgresql,e2fsprogs,erofs-utils,btrfs-progs,kmod,iproute2,procps,git,python3
packages+=,ca-certificates,libnss3-tools,openssh-client
system=$(root_of $packages)

# add_slow_files adds to the root folder $1 what only the slow tests need.
add_slow_files() {
	local root=$1 node file
	ln "$cache"/tools/fixtures-1/chromium.tar "$root/var/cache/hearth/tools/fixtures-1"
	cp -al "$(hearth prefetch code-interpreter-v1 --cache-dir "$cache" | sed -n 1p)" "$root/var/cache/hearth"
	# Debian's Node is too old for E2B's SDK, so this machine's goes along, with the libraries that the system lacks.
	node=$(realpath "$(PATH=$PWD/bin/sdks/bin:$PATH command -v node)")
	for file in "$node" $(ldd "$node" | awk '$3 ~ "^/" { print $3 }'); do
		[ -e "$root$file" ] || install -D "$file" "$root$file"
	done
	ln -s "$node" "$root/hearth/bin/node"
}

# cached_images prints what the host would need a network to build, for today's code and for each release in $files.
cached_images() {
	local file
	hearth prefetch docker --cache-dir "$cache"
	for file in "${files[@]}"; do
		[[ $file != bin/releases/* ]] || "$file/bin/hearth" prefetch --cache-dir "$cache"
	done
}

# make_disks writes one disk for each host.
make_disks() {
	local root=$work/root file target i
	cp -al "$system" "$root"
	mkdir -p "$root"/hearth/{bin,test} "$root/var/cache/hearth/tools"
	cached_images | sort -u | xargs -d '\n' cp -al -t "$root/var/cache/hearth"
	install -D "$cache/tools/fixtures-1/busybox" "$root/var/cache/hearth/tools/fixtures-1/busybox"
	[ -z "$slow" ] || add_slow_files "$root"
	cp -L bin/{hearth,hearth-guest} "$(command -v firecracker)" "$(command -v jailer)" "$root/hearth/bin"
	cp -L "$program" "$root/hearth/tests"
	for file in "${files[@]}"; do
		target=$root/hearth/bin/${file#bin/}
		mkdir -p "$(dirname "$target")"
		cp -aT "$(realpath "bin/${file#bin/}")" "$target"
	done
	# The SDK's bytecode is stale after its move into the cache, and emulation would compile it on every import.
	if [ -d "$root/hearth/bin/sdks" ]; then
		chroot "$root" python3 -m compileall -q /hearth/bin/sdks/old ${slow:+/hearth/bin/sdks/new}
	fi
	cp -r test/e2b "$root/hearth/test"
	cp test/firecracker/init "$root/hearth/init"
	printf '%s\n' "${flags[@]}" >"$root/hearth/flags"

	mke2fs -q -t ext4 -O ^has_journal -d "$root" "$work/disk1" 24G >/dev/null
	for ((i = 2; i <= hosts; i++)); do
		cp --sparse=always "$work/disk1" "$work/disk$i"
	done
}

# boot_host becomes host number $1, whose console is standard input and output.
boot_host() {
	local kernel='console=ttyS0 quiet loglevel=1 root=/dev/vda rw fsck.mode=skip init=/hearth/init panic=-1'
	# A periodic tick, because the machine can otherwise go idle with no timer set and never wake.
	kernel+=' mitigations=off nohz=off highres=off'
	# One CPU, because with two, QEMU 7.2 crashes or hangs this kernel every few minutes while it runs nested guests.
	exec qemu-system-x86_64 -M q35 -accel tcg -cpu max -smp 1 -m 4096 -nodefaults -display none -no-reboot \
		-kernel "$system"/boot/vmlinuz-* -initrd "$system"/boot/initrd.img-* -append "$kernel" \
		-drive "file=$work/disk$1,format=raw,if=virtio,cache=unsafe,discard=unmap" -serial stdio
}
