package cluster

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func awaitRunningOn(b Box, host JoinedMember) {
	b.T.Helper()
	Eventually(b.T, "the sandbox arrives by itself", func() bool {
		sb := Must(b.Node.Get(ctx, b.ID))(b.T)
		return sb.State == "running" && sb.Host == host.ID
	})
}

// anotherProgram returns the flags for one of the programs that a host runs as root: for a copy that works the same
// and makes another kit, and for the one that is installed.
func anotherProgram(t *testing.T) (another, installed string) {
	flag, name := "--guest-agent=", "hearth-guest"
	if Runtime == "firecracker" { // its agent runs only in the guest
		flag, name = "--jailer=", "jailer"
	}
	original, err := exec.LookPath(filepath.Join(BinDir, name))
	if err != nil {
		original = Must(exec.LookPath(name))(t)
	}
	changed := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(changed, append(Must(os.ReadFile(original))(t), ident.New()...), 0o755))
	return flag + changed, flag + original
}

func TestAKitRunsElsewhereOnlyFromItsRegistrationToItsRetirement(t *testing.T) {
	f := StartJoinedFleet(t, Shared)
	another, installed := anotherProgram(t)
	first := f.Join(another)
	kit := filepath.Base(first.Artifacts("kits", "*")[0])
	b := f.API.TinyBox(t)
	remember(b, "restored")
	b.Write("file", "kept")
	saved := b.TakeSnapshot()
	b.Suspend()
	second := f.Join()
	f.Drain(first)

	_, err := f.API.Resume(ctx, b.ID, client.ResumeRequest{})
	assert.Contains(t, Refused(t, "snapshot_unusable", err), "hearth kit register "+kit)
	assert.Empty(t, second.Artifacts("kits", kit))
	assert.Regexp(t, kit+` +unregistered +1 +2`, f.API.RunCLI(t, "kit", "ls"))
	usual := filepath.Base(second.Artifacts("kits", "*")[0])
	assert.Regexp(t, usual+` +registered +1 +0`, f.API.RunCLI(t, "kit", "ls"), "the API node has those programs")
	f.API.RunCLI(t, "kit", "register", kit)
	assert.Equal(t, second.ID, b.Resume().Host)
	assert.Equal(t, "restored", remembered(b))

	f.API.RunCLI(t, "kit", "retire", kit)
	_, err = f.API.Create(ctx, client.CreateRequest{Template: saved.ID})
	assert.Contains(t, Refused(t, "snapshot_unusable", err), "retired")
	_, err = f.API.Rollback(ctx, b.ID, saved.ID)
	assert.Contains(t, Refused(t, "snapshot_unusable", err), "retired")
	booted := f.API.NewBox(t, client.CreateRequest{Template: saved.ID, Memory: new(false)})
	assert.Equal(t, "kept", booted.Read("file"))
	require.NoError(t, f.API.Delete(ctx, booted.ID))

	f.Open(first)
	assert.Contains(t, f.Drain(second).Failed[b.ID], "keeps running", "the other host still boots the retired kit")
	first.Stop(t, syscall.SIGTERM)
	require.NoError(t, first.Launch(installed))
	awaitRunningOn(b, first)
	assert.Equal(t, "kept", b.Read("file"))
	b.Suspend()
	assert.Equal(t, "restore", b.Resume().Source, "it is under the present kit")
}

func TestADrainWaitsForRoomAndFinishesByItself(t *testing.T) {
	f := StartJoinedFleet(t, Shared)
	first := f.Join()
	b := f.API.NewBox(t, client.CreateRequest{})
	b.StartCounter()
	drained := f.Drain(first)
	require.Equal(t, "running", b.CurrentState())
	assert.Contains(t, drained.Failed[b.ID], "keeps running")

	second := f.Join()
	awaitRunningOn(b, second)
	assert.Equal(t, 2, b.Count())

	// Its host is shut down before there is room.
	f.Drain(second)
	expiry := Must(f.API.Get(ctx, b.ID))(t).ExpiresAt
	second.RunCLI(t, "down")
	require.Equal(t, "suspended", b.CurrentState())
	f.Open(first)
	awaitRunningOn(b, first)
	assert.Equal(t, 3, b.Count())
	assert.WithinRange(t, Must(f.API.Get(ctx, b.ID))(t).ExpiresAt, expiry, expiry.Add(10*time.Minute))

	f.API.RunCLI(t, "host", "close", first.ID)
	assert.Equal(t, "running", b.CurrentState())
	_, err := f.API.Create(ctx, client.CreateRequest{})
	Refused(t, "no_capacity", err)

	_, offer, code := Capture(t, f.API.CLI("host", "revoke", second.ID))
	require.Zero(t, code, offer)
	assert.Contains(t, offer, first.ID)
	f.API.RunCLI(t, "host", "revoke", "--same-token", second.ID)
	Eventually(t, "the host with the same token has exited", first.HasExited)
}

func TestAJoinedHostSignsWithAnIntermediateOfADay(t *testing.T) {
	f := StartJoinedFleet(t, Shared)
	host := f.Join()
	b := f.API.NewBox(t, client.CreateRequest{Network: new(Allowing("good.cdn.test"))})
	shown := b.Curl("-v https://bad.cdn.test 2>&1")
	assert.Contains(t, shown, "Hearth refused")
	assert.Contains(t, shown, "issuer: CN=Hearth gateway on "+host.ID)
	_, expiry, _ := strings.Cut(shown, "expire date: ")
	expiry, _, _ = strings.Cut(expiry, " GMT")
	expires := Must(time.Parse("Jan _2 15:04:05 2006", expiry))(t)
	assert.WithinDuration(t, time.Now().Add(24*time.Hour), expires, time.Hour)
}
