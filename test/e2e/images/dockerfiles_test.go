package images

import (
	"bytes"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// These are the corpus's projects that need no compiler. `make test-dockerfiles` builds all.
func TestPartOfTheDockerfileCorpus(t *testing.T) {
	startMirrors(t)
	names := []string{"run-isolation", "add-git", "add-options", "deletions", "variables", "onbuild-stage"}
	for _, name := range names[:Scaled(len(names), 2)] {
		t.Run(name, func(t *testing.T) { loadProject(t, name).build(t, "128") })
	}
}

// failure builds a Dockerfile that must start and then fail.
func failure(t *testing.T, n *Node, req client.BuildRequest) string {
	req.Name = "failing"
	b := n.TryBuild(t, req)
	require.Equal(t, "failed", b.Status)
	return b.Error + "\n" + b.Log
}

const twoStages = `FROM busybox AS build
ARG VERSION
COPY source /src/
RUN --mount=type=cache,target=/cache --mount=type=secret,id=token --mount=source=source,target=/mounted <<END
echo $VERSION >> /cache/versions
echo "the token is $(cat /run/secrets/token)"
mkdir /out && cat /src/source /mounted /cache/versions > /out/page
END

FROM absent AS unused

FROM scratch
COPY --from=busybox /bin/busybox /httpd
COPY --from=busybox /bin/busybox /wget
COPY --from=Build --chown=7 /out /www
HEALTHCHECK CMD ["/wget", "-qO-", "127.0.0.1:8080/page"]
ENTRYPOINT ["/httpd", "-f", "-h", "/www"]
CMD ["-p", "8080"]
`

func TestATwoStageBuildKeepsItsCacheAndNotItsSecret(t *testing.T) {
	startMirrors(t)
	const token = "a-token-for-one-build"
	req := client.BuildRequest{
		Name: "staged", Dockerfile: twoStages, UseEntrypoint: true,
		Context:   Must(Shared.Upload(ctx, Tar(t, TarFile("source", "s\n", 0o644))))(t).ID,
		BuildArgs: map[string]string{"VERSION": "1"},
		Secrets:   map[string][]byte{"token": []byte(token)},
	}
	served := func(template string) string {
		b := Shared.NewBox(t, client.CreateRequest{Template: template})
		return b.Run(client.CommandRequest{Argv: []string{"/wget", "-qO-", "127.0.0.1:8080/page"}}).Stdout
	}
	assert.Contains(t, Shared.MustBuild(t, req).Log, "the token is ****\n")

	req.BuildArgs["VERSION"] = "2"
	Shared.MustBuild(t, req)
	assert.Equal(t, "s\ns\n1\n2\n", served("staged"), "the image has no shell, and its server runs")
	if Emulated {
		return
	}

	req.Secrets["token"] = []byte("another")
	req.BuildArgs["HTTPS_PROXY"] = "http://proxy.test"
	assert.Equal(t, 5, strings.Count(Shared.MustBuild(t, req).Log, "  Cached"), "neither is part of a cache key")

	Shared.MustBuild(t, client.BuildRequest{Name: "inherited", From: "staged", UseEntrypoint: true})
	assert.Equal(t, "s\ns\n1\n2\n", served("inherited"))

	req.NoCache = true
	Shared.MustBuild(t, req)
	assert.Equal(t, "s\ns\n2\n", served("staged"))

	assert.NotContains(t, Shared.LogText(), token)
	for _, path := range filesOfBuilds(t) {
		data, _ := os.ReadFile(path) // it may have been collected
		assert.False(t, bytes.Contains(data, []byte(token)), path)
	}
}

// filesOfBuilds lists the shared node's small layers and its cached steps.
func filesOfBuilds(t *testing.T) (paths []string) {
	_ = filepath.WalkDir(Shared.Dir, func(path string, e fs.DirEntry, err error) error {
		ofBuild := strings.Contains(path, "/layers/") || strings.Contains(path, "/step-")
		if err != nil || !ofBuild || !e.Type().IsRegular() {
			return nil //nolint:nilerr // files come and go
		}
		if info, err := e.Info(); err == nil && info.Size() < 8<<20 {
			paths = append(paths, path)
		}
		return nil
	})
	require.NotEmpty(t, paths)
	return paths
}

func TestACacheMountLastsThroughManyStepsAndIsOneTenants(t *testing.T) {
	Slow(t)
	startMirrors(t)
	const mount = "RUN --mount=type=cache,id=kept,target=/c "
	text := "FROM busybox\n" + mount + "touch /c/doomed\n"
	for i := range 9 { // more than are held as layers of their own
		text += fmt.Sprintf("%secho -n %d >> /c/digits\n", mount, i)
	}
	failure(t, Shared, client.BuildRequest{Dockerfile: text + mount + "rm /c/doomed; false"})
	read := client.BuildRequest{Dockerfile: "FROM busybox\n" + mount + "echo has $(ls /c; cat /c/digits).; false"}
	assert.Contains(t, failure(t, Shared, read), "has digits 012345678.")

	assert.Contains(t, failure(t, Shared.As(t, "cacheless", "user"), read), "has .\n")
}

func TestADDObeysTheBuildsNetworkPolicy(t *testing.T) {
	Slow(t)
	mirrors := startMirrors(t)
	const add = "FROM scratch\nADD "
	closed := new(Allowing("other.cdn.test"))
	for _, source := range []string{"https://files.cdn.test/files/agent.jar", "https://git.cdn.test/git/project.git"} {
		mirrors.Drain()
		failed := failure(t, Shared, client.BuildRequest{Dockerfile: add + source + " /", Network: closed})
		assert.Regexp(t, `Dockerfile line 2 (?s:.*)403`, failed)
		assert.Empty(t, mirrors.Drain())
	}
	for line, mention := range map[string]string{
		"http://files.cdn.test/absent /":                                                "404",
		"--checksum=sha256:" + strings.Repeat("0", 64) + " http://a.cdn.test/ /":        "checksum is sha256:",
		"--checksum=" + strings.Repeat("0", 8) + " http://a.cdn.test/git/library.git /": "asks for 00000000",
	} {
		assert.Contains(t, failure(t, Shared, client.BuildRequest{Dockerfile: add + line}), mention)
	}
	mirrors.Drain()
	Shared.MustBuild(t, client.BuildRequest{
		Name:       "fetched",
		Network:    new(Allowing("*.cdn.test")),
		Dockerfile: add + "https://files.cdn.test/files/agent.jar https://git.cdn.test/git/library.git /",
		Secrets: map[string][]byte{
			"HTTP_AUTH_TOKEN_files.cdn.test": []byte("one\n"), "GIT_AUTH_HEADER.git.cdn.test": []byte("Bearer two"),
		},
	})
	sent := map[string]string{}
	for _, r := range mirrors.Drain() {
		sent[r.Host] = r.Header.Get("Authorization")
	}
	assert.Equal(t, map[string]string{"files.cdn.test": "Bearer one", "git.cdn.test": "Bearer two"}, sent)
}

func TestADockerfileThatCannotBeBuiltIsRefusedAtOnce(t *testing.T) {
	auth := &client.RegistryAuth{Username: "u", Password: "p"}
	for mention, req := range map[string]client.BuildRequest{
		"line 2: an ssh mount":      {Dockerfile: "FROM base\nRUN --mount=type=ssh true"},
		`line 2: "No::Such" is not`: {Dockerfile: "FROM base\nFROM No::Such"},
		`no stage "absent"`:         {Dockerfile: "FROM base", Target: "absent"},
		"need a dockerfile":         {From: "base", Target: "absent"},
		"registry.host":             {Dockerfile: "FROM a.test/a\nCOPY --from=b.test/b / /", Registry: auth},
	} {
		req.Name = "refused"
		assert.Contains(t, Refused(t, apitype.CodeInvalid, ErrorOf(Shared.StartBuild(ctx, req))), mention)
	}
}

func TestARegistrysPasswordGoesToNoOtherRegistry(t *testing.T) {
	Slow(t)
	asking := StartOrigin(t, CDNIP, OriginCA, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
	})
	upload := Must(Shared.Upload(ctx, DockerArchive(t, Image(t, v1.Config{}, Busybox(t)))))(t)
	for host, want := range map[string]bool{"a.cdn.test": true, "b.cdn.test": false} {
		failure(t, Shared, client.BuildRequest{
			Archive: upload.ID, Dockerfile: "COPY --from=a.cdn.test/image / /",
			Registry: &client.RegistryAuth{Username: "u", Password: "p", Host: host},
		})
		sent := false
		for _, r := range asking.Drain() {
			sent = sent || r.Header.Get("Authorization") != ""
		}
		assert.Equal(t, want, sent, host)
	}
}
