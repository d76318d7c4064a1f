# shellcheck shell=bash
# The Debian 12 roots that the tests boot or pack. test/deploy/run makes them, since that needs a network.

source test/debian-root.sh

image_packages=$(grep -A1 no-install-recommends deploy/Dockerfile | grep -oP '^ {4}\K[^\\]*')
machine_packages="$image_packages linux-image-cloud-amd64 systemd-sysv dbus udev postgresql iproute2 procps"
machine_packages+=" containerd containernetworking-plugins iptables conntrack"

assemble_all() {
	assemble "$image_packages"
	assemble "$machine_packages"
	for program in bin/hearth bin/releases/*/bin/hearth; do
		"$program" prefetch --cache-dir "$cache" >/dev/null
	done
}

# new_machine makes the root folder $1, which runs the script $2 at each boot.
new_machine() {
	local root=$1 script=$2
	cp -al "$(root_of "$machine_packages")" "$root"
	install -D "$script" "$root/test/script"
	cp test/deploy/lib.sh "$root/test"
	cp test/deploy/test.service "$root/etc/systemd/system"
	ln -s ../test.service "$root/etc/systemd/system/multi-user.target.wants"
	# The test starts what it needs.
	rm "$root"/etc/systemd/system/{multi-user.target.wants/{postgresql,containerd}.service,timers.target.wants/*}
	rm -f "$root"/etc/{hostname,resolv.conf} # they are hard links into the cache
	echo node >"$root/etc/hostname"
}

# add_base_image copies into the folder $1 what the program $2 would need a network to build.
add_base_image() {
	mkdir -p "$1"
	"$2" prefetch --cache-dir "$cache" | xargs -d '\n' cp -aln -t "$1"
}

# boot becomes a machine with the root folder $1. Other arguments go to QEMU.
boot() {
	local root=$1
	shift
	local kernel='console=ttyS0 quiet loglevel=1 root=/dev/vda rw fsck.mode=skip mitigations=off nohz=off highres=off'
	kernel+=' systemd.show_status=0 systemd.mask=serial-getty@ttyS0.service'
	mke2fs -q -t ext4 -d "$root" "$root.disk" 24G >/dev/null
	exec qemu-system-x86_64 -M q35 -accel tcg -cpu max -smp 2 -m 4096 -nodefaults -display none -serial stdio \
		-kernel "$root"/boot/vmlinuz-* -initrd "$root"/boot/initrd.img-* -append "$kernel" \
		-drive "file=$root.disk,format=raw,if=virtio,cache=unsafe" "$@" </dev/null
}
