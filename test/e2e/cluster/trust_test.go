package cluster

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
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

// joinedFleet is an API node, a bucket, and only hosts that join with one token.
type joinedFleet struct {
	t      *testing.T
	api    *Node
	token  string
	bucket *Bucket
}

type joinedMember struct {
	*Node
	id string
}

func startJoinedFleet(t *testing.T) *joinedFleet {
	f := &joinedFleet{t: t, bucket: StartBucket(t)}
	f.api = NewNode("api", "api-"+ident.New(), "--database-url="+Shared.NewDatabase(t), "--pool-min=0", "--pool-max=0")
	f.api.BeforeHosts = true
	f.api.StartFor(t)
	f.token = Must(f.api.CreateJoinToken(ctx, client.JoinTokenRequest{}))(t).Token
	return f
}

func (f *joinedFleet) join(flags ...string) joinedMember {
	host := NewJoinedHost("joined-"+ident.New(), f.token, f.api)
	host.Args = append(host.Args, "--object-store", f.bucket.URL, "--object-store-region", BucketRegion)
	host.Args = append(host.Args, flags...)
	before := Must(f.api.Hosts(ctx))(f.t).Hosts
	host.StartFor(f.t)
	added := slices.DeleteFunc(Must(f.api.Hosts(ctx))(f.t).Hosts, func(h client.Host) bool {
		return slices.ContainsFunc(before, func(old client.Host) bool { return old.ID == h.ID })
	})
	require.Len(f.t, added, 1)
	return joinedMember{host, added[0].ID}
}

func (f *joinedFleet) drain(host joinedMember) *client.Drained {
	return Must(f.api.Drain(ctx, host.id, true))(f.t)
}

func (f *joinedFleet) open(host joinedMember) { Must(f.api.Drain(ctx, host.id, false))(f.t) }

func awaitRunningOn(b Box, host joinedMember) {
	b.T.Helper()
	Eventually(b.T, "the sandbox arrives by itself", func() bool {
		sb := Must(b.Node.Get(ctx, b.ID))(b.T)
		return sb.State == "running" && sb.Host == host.id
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
	f := startJoinedFleet(t)
	another, installed := anotherProgram(t)
	first := f.join(another)
	kit := filepath.Base(first.Artifacts("kits", "*")[0])
	b := f.api.NewBox(t, client.CreateRequest{})
	b.StartCounter()
	b.Write("file", "kept")
	saved := b.TakeSnapshot()
	b.Suspend()
	second := f.join()
	f.drain(first)

	_, err := f.api.Resume(ctx, b.ID, client.ResumeRequest{})
	assert.Contains(t, Refused(t, "snapshot_unusable", err), "hearth kit register "+kit)
	assert.Empty(t, second.Artifacts("kits", kit))
	assert.Regexp(t, kit+` +unregistered +1 +2`, f.api.RunCLI(t, "kit", "ls"))
	usual := filepath.Base(second.Artifacts("kits", "*")[0])
	assert.Regexp(t, usual+` +registered +1 +0`, f.api.RunCLI(t, "kit", "ls"), "the API node has those programs")
	f.api.RunCLI(t, "kit", "register", kit)
	assert.Equal(t, second.id, b.Resume().Host)
	assert.Equal(t, 2, b.Count())

	f.api.RunCLI(t, "kit", "retire", kit)
	_, err = f.api.Create(ctx, client.CreateRequest{Template: saved.ID})
	assert.Contains(t, Refused(t, "snapshot_unusable", err), "retired")
	_, err = f.api.Rollback(ctx, b.ID, saved.ID)
	assert.Contains(t, Refused(t, "snapshot_unusable", err), "retired")
	booted := f.api.NewBox(t, client.CreateRequest{Template: saved.ID, Memory: new(false)})
	assert.Equal(t, "kept", booted.Read("file"))
	require.NoError(t, f.api.Delete(ctx, booted.ID))

	f.open(first)
	assert.Contains(t, f.drain(second).Failed[b.ID], "keeps running", "the other host still boots the retired kit")
	first.Stop(t, syscall.SIGTERM)
	require.NoError(t, first.Launch(installed))
	awaitRunningOn(b, first)
	assert.Equal(t, "kept", b.Read("file"))
	b.Suspend()
	assert.Equal(t, "restore", b.Resume().Source, "it is under the present kit")
}

func TestADrainWaitsForRoomAndFinishesByItself(t *testing.T) {
	f := startJoinedFleet(t)
	first := f.join()
	b := f.api.NewBox(t, client.CreateRequest{})
	b.StartCounter()
	drained := f.drain(first)
	require.Equal(t, "running", b.CurrentState())
	assert.Contains(t, drained.Failed[b.ID], "keeps running")

	second := f.join()
	awaitRunningOn(b, second)
	assert.Equal(t, 2, b.Count())

	// Its host is shut down before there is room.
	f.drain(second)
	expiry := Must(f.api.Get(ctx, b.ID))(t).ExpiresAt
	second.RunCLI(t, "down")
	require.Equal(t, "suspended", b.CurrentState())
	f.open(first)
	awaitRunningOn(b, first)
	assert.Equal(t, 3, b.Count())
	assert.WithinRange(t, Must(f.api.Get(ctx, b.ID))(t).ExpiresAt, expiry, expiry.Add(10*time.Minute))

	f.api.RunCLI(t, "host", "close", first.id)
	assert.Equal(t, "running", b.CurrentState())
	_, err := f.api.Create(ctx, client.CreateRequest{})
	Refused(t, "no_capacity", err)

	_, offer, code := Capture(t, f.api.CLI("host", "revoke", second.id))
	require.Zero(t, code, offer)
	assert.Contains(t, offer, first.id)
	f.api.RunCLI(t, "host", "revoke", "--same-token", second.id)
	Eventually(t, "the host with the same token has exited", first.HasExited)
}

func TestAJoinedHostSignsWithAnIntermediateOfADay(t *testing.T) {
	f := startJoinedFleet(t)
	host := f.join()
	b := f.api.NewBox(t, client.CreateRequest{Network: new(Allowing("good.cdn.test"))})
	shown := b.Curl("-v https://bad.cdn.test 2>&1")
	assert.Contains(t, shown, "Hearth refused")
	assert.Contains(t, shown, "issuer: CN=Hearth gateway on "+host.id)
	_, expiry, _ := strings.Cut(shown, "expire date: ")
	expiry, _, _ = strings.Cut(expiry, " GMT")
	expires := Must(time.Parse("Jan _2 15:04:05 2006", expiry))(t)
	assert.WithinDuration(t, time.Now().Add(24*time.Hour), expires, time.Hour)
}
