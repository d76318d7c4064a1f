package snapshots

import (
	"bufio"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// lineCounter numbers the lines of each connection, and has the file "open" for as long as it has one.
const lineCounter = `python3 -c '
import os, socket
server = socket.create_server(("127.0.0.1", 8000))
open("listening", "w")
while True:
    peer = server.accept()[0]
    open("open", "w")
    for n, line in enumerate(peer.makefile(), 1):
        peer.sendall(b"%d\n" % n)
    os.remove("open")'`

func TestAConnectionToAPortOutlastsASnapshotAndAFork(t *testing.T) {
	b := NewBox(t)
	b.Background(lineCounter)
	b.Sh("until [ -e listening ]; do sleep 0.05; done")
	conn := Must(Shared.DialPort(ctx, b.ID, 8000))(t)
	defer conn.Close()
	replies := bufio.NewReader(conn)
	ask := func() (string, error) {
		if _, err := io.WriteString(conn, "next\n"); err != nil {
			return "", err
		}
		return replies.ReadString('\n')
	}
	require.Equal(t, "1\n", Must(ask())(t))

	saved := b.TakeSnapshot()
	if Runtime == "firecracker" {
		assert.Error(t, ErrorOf(ask()), "a snapshot resets vsock, so the connection ends and does not hang")
		return
	}
	assert.Equal(t, "2\n", Must(ask())(t))

	forked := make(chan *client.SandboxList, 1)
	go func() {
		copies, err := Shared.Fork(ctx, b.ID, client.ForkRequest{})
		assert.NoError(t, err)
		forked <- copies
	}()
	for n := 3; len(forked) == 0; n++ {
		require.Equal(t, fmt.Sprintln(n), Must(ask())(t), "no line is lost or repeated during the freeze")
	}
	b.DiskSnapshot()
	require.NoError(t, ErrorOf(ask()))

	copies := <-forked
	require.NotNil(t, copies)
	fork := Shared.Own(t, &copies.Sandboxes[0])
	Eventually(t, "the fork's server sees its connection end", func() bool { return fork.Sh("ls") == "listening" })

	b.RollBack(saved)
	assert.Error(t, ErrorOf(ask()), "a rollback ends it")
}
