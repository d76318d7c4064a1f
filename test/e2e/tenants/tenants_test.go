package tenants

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func limit(t *testing.T, tenant string, l client.Limits) {
	t.Helper()
	Must(Shared.PutTenant(ctx, tenant, client.TenantRequest{Limits: l}))(t)
}

func TestLimitsHoldOnEveryWayIn(t *testing.T) {
	top := ident.New()
	n := Shared.As(t, top+"/leaf", "admin")
	sleeper := n.NewBox(t, client.CreateRequest{})
	sleeper.Suspend()
	b := n.NewBox(t, client.CreateRequest{})
	denied := func(name string, err error) {
		t.Helper()
		assert.Contains(t, Refused(t, "limit_exceeded", err), `tenant "`+top+`" limits `+name)
	}

	Shared.RunCLI(t, "tenant", "set", top, "--max-vcpus=1")
	denied("vcpus", ErrorOf(n.Create(ctx, client.CreateRequest{})))
	denied("vcpus", ErrorOf(n.Resume(ctx, sleeper.ID, client.ResumeRequest{})))
	denied("vcpus", ErrorOf(n.Fork(ctx, sleeper.ID, client.ForkRequest{})))
	build := n.TryBuild(t, client.BuildRequest{Name: "x", From: "base", Dockerfile: "RUN true"})
	assert.Contains(t, build.Error, "limits vcpus")

	limit(t, top, client.Limits{MemoryMiB: new(int64(512))})
	denied("memory_mib", ErrorOf(n.Fork(ctx, sleeper.ID, client.ForkRequest{Count: new(2)})))
	assert.EqualValues(t, 1, Must(Shared.Tenant(ctx, top))(t).Use.Sandboxes, "a fork is all or nothing")

	b.Sh("head -c 4M /dev/urandom > file") // use is rounded up, and a suspend stores only what has changed
	limit(t, top, client.Limits{StorageMiB: new(Must(Shared.Tenant(ctx, top))(t).Use.StorageMiB)})
	denied("storage_mib", ErrorOf(n.Suspend(ctx, b.ID)))
	assert.Equal(t, "unharmed", b.Sh("echo unharmed"))
}

func TestWhatPassesDownTheTreeAndWhatDoesNot(t *testing.T) {
	cdn := StartOrigin(t, CDNIP, OriginCA, nil)
	top := ident.New()
	parent := Shared.As(t, top, "admin")
	child := Shared.As(t, top+"/child", "user")
	for name, hosts := range map[string][]string{"BOUND": {"bound.cdn.test"}, "LOOSE": nil} {
		Must(parent.PutSecret(ctx, name, client.SecretRequest{Value: "value-" + name, Hosts: hosts}))(t)
	}
	uses := func(host, secret string) client.Credential {
		return client.Credential{Host: host, Headers: map[string]string{"X-Key": "${secret:" + secret + "}"}}
	}
	credentials := []client.Credential{uses("bound.cdn.test", "BOUND"), uses("loose.cdn.test", "LOOSE")}
	b := child.NewBox(t, client.CreateRequest{Network: &client.Network{Credentials: credentials}})
	assert.Contains(t, b.Curl("https://bound.cdn.test https://loose.cdn.test"), "there is no secret LOOSE")
	assert.Equal(t, "value-BOUND", cdn.Drain()[0].Header.Get("X-Key"))
	assert.Equal(t, GoodReply, b.Curl("http://good.cdn.test"))
	Must(Shared.PutTenant(ctx, top, client.TenantRequest{Network: new(Allowing("bound.cdn.test"))}))(t)
	assert.Contains(t, b.Curl("http://good.cdn.test"), `the policy of tenant "`+top+`"`)

	original := parent.NewBox(t, client.CreateRequest{})
	snapshot := Must(parent.CreateSnapshot(ctx, original.ID, client.SnapshotRequest{Name: "live"}))(t)
	defer parent.DeleteSnapshot(ctx, snapshot.ID) //nolint:errcheck // only tidying
	built := parent.MustBuild(t, client.BuildRequest{Name: "made", From: "base"})
	assert.Equal(t, "made", child.NewBox(t, client.CreateRequest{Template: "made"}).Template)
	Refused(t, "template_not_found", child.DeleteTemplate(ctx, "made"))
	sibling := Shared.As(t, top+"x", "admin")
	for name, from := range map[string]*Node{"live": child, snapshot.ID: child, "made": sibling, built.ID: sibling} {
		Refused(t, "template_not_found", ErrorOf(from.Create(ctx, client.CreateRequest{Template: name})))
	}

	text := Shared.RunCLI(t, "audit", "export", "--tenant", top+"/child")
	assert.Regexp(t, `(?s)"secret.use","target":"BOUND".*"command.run".*"detail":"curl".*"sandbox.create"`, text)
	assert.NotContains(t, text, "value-")
	assert.NotContains(t, text, "secret.put", "that was the parent's")
}

