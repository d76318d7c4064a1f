package images

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// demandPassword answers 401 to the requests whose path has part in it, unless they come with the password.
func demandPassword(part string) func(http.ResponseWriter, *http.Request) bool {
	return func(w http.ResponseWriter, r *http.Request) bool {
		_, password, _ := r.BasicAuth()
		if password == "hunter2" || !strings.Contains(r.URL.Path, part) {
			return false
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
		return true
	}
}

func TestAnImageWhoseLookupFailsSaysSo(t *testing.T) {
	reg := StartRegistry(t)
	reference := reg.Push(t, "stale", MarkedImage(t, "old"))
	assert.Nil(t, Shared.FromImage(t, reference).ImageLookupFailure)
	listed := func() client.Image { return Must(Shared.Images(ctx, ""))(t).Images[0] }
	lookUpUntil := func(what string, done func(client.Image) bool) client.Image {
		Shared.SQL(t, `UPDATE tags SET updated_at = now() - interval '1 hour' WHERE name LIKE 'image/%'`)
		Shared.SQL(t, `NOTIFY hearth, 'catalog'`)
		Eventually(t, what, func() bool {
			require.NoError(t, Shared.Delete(ctx, Shared.FromImage(t, reference).ID))
			return done(listed())
		})
		return listed()
	}
	fresh := listed()

	reg.SetIntercept(demandPassword("/"))
	stale := lookUpUntil("the failure shows", func(i client.Image) bool {
		return i.LookupFailure != nil || !i.CheckedAt.Equal(fresh.CheckedAt)
	})
	assert.Equal(t, fresh.CheckedAt, stale.CheckedAt)
	require.NotNil(t, stale.LookupFailure)
	assert.Contains(t, stale.LookupFailure.Error, "401")
	Eventually(t, "a create's reply has it", func() bool {
		return Shared.FromImage(t, reference).ImageLookupFailure != nil
	})
	assert.Equal(t, *stale.LookupFailure, Must(Shared.Overview(ctx))(t).StaleImages[0].LookupFailure)
	assert.Contains(t, Shared.RunCLI(t, "image", "ls"), "401")
	assert.Contains(t, Shared.RunCLI(t, "overview"), "may be out of date")
	stdout, stderr, _ := Capture(t, Shared.CLI("run", "--image", reference, "--memory-mib=128", "cat", "/marker"))
	assert.Equal(t, "old", stdout)
	assert.Contains(t, stderr, "may be out of date")

	reg.SetIntercept(nil)
	mended := lookUpUntil("a lookup has succeeded", func(i client.Image) bool { return i.LookupFailure == nil })
	assert.True(t, mended.CheckedAt.After(stale.LookupFailure.Since))
	assert.Empty(t, Must(Shared.Overview(ctx))(t).StaleImages)

	reg.Push(t, "stale", MarkedImage(t, "new"))
	reg.SetIntercept(demandPassword("/blobs/"))
	behind := lookUpUntil("the new pull has failed", func(i client.Image) bool { return i.LookupFailure != nil })
	assert.Equal(t, mended.CheckedAt, behind.CheckedAt)
	_, _, code := Capture(t, Shared.CLI("image", "pull", reference))
	require.NotZero(t, code)
	assert.Equal(t, behind.LookupFailure.Since, listed().LookupFailure.Since, "it is the first failure's time")

	reg.SetIntercept(nil)
	Shared.RunCLI(t, "image", "pull", reference)
	assert.Nil(t, Shared.FromImage(t, reference).ImageLookupFailure)
}

func TestALoginServesDescendantsOnlyForItsSharedPrefix(t *testing.T) {
	reg := StartRegistry(t)
	for _, repository := range []string{"team/app", "team-b/app"} {
		reg.Push(t, repository, MarkedImage(t, ""))
	}
	reg.SetIntercept(demandPassword("/"))
	Must(Shared.PutTenant(ctx, "below", client.TenantRequest{}))(t)
	below := Must(client.New(Shared.URL, Shared.APIKey))(t)
	below.ActAs = "below"
	t.Cleanup(func() {
		below.Close()
		assert.NoError(t, Shared.DeleteTenant(ctx, "below"))
		assert.NoError(t, Shared.DeleteRegistry(ctx, RegistryHost))
	})
	logIn := func(flags ...string) {
		login := Shared.CLI(append([]string{"registry", "login", RegistryHost, "-u", "robot"}, flags...)...)
		login.Stdin = strings.NewReader("hunter2\n")
		_, stderr, code := Capture(t, login)
		require.Zero(t, code, stderr)
	}
	pullError := func(repository string) string {
		pull := Must(below.Pull(ctx, RegistryHost+"/"+repository))(t)
		return Must(below.FollowBuild(ctx, pull.ID, func(client.LogLine) {}))(t).Error
	}

	logIn()
	require.Contains(t, pullError("team/app"), "401")
	assert.Empty(t, Must(below.Registries(ctx))(t).Registries)

	logIn("--share", "team")
	logIn() // a new password does not change what is shared
	assert.Equal(t, "team", Must(below.Registries(ctx))(t).Registries[0].SharedPrefix)
	assert.Empty(t, pullError("team/app"))
	assert.Contains(t, pullError("team-b/app"), "401")
	assert.Contains(t, pullError("team/../team-b/app"), "401")

	logIn("--share", "*")
	assert.Empty(t, pullError("team-b/app"))
	logIn("--share", "")
	assert.Contains(t, pullError("team/app"), "401")

	for _, prefix := range []string{RegistryHost + "/team", "team/", "team/*", "../team"} {
		req := client.RegistryRequest{Username: "robot", Password: "hunter2", SharedPrefix: &prefix}
		Refused(t, "invalid_request", ErrorOf(Shared.PutRegistry(ctx, RegistryHost, req)))
	}
}
