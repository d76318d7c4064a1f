package capacity

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestOutOfMemoryKillsOnlyWhatCausedIt(t *testing.T) {
	b := NewBox(t)
	b.Write("kept", "a file")
	b.Background("exec sleep 1000")
	for _, c := range []struct{ name, script string }{
		{"a slow leak", `exec perl -e 'for (1..250) { push @all, "x" x 4e6; select undef, undef, undef, 0.02 }'`},
		{"one huge allocation", "exec tail /dev/zero"},
		{"many small processes", `exec perl -e 'for (1..100) { next if fork; $x = "x" x (8e6 + $_); sleep 1000; exit }
			wait; kill 9, $$'`},
		{"a full /dev/shm", `cat /dev/zero > /dev/shm/full; exec tail /dev/zero`},
	} {
		s := b.Start(client.CommandRequest{Shell: c.script})
		assert.Equal(t, 137, Must(s.Copy(io.Discard, io.Discard))(t), c.name)
		assert.True(t, s.Exit.OutOfMemory, c.name)
		assert.Equal(t, "a file 1", b.Sh("pkill -9 perl; echo $(cat kept; echo; pgrep -cx sleep)"), c.name)
	}
	assert.False(t, b.Run(client.CommandRequest{Shell: "kill -9 $$"}).OutOfMemory)
}
