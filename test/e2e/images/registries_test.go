package images

import (
	"bufio"
	"net/http"
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestStoredCredentialsAndATagThatMoves(t *testing.T) {
	reg := StartRegistry(t)
	reference := reg.Push(t, "private", MarkedImage(t, "old"))
	reg.SetIntercept(func(w http.ResponseWriter, r *http.Request) bool {
		_, password, _ := r.BasicAuth()
		if password != "hunter2" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
		return password != "hunter2"
	})
	create := client.CreateRequest{Image: reference, Size: Tiny}
	assert.Contains(t, Refused(t, "image_pull_failed", ErrorOf(Shared.Create(ctx, create))), "hearth registry login")

	login := Shared.CLI("registry", "login", RegistryHost, "-u", "robot")
	login.Stdin = strings.NewReader("hunter2\r\n")
	_, stderr, code := Capture(t, login)
	require.Zero(t, code, stderr)
	Must(Shared.Reseal(ctx))(t)
	assert.NotContains(t, Shared.RunCLI(t, "registry", "ls", "--json"), "hunter2")
	first := Shared.FromImage(t, reference)

	moved := MarkedImage(t, "new")
	reg.Push(t, "private", moved)
	assert.Equal(t, first.Digest, Shared.FromImage(t, reference).Digest, "a recent lookup stands")
	Shared.SQL(t, `UPDATE tags SET updated_at = now() - interval '1 hour' WHERE name LIKE 'image/%'`)
	Must(Shared.PutTenant(ctx, "outsider", client.TenantRequest{}))(t) // which also has the node read the tag again
	t.Cleanup(func() { assert.NoError(t, Shared.DeleteTenant(ctx, "outsider")) })
	assert.Equal(t, first.Digest, Shared.FromImage(t, reference).Digest, "no create waits for a lookup")
	Eventually(t, "the tag has moved", func() bool {
		return Must(Shared.Images(ctx, ""))(t).Images[0].Digest == Must(moved.Digest())(t).String()
	})
	assert.Equal(t, "new", Shared.FromImage(t, reference).Sh("cat /marker"))

	Shared.RunCLI(t, "registry", "logout", RegistryHost)
	outsider := Must(client.New(Shared.URL, Shared.APIKey))(t)
	defer outsider.Close()
	outsider.ActAs = "outsider"
	Refused(t, "image_pull_failed", ErrorOf(outsider.Create(ctx, create)))
	pull := Must(Shared.Images(ctx, ""))(t).Images[0].Build
	Refused(t, "template_not_found", ErrorOf(outsider.Create(ctx, client.CreateRequest{Template: pull})))
}

func TestAHostEvictsImagesAndPullsThemAgain(t *testing.T) {
	reg := StartRegistry(t)
	img := Image(t, v1.Config{}, append(Busybox(t), TarFile("evicted", "again", 0o644)))
	reference := reg.Push(t, "evicted", img)
	before := Shared.Artifacts("layers", "*")
	Shared.RestartWith(t, "--image-cache-mib=1")
	require.NoError(t, Shared.Delete(ctx, Shared.FromImage(t, reference).ID))
	awaitNoLayers(t, Shared, before)
	assert.Equal(t, "again", Shared.FromImage(t, reference).Sh("cat /evicted"))
	assert.Equal(t, 2, reg.FirstLayerDownloads(t, img))
}

func TestCtrlCCancelsABuild(t *testing.T) {
	reference := StartRegistry(t).Push(t, "cancelled", MarkedImage(t, ""))
	context := t.TempDir()
	text := "FROM " + reference + "\nRUN echo waiting; sleep 1000"
	require.NoError(t, os.WriteFile(context+"/Dockerfile", []byte(text), 0o644))
	cmd := Shared.CLI("template", "build", "cancelled", context, "--memory-mib=128")
	log := bufio.NewScanner(Must(cmd.StderrPipe())(t))
	require.NoError(t, cmd.Start())
	for log.Scan() {
		if log.Text() == "waiting" {
			assert.Contains(t, Shared.RunCLI(t, "template", "builds", "--status=building"), "cancelled:default")
			require.NoError(t, cmd.Process.Signal(os.Interrupt))
		}
	}
	_ = cmd.Wait()
	assert.Equal(t, 130, cmd.ProcessState.ExitCode())
	b := Must(Shared.Builds(ctx, "failed", ""))(t).Builds[0]
	assert.Equal(t, "it was cancelled", b.Error)
	assert.Equal(t, b, *Must(Shared.CancelBuild(ctx, b.ID))(t), "it is safe to repeat")
	builders := client.ListOptions{Metadata: map[string]string{"hearth.build": b.ID}}
	Eventually(t, "its sandbox has ended", func() bool {
		return len(Must(Shared.List(ctx, builders))(t).Sandboxes) == 0
	})
	Refused(t, "template_not_found", ErrorOf(Shared.Create(ctx, client.CreateRequest{Template: "cancelled"})))
}
