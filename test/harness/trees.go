package harness

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// MakeTree is a script that fills the new folder $1 with each kind of entry that a copy must keep.
const MakeTree = `mkdir -p "$1/sub/empty" "$1/read-only"; cd "$1"
	printf '#!/bin/sh\necho ran\n' >'sub/run me'; chmod 750 'sub/run me'
	head -c 3000000 /dev/zero | tr '\0' x >large; : >empty; echo in >read-only/file; chmod 666 empty
	long=$(printf 'ünï%.0s' $(seq 45)); mkdir "$long"; echo long >"$long/$long"; echo odd >'-a\b: "c"'
	ln large sub/hard; ln -s 'sub/run me' link; ln -s /etc/passwd absolute; ln -s nowhere broken; ln -s sub to-folder
	find . -depth -exec touch -h -d @1500000000 {} +; chmod 555 read-only; chmod 750 .`

// DescribeTree is a script that prints all that a copy must keep of the folder $1.
const DescribeTree = `cd "$1"; export LC_ALL=C
	find . ! -type s \( -type f -printf '%p %m %n %Ts\n' -o -printf '%p %y %m %Ts %l\n' \) | sort
	find . -type f -exec md5sum {} + | sort`

// HostSh runs a script on this machine. It must succeed.
func HostSh(t *testing.T, script string, args ...string) string {
	t.Helper()
	out, err := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return strings.TrimSpace(string(out))
}

// ShOn is Sh for a script that takes a path.
func (b Box) ShOn(path, script string) string {
	b.T.Helper()
	return b.Sh("set -e -- '" + path + "'; " + script)
}
