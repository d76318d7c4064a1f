package snapshots

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func newVolume(t *testing.T, name string) {
	Must(Shared.CreateVolume(ctx, client.VolumeRequest{Name: name, SizeMiB: 1}))(t)
	t.Cleanup(func() { assert.NoError(t, Shared.DeleteVolume(ctx, name)) })
}

// The claim command waits for a file, which holds the sandbox between its 201 and its first call.
func TestTheNextDaemonFinishesAnAcknowledgedCreate(t *testing.T) {
	newVolume(t, "handover")
	Shared.MustBuild(t, client.BuildRequest{
		Name:         "waits",
		Archive:      Must(Shared.Upload(ctx, DockerArchive(t, Image(t, v1.Config{}, Busybox(t)))))(t).ID,
		ClaimCommand: `until [ -e "/data/$GO" ]; do busybox sleep 0.1; done; echo "$GO" >>/claimed`,
	})
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		b := Shared.NewBox(t, client.CreateRequest{
			Template: "waits",
			Env:      map[string]string{"GO": signal.String()},
			Volumes:  []client.Mount{{Name: "handover", Path: "/data"}},
		})
		Shared.Stop(t, signal)
		require.NoError(t, Shared.Launch())
		Must(Shared.WriteVolumeFile(ctx, "handover", signal.String(), strings.NewReader("mounted")))(t)
		assert.Equal(t, signal.String()+"\nmounted", b.Sh(`busybox cat /claimed "/data/$GO"`))

		b.Sh("echo used >/used")
		Shared.Stop(t, signal)
		require.NoError(t, Shared.Launch())
		assert.Equal(t, signal.String()+"\nused", b.Sh("busybox cat /claimed /used"), "it is finished only once")
	}
}

func TestAMountThatCannotWorkRefusesTheCreate(t *testing.T) {
	newVolume(t, "unmountable")
	for _, path := range []string{"/etc/passwd", "/" + strings.Repeat("x", 256)} {
		_, err := Shared.Create(ctx, client.CreateRequest{
			Volumes:        []client.Mount{{Name: "unmountable", Path: path}},
			Metadata:       map[string]string{"test": t.Name()},
			IdempotencyKey: "the same for both",
		})
		assert.Contains(t, Refused(t, apitype.CodeInvalid, err), path[:10])
	}
	left := Must(Shared.List(ctx, client.ListOptions{Metadata: map[string]string{"test": t.Name()}}))(t)
	assert.Empty(t, left.Sandboxes)
}

func TestASuspendThatADeleteOvertakesReturnsAtOnce(t *testing.T) {
	for delay := range Scaled(12, 3) {
		b := NewBox(t)
		suspended := make(chan error, 1)
		go func() { suspended <- ErrorOf(Shared.Suspend(ctx, b.ID)) }()
		time.Sleep(time.Duration(delay) * Scaled(time.Millisecond, 50*time.Millisecond))
		require.NoError(t, Shared.Delete(ctx, b.ID))
		select {
		case err := <-suspended:
			if err != nil {
				Refused(t, apitype.CodeSandboxNotFound, err)
			}
		case <-time.After(Deadline(5*time.Second, 30*time.Second)):
			t.Fatalf("the suspend hangs when the delete comes after %d steps", delay)
		}
		Eventually(t, "its machine has gone", func() bool {
			return !slices.Contains(Shared.Instances(), b.ID+"-1") && len(Processes("/"+b.ID+"-")) == 0
		})
	}
}
