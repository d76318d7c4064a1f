package volumes

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// stalledBody gives size bytes, and then fails once cut is called.
func stalledBody(t *testing.T, size int) (body io.Reader, cut func()) {
	r, w := io.Pipe()
	cut = func() { _ = w.CloseWithError(io.ErrUnexpectedEOF) }
	t.Cleanup(cut)
	return io.MultiReader(bytes.NewReader(make([]byte, size)), r), cut
}

func TestVolumeUploadsThatACrashCutsLeaveNothing(t *testing.T) {
	Must(Shared.CreateVolume(ctx, client.VolumeRequest{Name: "cut", SizeMiB: 8}))(t)
	b := Shared.NewBox(t, client.CreateRequest{Volumes: []client.Mount{{Name: "cut", Path: "/v"}}})
	used := func() int64 { return *Must(Shared.Volume(ctx, "cut"))(t).UsedBytes }
	agentPartials := func() []string { return strings.Fields(b.Sh("find /tmp /v/agent -name '.hearth-upload-*'")) }
	b.Sh("mkdir /v/agent")
	failed := make(chan error, 2)
	startAgentUpload := func(path string) (cut func()) {
		body, cut := stalledBody(t, 1<<20)
		go func() { failed <- ErrorOf(Shared.WriteFile(ctx, b.File(path), body, "")) }()
		Eventually(t, "the agent has a partial file", func() bool { return len(agentPartials()) == 1 })
		return cut
	}

	cut := startAgentUpload("/tmp/file")
	b.Suspend()
	cut()
	require.Error(t, <-failed)
	b.Resume()
	Eventually(t, "the agent drops what a suspend cut", func() bool { return len(agentPartials()) == 0 })

	cut = startAgentUpload("/v/agent/file")
	body, cutVolumeUpload := stalledBody(t, 6<<20)
	go func() { failed <- ErrorOf(Shared.WriteVolumeFile(ctx, "cut", "file", body)) }()
	Eventually(t, "the upload counts", func() bool { return used() > 5<<20 })
	Shared.Stop(t, syscall.SIGKILL)
	cut()
	cutVolumeUpload()
	require.Error(t, <-failed)
	require.Error(t, <-failed)
	require.NoError(t, Shared.Launch())
	Must(Shared.WriteVolumeFile(ctx, "cut", "file", bytes.NewReader(make([]byte, 6<<20))))(t)
	Eventually(t, "the agent drops what a crash cut", func() bool { return len(agentPartials()) == 0 })
	assert.EqualValues(t, 6<<20+2*4096, used())

	require.NoError(t, Shared.Delete(ctx, b.ID))
	require.NoError(t, Shared.DeleteVolume(ctx, "cut"))
}

func TestVolumeListingsArePaged(t *testing.T) {
	const count = 2500
	v := Must(Shared.CreateVolume(ctx, client.VolumeRequest{Name: "wide"}))(t)
	Must(Shared.WriteVolumeFile(ctx, "wide", "0000", strings.NewReader("")))(t)
	files := Shared.Dir + "/volumes/" + v.ID + "/files/"
	for i := 1; i < count; i++ {
		require.NoError(t, os.Link(files+"0000", fmt.Sprintf("%s%04d", files, i)))
	}
	whole := Must(Shared.ReadVolumeDirPage(ctx, "wide", "/", 0, "", 0))(t)
	assert.Len(t, whole.Files, count)
	assert.Empty(t, whole.Next)
	assert.Equal(t, whole, Must(Shared.ReadVolumeDir(ctx, "wide", "/", 0))(t))

	first := Must(Shared.ReadVolumeDirPage(ctx, "wide", "/", 0, "", 3))(t)
	assert.Equal(t, whole.Files[:3], first.Files)
	assert.Equal(t, whole.Files[3:103], Must(Shared.ReadVolumeDirPage(ctx, "wide", "/", 0, first.Next, 0))(t).Files)
	Refused(t, "invalid_request", ErrorOf(Shared.ReadVolumeDirPage(ctx, "wide", "/", 0, "", 1001)))
	Refused(t, "invalid_request", ErrorOf(Shared.ReadVolumeDirPage(ctx, "wide", "/", 0, "?", 0)))
	assert.Contains(t, Shared.RunCLI(t, "volume", "files", "wide"), "/2499")

	b := Shared.NewBox(t, client.CreateRequest{Volumes: []client.Mount{{Name: "wide", Path: "/v"}}})
	assert.Equal(t, fmt.Sprint(count), b.Sh("ls -U /v | wc -l"))
	require.NoError(t, Shared.Delete(ctx, b.ID))
	require.NoError(t, Shared.DeleteVolume(ctx, "wide"))
}

func TestAVolumesFolderThatIsInUseIsListedAfresh(t *testing.T) {
	Must(Shared.CreateVolume(ctx, client.VolumeRequest{Name: "listed", SizeMiB: 8}))(t)
	t.Cleanup(func() { _ = Shared.DeleteVolume(ctx, "listed") })
	b := Shared.NewBox(t, client.CreateRequest{Volumes: []client.Mount{{Name: "listed", Path: "/v"}}})
	assert.Equal(t, "a\na b", b.Sh("mkdir /v/d; cd /v/d; ls; touch a; ls; touch b; echo $(ls)"))
}
