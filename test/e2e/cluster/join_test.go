package cluster

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestAJoinedHostWorksUntilItIsRevoked(t *testing.T) {
	api := NewNode("api", "relay", "--database-url="+Shared.NewDatabase(t), "--pool-min=1", "--pool-max=1")
	api.BeforeHosts = true
	api.StartFor(t)
	token := strings.TrimSpace(api.RunCLI(t, "host", "token", "--expires=1h"))
	host := NewJoinedHost("joined", token, api)
	host.StartFor(t)
	assert.NoFileExists(t, host.Dir+"/master.key")
	assert.NotContains(t, string(Must(os.ReadFile(host.Dir+"/node.json"))(t)), token)

	cdn := StartOrigin(t, CDNIP, OriginCA, nil)
	Must(api.PutSecret(ctx, "TOKEN", client.SecretRequest{Value: "sk-for-this-host"}))(t)
	policy := new(Allowing("*.cdn.test"))
	policy.Credentials = []client.Credential{WithToken("api.cdn.test", "")}
	b := api.NewBox(t, client.CreateRequest{Network: policy, Env: map[string]string{"WHO": "owner"}})
	b.Curl("https://api.cdn.test")
	assert.Equal(t, "Bearer sk-for-this-host", cdn.Drain()[0].Header.Get("Authorization"))
	b.Write("file", "kept")
	saved := b.TakeSnapshot()
	b.Suspend()
	b.Resume()
	Must(api.Rollback(ctx, b.ID, saved.ID))(t)
	Eventually(t, "its calls are audited", func() bool {
		return len(Must(api.Audit(ctx, client.AuditOptions{Action: "secret.use"}))(t).Entries) == 1
	})

	upload := Must(api.Upload(ctx, Tar(t, Busybox(t)...)))(t)
	const dockerfile = "FROM scratch\nCOPY . /\nRUN echo built > /step"
	api.MustBuild(t, client.BuildRequest{Name: "afar", Dockerfile: dockerfile, Context: upload.ID})
	brief := api.NewBox(t, client.CreateRequest{Template: "afar"})
	assert.Equal(t, "built", brief.Sh("cat /step"))
	Must(api.Update(ctx, brief.ID, client.UpdateRequest{TimeoutSeconds: new(1)}))(t)
	Eventually(t, "it expires", func() bool { return ErrorOf(api.Get(ctx, brief.ID)) != nil })

	api.Stop(t, syscall.SIGKILL)
	require.NoError(t, api.Launch())
	host.Stop(t, syscall.SIGKILL)
	tokenAt := slices.Index(host.Args, "--join-token")
	host.Args = slices.Delete(host.Args, tokenAt, tokenAt+2)
	require.NoError(t, host.Launch())
	assert.Equal(t, "owner kept", b.Sh("echo $WHO $(cat file)"))

	api.RunCLI(t, "host", "revoke", b.Host)
	assert.Equal(t, "lost", b.CurrentState())
	Eventually(t, "the host has exited", host.HasExited)
	assert.Contains(t, host.LogText(), "has been revoked")
	assert.Empty(t, host.Instances())
	assert.ErrorContains(t, host.Launch(), "has been revoked")
}
