# shellcheck shell=bash disable=SC2034
# What make-disk and run both know of the emulated host. They source this from the root of the repository.

source test/debian-root.sh
PATH=$PWD/bin:$PATH

packages=linux-image-cloud-amd64,postgresql,e2fsprogs,erofs-utils,btrfs-progs,xfsprogs,kmod,iproute2,procps,git,python3
packages+=,ca-certificates,libnss3-tools,openssh-client
system=$(root_of $packages)
disk=$PWD/bin/emulated-host.disk

runs_directly() { [ -z "${HEARTH_TEST_EMULATED:-}" ] && hearth doctor --runtime firecracker >/dev/null 2>&1; }