func TestRevocationEndsACommandsStream(t *testing.T) {
	api := StartNode(t, "api", "--database-url="+Shared.DatabaseURL(t))
	b := NewBox(t)
	key := Must(Shared.CreateKey(ctx, client.KeyRequest{Role: "user"}))(t)
	holder := api.Using(t, key.Key)
	s := Must(holder.Start(ctx, b.ID, client.CommandRequest{Argv: []string{"sleep", "1000"}}))(t)
	require.NoError(t, Shared.RevokeKey(ctx, key.ID))
	start := time.Now()
	assert.Contains(t, Refused(t, "unauthorized", ErrorOf(s.Copy(io.Discard, io.Discard))), "revoked")
	assert.Less(t, time.Since(start), Deadline(time.Second, 10*time.Second))
	Refused(t, "unauthorized", ErrorOf(holder.Pools(ctx)))
}

func TestEventsAndUsage(t *testing.T) {
	top := ident.New()
	n := Shared.As(t, top, "user")
	start := time.Now()
	b := n.NewBox(t, client.CreateRequest{})
	NewBox(t)
	time.Sleep(time.Second)
	b.Suspend()
	ran := time.Since(start).Seconds()
	usage := Must(n.Usage(ctx, "", time.Time{}, time.Time{}))(t).Total
	assert.True(t, usage.SandboxSeconds > 1 && usage.SandboxSeconds < ran, usage)
	assert.InDelta(t, usage.SandboxSeconds/4, usage.GiBSeconds, 0.01)
	sinceSuspend := Must(n.Usage(ctx, "", time.Now(), time.Time{}))(t).Total
	assert.Zero(t, sinceSuspend.SandboxSeconds, "a suspended sandbox uses none")
	require.NoError(t, n.Delete(ctx, b.ID))

	after, enough := "0", errors.New("enough")
	for _, want := range []string{"sandbox.create", "sandbox.suspend", "sandbox.delete"} {
		bounded, cancel := context.WithTimeout(ctx, Patience)
		assert.Equal(t, enough, n.Events(bounded, after, func(e client.Event) error {
			assert.Equal(t, want+b.ID, e.Type+e.Sandbox)
			after = fmt.Sprint(e.ID)
			return enough
		}))
		cancel()
	}
	var report []client.Usage
	require.NoError(t, json.Unmarshal([]byte(Shared.RunCLI(t, "usage", "--tenant", top, "--json")), &report))
	require.Len(t, report, 1)
	assert.Greater(t, report[0].StorageGiBSeconds, usage.StorageGiBSeconds, "it was stored until its deletion")
	usage.StorageGiBSeconds = report[0].StorageGiBSeconds
	assert.Equal(t, usage, report[0])
	Shared.RunCLI(t, "tenant", "rm", top)
	Refused(t, "unauthorized", ErrorOf(n.Pools(ctx)))
}

// randomCall may be refused or cut off. What matters is the count afterwards.
func randomCall(n *Node, random *rand.Rand) {
	id := "none"
	if list, err := n.List(ctx, client.ListOptions{}); err == nil && len(list.Sandboxes) > 0 {
		id = list.Sandboxes[random.IntN(len(list.Sandboxes))].ID
	}
	switch random.IntN(7) {
	case 0, 1:
		req := client.CreateRequest{TimeoutSeconds: new(1 + 600*random.IntN(2)), OnTimeout: "delete"}
		if random.IntN(2) == 1 {
			req.OnTimeout = "suspend"
		}
		_, _ = n.Create(ctx, req)
	case 2:
		_, _ = n.Fork(ctx, id, client.ForkRequest{Count: new(2)})
	case 3:
		_, _ = n.Suspend(ctx, id)
	case 4:
		_, _ = n.Resume(ctx, id, client.ResumeRequest{})
	default:
		_ = n.Delete(ctx, id)
	}
}

func TestCountedUseSurvivesARandomRun(t *testing.T) {
	top := ident.New()
	var tenants []*Node
	for _, path := range []string{top, top + "/a", top + "/a/b"} {
		tenants = append(tenants, Shared.As(t, path, "user"))
	}
	limit(t, top, client.Limits{Sandboxes: new(int64(Scaled(8, 3)))})
	for round := range Scaled(3, 1) {
		var work sync.WaitGroup
		for worker, n := range tenants {
			work.Go(func() {
				random := rand.New(rand.NewPCG(uint64(round), uint64(worker)))
				for range Scaled(15, 5) {
					randomCall(n, random)
				}
			})
		}
		time.Sleep(Scaled(1500*time.Millisecond, 15*time.Second))
		Shared.Stop(t, syscall.SIGKILL)
		require.NoError(t, Shared.Launch())
		work.Wait()
	}
	Eventually(t, "counted use equals the machines that exist", func() bool {
		machines := 0
		warm := fmt.Sprint(Shared.WarmIDs(t))
		for _, name := range Shared.Instances() {
			id, _, _ := strings.Cut(name, "-")
			if !strings.Contains(warm, id) {
				machines++
			}
		}
		return Must(Shared.Tenant(ctx, top))(t).Use.Sandboxes == int64(machines)
	})
	Shared.RequireCountedUseIsReal(t)
	for _, sb := range Must(tenants[0].List(ctx, client.ListOptions{}))(t).Sandboxes {
		_ = Shared.Delete(ctx, sb.ID)
	}
	Eventually(t, "nothing is left", func() bool { return Must(Shared.Tenant(ctx, top))(t).Use.Sandboxes == 0 })
}
