package snapshots

import (
	"encoding/json"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func briefTimeout() time.Duration { return Deadline(2*time.Second, 10*time.Second) }

// hurry shortens a sandbox's timeout without choosing one, so that no test waits five minutes.
func hurry(b Box) {
	b.Node.SQL(b.T, fmt.Sprintf(`UPDATE sandboxes SET timeout = '%[1]d ms', expires_at = now() + '%[1]d ms'
		WHERE id = '%[2]s'`, briefTimeout().Milliseconds(), b.ID))
}

func defaultBox(t *testing.T, req client.CreateRequest) Box {
	return Shared.Own(t, Must(Shared.Create(ctx, req))(t))
}

func TestADefaultTimeoutWaitsForWork(t *testing.T) {
	work := client.CommandRequest{Shell: fmt.Sprintf("sleep %f; echo done >result", 2*briefTimeout().Seconds())}
	attached, detached := defaultBox(t, client.CreateRequest{}), defaultBox(t, client.CreateRequest{})
	unused, paused := defaultBox(t, client.CreateRequest{}), defaultBox(t, client.CreateRequest{})
	unused.Background("sleep 600")
	paused.Sh(Scaled("head -c 600M /dev/urandom >large", "true")) // its suspend outlasts several looks at its timeout
	Must(Shared.Pause(ctx, paused.ID))(t)
	detached.Start(work).Close()
	stream := attached.Start(work)
	for _, b := range []Box{attached, detached, unused, paused} {
		hurry(b)
	}

	assert.Zero(t, Must(stream.Copy(io.Discard, io.Discard))(t))
	time.Sleep(briefTimeout() / 4)
	assert.Equal(t, "done", attached.Sh("cat result"))
	assert.Equal(t, "done", detached.Sh("cat result"))
	for _, b := range []Box{attached, detached, unused} {
		assert.Contains(t, b.AwaitDeletion(), "default timeout")
	}
	Eventually(t, "the paused one is suspended", func() bool { return paused.CurrentState() == apitype.StateSuspended })
}

func TestAHardTimeoutCutsWorkAndIsNamed(t *testing.T) {
	brief := int(briefTimeout().Seconds()) + 1
	limits := client.Limits{LifetimeSeconds: new(int64(2 * brief))}
	Must(Shared.PutTenant(ctx, "brief", client.TenantRequest{Limits: limits}))(t)
	t.Cleanup(func() { _ = Shared.DeleteTenant(ctx, "brief") })
	// created returns the sandbox of a create that the client cannot make.
	created := func(path string, headers ...string) Box {
		var reply struct{ ID, SandboxID string }
		_, _, body := Shared.Raw(t, "POST", path, `{}`, headers...)
		require.NoError(t, json.Unmarshal([]byte(body), &reply))
		return Shared.Own(t, Must(Shared.Get(ctx, reply.ID+reply.SandboxID))(t))
	}
	streams := map[*client.Stream]string{}
	occupy := func(b Box, cause string) Box {
		streams[b.Start(client.CommandRequest{Shell: "sleep 600"})] = cause
		return b
	}
	const deleted = "deleted at its timeout"

	hurry(occupy(created("/v1/sandboxes", "X-Hearth-Tenant", "brief"), "lifetime_seconds"))
	hurry(occupy(created("/sandboxes", "X-API-Key", Shared.APIKey), deleted))
	occupy(defaultBox(t, client.CreateRequest{TimeoutSeconds: &brief}), deleted)
	updated := occupy(defaultBox(t, client.CreateRequest{}), deleted)
	Must(Shared.Update(ctx, updated.ID, client.UpdateRequest{TimeoutSeconds: &brief}))(t)
	resumed := defaultBox(t, client.CreateRequest{OnTimeout: apitype.OnTimeoutSuspend})
	Must(Shared.Suspend(ctx, resumed.ID))(t)
	Must(Shared.Resume(ctx, resumed.ID, client.ResumeRequest{TimeoutSeconds: &brief}))(t)
	occupy(resumed, "its timeout has passed")

	for stream, cause := range streams {
		assert.Contains(t, Refused(t, apitype.CodeNotRunning, ErrorOf(stream.Copy(io.Discard, io.Discard))), cause)
	}
	assert.Contains(t, updated.AwaitDeletion(), deleted)
}

func TestAForkInheritsItsParentsTimeout(t *testing.T) {
	fork := func(parent Box, req client.ForkRequest) Box {
		return Shared.Own(t, &Must(Shared.Fork(ctx, parent.ID, req))(t).Sandboxes[0])
	}
	long := Shared.NewBox(t, client.CreateRequest{TimeoutSeconds: new(7200)})
	// E2B's SDKs send this with every connect.
	Must(Shared.Resume(ctx, long.ID, client.ResumeRequest{TimeoutSeconds: new(300)}))(t)
	child := fork(long, client.ForkRequest{})
	assert.WithinDuration(t, time.Now().Add(2*time.Hour), child.ExpiresAt, Patience)
	assert.False(t, child.SoftTimeout)

	plain := defaultBox(t, client.CreateRequest{})
	assert.True(t, fork(plain, client.ForkRequest{}).SoftTimeout)
	assert.False(t, fork(plain, client.ForkRequest{TimeoutSeconds: new(600)}).SoftTimeout)
}
