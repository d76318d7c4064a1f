package volumes

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestAFileOnAVolumeHasOneIdentity(t *testing.T) {
	Must(Shared.CreateVolume(ctx, client.VolumeRequest{Name: "identity"}))(t)
	t.Cleanup(func() { _ = Shared.DeleteVolume(ctx, "identity") })
	req := client.CreateRequest{Volumes: []client.Mount{{Name: "identity", Path: "/v"}}}
	a, b := Shared.NewBox(t, req), Shared.NewBox(t, req)

	// Each script must print on a volume what it prints on the sandbox's own disk.
	for name, c := range map[string]struct{ script, want string }{
		"cp":       {`echo x > a; ln a b; cp a b 2>/dev/null || echo refused; cat a`, "refused\nx"},
		"unlink":   {`echo x > a; ln a b; rm a; echo y >> b; cat b; stat -c %h b`, "x\ny\n1"},
		"open":     {`echo x > a; ln a b; exec 3<a; rm a; stat -c %h b; cat <&3; exec 3<&-; cat b`, "1\nx\nx"},
		"reuse":    {`echo x > a; exec 3<a; rm a; echo y > b; cat - b <&3`, "x\ny"},
		"lock":     {`touch a; ln a b; flock a flock -n b true || echo held`, "held"},
		"tar":      {`echo x > a; ln a b; tar c a b | tar tv | grep -c 'link to'`, "1"},
		"samefile": {`mkdir d; touch d/a d/c; ln d/a d/b; find d -samefile d/a | sort`, "d/a\nd/b"},
		"rename":   {`touch a; was=$(stat -c %i a); mv a b; test $was = $(stat -c %i b); echo same`, "same"},
		"clone": {`git init -q --template= a; git -C a -c user.name=t -c user.email=t@example.com commit -qm one \
			--allow-empty; git clone -q --template= a b; rm -rf a; git -C b log --format=%s`, "one"},
	} {
		assert.Equal(t, c.want, a.Sh("set -e; mkdir /v/"+name+"; cd /v/"+name+"\n"+c.script), name)
	}

	a.Sh("cd /v; echo x > first; mkdir d; echo old > d/file")
	b.Sh("cd /v; ln first second; mv d d.old; mkdir d")
	assert.Equal(t, "same\nold", a.Sh("cd /v; test first -ef second && echo same; ls d; cat d.old/file"))
	a.Suspend()
	a.Resume()
	assert.Equal(t, "same", a.Sh("cd /v; test first -ef second && echo same"))

	const writeLater = "exec 3<>/v/replaced; echo open; read -r line; echo $line >&3"
	writer := a.Start(client.CommandRequest{Shell: writeLater, OpenStdin: true})
	ReadUntil(t, writer, "open")
	Must(Shared.WriteVolumeFile(ctx, "identity", "replaced", strings.NewReader("the new file")))(t)
	require.NoError(t, Shared.Input(ctx, a.ID, writer.Command.ID, strings.NewReader("stale"), true))
	assert.NotZero(t, Must(writer.Copy(io.Discard, io.Discard))(t))
	assert.Equal(t, "the new file", a.Sh("cat /v/replaced"), "a write to the old file must not reach it")
}
