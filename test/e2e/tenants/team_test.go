package tenants

import (
	"fmt"
	"io"
	"net/http"
	"os"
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

func TestAMembersSecretServesOnlyItsOwnSandboxes(t *testing.T) {
	const site = "good.cdn.test"
	origin := StartOrigin(t, CDNIP, OriginCA, EchoAuthorization)
	top := ident.New()
	admin, member, colleague := Shared.As(t, top, "admin"), Shared.As(t, top, "member"), Shared.As(t, top, "member")
	Must(admin.PutSecret(ctx, "TOKEN", client.SecretRequest{Value: "the-teams"}))(t)
	Must(member.PutSecret(ctx, "TOKEN", client.SecretRequest{Value: "the-members"}))(t)
	request := client.CreateRequest{Network: &client.Network{Credentials: []client.Credential{WithToken(site, "")}}}
	sent := func(b Box) string {
		b.Curl("https://" + site)
		return origin.Drain()[0].Header.Get("Authorization")
	}
	own := member.NewBox(t, request)
	assert.Equal(t, "Bearer the-members", sent(own))
	assert.Equal(t, "Bearer the-teams", sent(colleague.NewBox(t, request)))
	copied := Must(admin.Fork(ctx, own.ID, client.ForkRequest{}))(t).Sandboxes[0]
	assert.Equal(t, "Bearer the-teams", sent(admin.Own(t, &copied)), "a copy is its maker's")
	require.NoError(t, member.DeleteSecret(ctx, "TOKEN"))
	assert.Equal(t, "Bearer the-teams", sent(own))
}

func TestUsageCountsWhatPassesTheGateway(t *testing.T) {
	const site, size = "good.cdn.test", 3<<20 + 12345
	StartOrigin(t, CDNIP, OriginCA, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = w.Write(make([]byte, size))
	})
	for way, policy := range map[string]*client.Network{"relayed": nil, "terminated": new(Allowing(site))} {
		n := Shared.As(t, ident.New(), "member")
		b := n.NewBox(t, client.CreateRequest{Network: policy})
		b.Sh("head -c 500000 /dev/zero | curl -ksS -o /dev/null --data-binary @- https://" + site)
		var total client.Usage
		Eventually(t, "the connection has been counted", func() bool {
			total = Must(n.UsageWith(ctx, client.UsageOptions{}))(t).Total
			return total.ReceivedBytes > size && total.SentBytes > 500_000
		})
		assert.InEpsilon(t, size, total.ReceivedBytes, 0.02, way)
		assert.InEpsilon(t, 500_000, total.SentBytes, 0.02, way)
	}
}

func TestSnapshotsAreLabelledAndTidied(t *testing.T) {
	top := ident.New()
	admin, member := Shared.As(t, top, "admin"), Shared.As(t, top+"/a", "member")
	cli := func(n *Node, args ...string) string {
		return strings.TrimSpace(Shared.RunCLI(t, append(args, "--api-key", n.APIKey)...))
	}
	b, asleep := member.NewBox(t, client.CreateRequest{}), member.NewBox(t, client.CreateRequest{})
	kept := cli(member, "snapshot", "create", b.ID, "--metadata", "run=1")
	labelled := cli(member, "snapshot", "create", b.ID, "named", "--metadata", "run=2", "--expires-in", "1h")
	admins := cli(admin, "snapshot", "create", b.ID, "--metadata", "run=2")
	newest := Must(member.Snapshots(ctx, "", ""))(t).Snapshots[0]
	assert.WithinDuration(t, time.Now().Add(time.Hour), *newest.ExpiresAt, Patience)
	assert.Equal(t, labelled, cli(member, "snapshot", "ls", "-q", "--metadata", "run=2"))
	assert.Equal(t, admins, cli(admin, "snapshot", "ls", "-q", "--owner", "me"))
	Refused(t, "not_found", ErrorOf(member.Rollback(ctx, b.ID, admins)))
	assert.Equal(t, "Deleted 1 snapshots.", cli(member, "snapshot", "rm", "--metadata", "run=2"))
	Refused(t, "template_not_found", ErrorOf(member.Create(ctx, client.CreateRequest{Template: "named"})))
	assert.Contains(t, cli(admin, "usage", "export", "--group-by", "metadata.run"), top+",2,0.000")

	t.Log("a retention takes only what is stored after it is set")
	asleep.Suspend()
	period := Deadline(2*time.Second, 30*time.Second)
	cli(admin, "retention", "--snapshots", period.String(), "--suspended", period.String())
	_, err := member.CreateSnapshot(ctx, b.ID, client.SnapshotRequest{ExpiresSeconds: 3600})
	assert.Contains(t, Refused(t, "limit_exceeded", err), fmt.Sprintf("%q keeps snapshots for", top))
	brief := b.TakeSnapshot()
	require.NotNil(t, brief.ExpiresAt)
	assert.NotNil(t, Must(member.Suspend(ctx, b.ID))(t).KeptUntil)
	assert.Contains(t, b.AwaitDeletion(), "retention")
	Eventually(t, "the snapshot has expired", func() bool {
		return len(Must(admin.Audit(ctx, client.AuditOptions{Action: "snapshot.expire"}))(t).Entries) > 0
	})
	assert.Equal(t, kept, cli(member, "snapshot", "ls", "-q"))
	assert.Equal(t, "suspended", asleep.CurrentState())
	assert.Contains(t, cli(member, "ls", "--state", "ended"), "deleted: unused (by system)")

	cli(admin, "retention", "--snapshots", "0")
	cli(member, "snapshot", "set", kept, "--expires-in", "1h", "--metadata", "run=3")
	cli(member, "snapshot", "set", kept, "--expires-in", "0")
	now := Must(member.Snapshots(ctx, "", ""))(t).Snapshots[0]
	assert.Equal(t, []any{"3", (*time.Time)(nil)}, []any{now.Metadata["run"], now.ExpiresAt})
	assert.Equal(t, "Deleted 2 snapshots.", cli(admin, "snapshot", "rm", "--sandbox", b.ID))
}

func TestAnOperatorGetsBackInAfterARevocation(t *testing.T) {
	b := NewBox(t)
	me := Must(Shared.Identity(ctx))(t)
	assert.Equal(t, []string{"operator", "operator"}, []string{me.Name, b.Owner})
	require.NoError(t, Shared.RevokeKey(ctx, me.ID))
	_, said, _ := Capture(t, Shared.CLI("ls"))
	assert.Contains(t, said, "delete admin.key")

	require.NoError(t, os.Remove(Shared.Dir+"/admin.key"))
	Shared.Stop(t, syscall.SIGTERM)
	require.NoError(t, Shared.Launch())
	assert.Contains(t, Shared.RunCLI(t, "ls", "--owner", "me"), b.ID)
	assert.Equal(t, "alive", b.Sh("echo alive"))
}
