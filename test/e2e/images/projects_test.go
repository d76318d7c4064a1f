package images

import (
	"archive/tar"
	"embed"
	"io"
	"log"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/tools/txtar"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

//go:embed testdata/dockerfiles testdata/mirror.sh
var corpusFiles embed.FS

const (
	mirrorURL = "http://" + CDNIP
	// toolbox is where a sandbox is given busybox, so that a check can run in an image that has no shell.
	toolbox = "/dev/shm/busybox"
)

// project is one of testdata/dockerfiles. Its files are a build context, but for these:
//
//	prepare       a script that makes what an archive of text cannot hold
//	flags         for hearth and buildah alike
//	hearth-flags  for hearth alone
//	check, want   a script to run in the result, and its output
type project struct {
	name, dir, comment string
	special            map[string]string
}

func loadProject(t *testing.T, name string) project {
	parsed := txtar.Parse(Must(corpusFiles.ReadFile("testdata/dockerfiles/" + name + ".txtar"))(t))
	p := project{name: name, dir: t.TempDir(), comment: string(parsed.Comment), special: map[string]string{}}
	for _, f := range parsed.Files {
		if slices.Contains([]string{"prepare", "flags", "hearth-flags", "check", "want"}, f.Name) {
			p.special[f.Name] = string(f.Data)
			continue
		}
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(p.dir, f.Name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(p.dir, f.Name), f.Data, 0o644))
	}
	require.NotEmpty(t, p.special["want"])
	runIn(t, p.dir, exec.Command("sh", "-ec", p.special["prepare"]))
	return p
}

func runIn(t *testing.T, dir string, cmd *exec.Cmd) string {
	t.Helper()
	cmd.Dir = dir
	stdout, stderr, code := Capture(t, cmd)
	require.Zero(t, code, "%s\n%s\n%s", cmd, Tail(stdout, 3000), Tail(stderr, 3000))
	return stdout
}

func (p project) flags() []string {
	return append(strings.Fields(p.special["flags"]), "--build-arg", "MIRROR="+mirrorURL)
}

// build builds the project with the CLI, and returns a sandbox of the result in which its check has passed.
func (p project) build(t *testing.T, size string) Box {
	t.Cleanup(func() { _ = Shared.DeleteTemplate(ctx, p.name) })
	args := []string{"template", "build", p.name, ".", "--memory-mib", size}
	runIn(t, p.dir, Shared.CLI(slices.Concat(args, p.flags(), strings.Fields(p.special["hearth-flags"]))...))
	b := Shared.NewBox(t, client.CreateRequest{Template: p.name})
	addToolbox(b)
	assert.Equal(t, p.special["want"], withToolbox(b, "", p.special["check"]))
	return b
}

func addToolbox(b Box) {
	program := Must(os.Open(Fixture("busybox")))(b.T)
	defer program.Close()
	file := client.FileRef{Sandbox: b.ID, Path: toolbox, User: "root"}
	Must(b.Node.WriteFile(ctx, file, program, "755"))(b.T)
}

// withToolbox runs a script in busybox's shell, which has the usual commands built in.
func withToolbox(b Box, user, script string) string {
	result := b.Run(client.CommandRequest{Argv: []string{toolbox, "sh", "-ec", script}, User: user})
	require.Equal(b.T, new(0), result.ExitCode, "%s%s", result.Stdout, result.Stderr)
	return result.Stdout
}

// startMirrors stands in for Docker Hub, and for the origins of packages, downloads and repositories.
// Docker Hub has busybox at first.
func startMirrors(t *testing.T) *Origin {
	dir := t.TempDir()
	script := Must(corpusFiles.ReadFile("testdata/mirror.sh"))(t)
	runIn(t, dir, exec.Command("bash", "-c", string(script), "mirror.sh", dir, mirrorURL))
	blobs := registry.WithBlobHandler(registry.NewDiskBlobHandler(t.TempDir()))
	mux := http.NewServeMux()
	mux.Handle("/v2/", registry.New(registry.Logger(log.New(io.Discard, "", 0)), blobs))
	mux.Handle("/git/", &cgi.Handler{
		Path: Must(exec.LookPath("git"))(t), Args: []string{"http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"},
	})
	mux.Handle("/", http.FileServer(http.Dir(dir)))
	Resolver.Set("index.docker.io", "A", CDNIP)
	mirrors := StartOrigin(t, CDNIP, OriginCA, mux.ServeHTTP)
	publish(t, "busybox:latest", Image(t, v1.Config{Cmd: []string{"sh"}}, busyboxForCorpus(t)))
	return mirrors
}

func publish(t *testing.T, name string, img v1.Image) { PushImage(t, CDNIP+":80/library/"+name, img) }

func busyboxForCorpus(t *testing.T) []TarEntry {
	all := append(Busybox(t), TarFile("etc/group", "root:x:0:\napp:x:1234:\n", 0o644))
	for _, applet := range strings.Fields("dd touch") {
		all = append(all, TarLink(tar.TypeSymlink, "bin/"+applet, "busybox"))
	}
	return all
}
