package images

import (
	"archive/tar"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestImageFromARegistry(t *testing.T) {
	outside := t.TempDir()
	before := Shared.Artifacts("layers", "*")
	otherParts := templateParts(Shared)
	img := Image(t, v1.Config{Env: []string{"FROM_IMAGE=a=b"}, User: "app", WorkingDir: "/app"},
		append(Busybox(t),
			TarFile("gone", "", 0o644), TarFile("dir/old", "", 0o644), TarFile("dir/deep/old", "", 0o644),
			TarFile("data", "linked", 0o644), TarLink(tar.TypeLink, "alias", "data"),
			TarFile("secret", "root only", 0o600),
			TarLink(tar.TypeSymlink, "escape", outside), TarFile(outside+"/.keep", "", 0o644),
		),
		[]TarEntry{
			TarFile(".wh.gone", "", 0), TarFile("dir/new", "", 0o644), TarFile("dir/.wh..wh..opq", "", 0),
			TarFile("setuid", "", 0o4755),
			TarFile("escape/through-link", "", 0o644), TarFile("../../../../../../../.."+outside+"/dots", "", 0o644),
		})
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	for _, ip := range []string{CDNIP, PrivateIP} {
		StartOrigin(t, ip, OriginCA, func(w http.ResponseWriter, r *http.Request) {
			if _, password, _ := r.BasicAuth(); password != "hunter2" && r.TLS != nil {
				w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			store.ServeHTTP(w, r)
		})
	}
	PushImage(t, PrivateIP+":80/team/app:1", img)
	password := client.SecretRequest{Value: "hunter2", Hosts: []string{"registry.cdn.test"}}
	Must(Shared.PutSecret(ctx, "REGISTRY", password))(t)
	defer Shared.DeleteSecret(ctx, "REGISTRY") //nolint:errcheck // only tidying
	auth := &client.RegistryAuth{Username: "u", Password: "${secret:REGISTRY}"}

	for mention, req := range map[string]client.BuildRequest{
		"401":                 {Image: "registry.cdn.test/team/app:1"},
		"not bound":           {Image: "other.cdn.test/team/app:1", Registry: auth},
		"private or reserved": {Image: PrivateIP + ":80/team/app:1"},
	} {
		req.Name = "refused"
		assert.Contains(t, Shared.TryBuild(t, req).Error, mention)
	}
	Shared.MustBuild(t, client.BuildRequest{Name: "pulled", Image: "registry.cdn.test/team/app:1", Registry: auth})
	b := Shared.NewBox(t, client.CreateRequest{Template: "pulled"})
	assert.Equal(t, Tiny, b.Size)
	assert.Equal(t, "a=b app /app", b.Sh("echo $FROM_IMAGE $(id -un) $PWD"))
	assert.Equal(t, "new 2 4755 linked dots through-link", b.Sh(`test ! -e /gone
		echo $(ls /dir; stat -c %h /alias; stat -c %a /setuid; cat /alias; echo; ls `+outside+")"))
	assert.Contains(t, b.Run(client.CommandRequest{Argv: []string{"cat", "/secret"}}).Stderr, "Permission denied")
	assert.Empty(t, Must(os.ReadDir(outside))(t), "no entry reaches the host")

	// Both kinds of archive hold that same image, so they store no layer.
	stored := Shared.Artifacts("layers", "*")
	dir := t.TempDir()
	require.NoError(t, Must(layout.Write(dir+"/oci", empty.Index))(t).AppendImage(img))
	Must(exec.Command("tar", "-czf", dir+"/oci.tgz", "-C", dir+"/oci", ".").Output())(t)
	require.NoError(t, os.WriteFile(dir+"/saved.tar", DockerArchive(t, img).Bytes(), 0o600))
	for _, file := range []string{"oci.tgz", "saved.tar"} {
		_, stderr, _ := Capture(t, Shared.CLI("template", "build", "unused", "--archive", filepath.Join(dir, file),
			"--memory-mib=128", "--start-command", "echo $FROM_IMAGE; exit 3"))
		assert.Regexp(t, `(?s)a=b.*the start command failed: it exited with 3`, stderr, file)
	}

	// One layer is only a step on the way to another, and so may have been collected meanwhile.
	assert.LessOrEqual(t, len(Unowned("", Shared.Artifacts("layers", "*"), stored)), 1)
	ownParts := func() []string { return Unowned("", templateParts(Shared), otherParts) }
	require.NotEmpty(t, ownParts())
	require.NoError(t, Shared.DeleteTemplate(ctx, "pulled"))
	b.Suspend()
	Shared.RestartWith(t)
	b.Resume()
	assert.Equal(t, "linked", b.Sh("cat /data"), "what a sandbox uses is kept")
	require.NoError(t, Shared.Delete(ctx, b.ID))
	Eventually(t, "the template is collected", func() bool { return len(ownParts()) == 0 })
	awaitNoLayers(t, Shared, before)
}

const dockerfile = `FROM busy
ARG GREETING=hello
ENV WHO=world \
    PATH=/app:$PATH
WORKDIR /app
COPY --chown=app src/ *.txt ./
COPY --chmod=755 tool /app/renamed
RUN echo "$GREETING $WHO" > index.html && ln index.html hard && rm /bin/find && echo step ran
RUN <<END
mkdir /shared
cat /proc/sys/kernel/hostname > /built-on
END
USER app
CMD ["ignored"]
`

func TestDockerfileBuildsAreCachedAndTagsRoll(t *testing.T) {
	context := t.TempDir()
	for name, text := range map[string]string{
		"Dockerfile": dockerfile, ".dockerignore": "no.txt\r\n", "src/deep/a": "a", "b.txt": "b", "no.txt": "",
		"tool": "#!/bin/sh\necho tool",
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(context, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(context, name), []byte(text), 0o644))
	}
	upload := Must(Shared.Upload(ctx, DockerArchive(t, Image(t, v1.Config{}, Busybox(t)))))(t)
	Shared.MustBuild(t, client.BuildRequest{Name: "busy", Archive: upload.ID})
	t.Cleanup(func() { _ = Shared.DeleteTemplate(ctx, "site") })
	build := func(args ...string) string {
		_, stderr, code := Capture(t, Shared.CLI(append([]string{
			"template", "build", "site", context,
			"--start-command", "httpd -f -p 8080",
			"--ready-command", "wget -qO- localhost:8080",
			"--claim-command", "echo $TOKEN > /tmp/claimed",
		}, args...)...))
		require.Zero(t, code, stderr)
		return stderr
	}
	assert.Contains(t, build(), "step ran")
	b := Shared.NewBox(t, client.CreateRequest{Template: "site", Env: map[string]string{"TOKEN": "mine"}})
	assert.Equal(t, "mine hello world tool app 2 builder b.txt deep hard index.html renamed", b.Sh(
		`test ! -L /bin/find
		echo $(cat /tmp/claimed; wget -qO- localhost:8080; renamed
			stat -c %U deep/a; stat -c %h hard; cat /built-on; ls)$GREETING`))

	respell := strings.NewReplacer("FROM", "\ufefffrom", "RUN", "run", "COPY", "copy", "ENV", "env", "\n", "\r\n")
	lower := respell.Replace(dockerfile)
	require.NoError(t, os.WriteFile(context+"/Dockerfile", []byte(lower), 0o644))
	again := build("--tag", "default", "--tag", "first")
	assert.Equal(t, 5, strings.Count(again, "  Cached"), again)

	Must(Shared.SetPool(ctx, "site", client.PoolRequest{Min: 2}))(t)
	ready := func() int { return Must(Shared.Pool(ctx, "site", client.Size{}))(t).Ready }
	Eventually(t, "the pool is full", func() bool { return ready() == 2 })
	var watcher sync.WaitGroup
	rolled := make(chan struct{})
	watcher.Go(func() {
		Eventually(t, "the build ends", func() bool {
			assert.Equal(t, 2, ready(), "a cold gap")
			select {
			case <-rolled:
				return true
			default:
				return false
			}
		})
	})
	build("--build-arg", "GREETING=it's new")
	close(rolled)
	watcher.Wait()
	fresh := Shared.NewBox(t, client.CreateRequest{Template: "site"})
	assert.Equal(t, "warm it's new world", fresh.Source+" "+fresh.Sh("cat index.html"))
	Shared.RunCLI(t, "template", "tag", "site:first", "site")
	assert.Equal(t, "hello world", Shared.NewBox(t, client.CreateRequest{Template: "site"}).Sh("cat index.html"))

	t.Run("a failed build changes nothing", func(t *testing.T) {
		before := Must(Shared.Templates(ctx))(t)
		links := Tar(t, TarLink(tar.TypeSymlink, "etc", "/etc"), TarLink(tar.TypeSymlink, "up", "../../../../../.."))
		hostile := Must(Shared.Upload(ctx, links))(t)
		for step, mention := range map[string]string{
			"COPY etc/hostname /":                   "has no",
			"COPY up/etc/hostname /":                "has no",
			"COPY ../../../../../../etc/hostname /": "has no",
			"RUN exit 7":                            "exited with 7",
		} {
			req := client.BuildRequest{Name: "site", Dockerfile: "FROM busy\n" + step, Context: hostile.ID}
			started := Must(Shared.StartBuild(ctx, req))(t)
			failed := Must(Shared.FollowBuild(ctx, started.ID, func(client.LogLine) {}))(t)
			assert.Contains(t, failed.Error, mention, step)
		}
		endless := client.BuildRequest{Name: "site", Dockerfile: "FROM busy\nRUN echo waiting; sleep 1000"}
		cut := Must(Shared.StartBuild(ctx, endless))(t)
		_, _ = Shared.FollowBuild(ctx, cut.ID, func(line client.LogLine) {
			if line.Text == "waiting" {
				Shared.Stop(t, syscall.SIGKILL)
			}
		})
		require.NoError(t, Shared.Launch())
		assert.Equal(t, "its host restarted", Must(Shared.Build(ctx, cut.ID))(t).Error)
		builders := client.ListOptions{Metadata: map[string]string{"hearth.build": cut.ID}}
		assert.Empty(t, Must(Shared.List(ctx, builders))(t).Sandboxes)
		assert.Equal(t, before, Must(Shared.Templates(ctx))(t))
		Shared.RequireCountedUseIsReal(t)
	})
}

func TestTemplateFromBaseKeepsSetuidPrograms(t *testing.T) {
	Slow(t)
	Shared.MustBuild(t, client.BuildRequest{
		Name: "derived", From: "base", Dockerfile: "RUN sudo touch /made", Size: client.Size{MemoryMiB: 256},
	})
	b := Shared.NewBox(t, client.CreateRequest{Template: "derived"})
	assert.Equal(t, "user root", b.Sh("test -e /made; echo $(id -un; sudo id -un)"))
}

func TestChromiumLoadsAPageThroughTheGateway(t *testing.T) {
	Slow(t)
	StartOrigin(t, CDNIP, OriginCA, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "<html><script>document.write(6 * 7 + ' rendered')</script>")
	})
	root := Must(os.Open(Fixture("chromium.tar")))(t)
	defer root.Close()
	Shared.MustBuild(t, client.BuildRequest{
		Name:       "browser",
		Dockerfile: "FROM scratch\nCOPY . /",
		Context:    Must(Shared.Upload(ctx, root))(t).ID,
		Size:       client.Size{MemoryMiB: 1024},
	})
	b := Shared.NewBox(t, client.CreateRequest{Template: "browser", Network: new(Allowing("page.cdn.test"))})
	page := b.Sh("chromium-headless-shell --no-sandbox --disable-gpu --dump-dom https://page.cdn.test")
	assert.Contains(t, page, "42 rendered")
}
