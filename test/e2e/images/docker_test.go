package images

import (
	"io"
	"log"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/assert"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

const (
	appDockerfile = `FROM registry.cdn.test/busybox:1
RUN <<END
mkdir /www && wget -qO /www/index.html http://files.cdn.test
grep -qs CERTIFICATE $SSL_CERT_FILE
END
`
	appCompose = `services:
  web:
    image: app
    command: httpd -f -p 80 -h /www
    ports: ["8080:80"]
    stop_signal: SIGKILL
  client:
    image: app
    command: sleep 9999
    stop_signal: SIGKILL
`
	// withTools gives a container the sandbox's programs, and none of its certificates.
	withTools = "-v /usr:/usr:ro -v /lib:/lib:ro -v /lib64:/lib64:ro "
)

// serveImages starts an origin that is also a registry with the image busybox:1.
func serveImages(t *testing.T) {
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	StartOrigin(t, CDNIP, OriginCA, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/v2") {
			images.ServeHTTP(w, r)
			return
		}
		_, _ = io.WriteString(w, "from "+r.Host+"\n")
	})
	img := Image(t, v1.Config{}, append(Busybox(t), TarFile("tmp/.keep", "", 0o644)))
	PushImage(t, CDNIP+":80/busybox:1", forLinux(t, img))
}

func TestDockerInASandbox(t *testing.T) {
	serveImages(t)
	policy := &client.Network{Allow: []string{"registry.cdn.test", "files.cdn.test"}}
	b := Shared.NewBox(t, client.CreateRequest{Template: "docker", Network: policy})
	files := map[string]string{"DOCKERFILE": appDockerfile, "COMPOSE": appCompose}
	b.Run(client.CommandRequest{
		Shell: `mkdir app; echo "$DOCKERFILE" > app/Dockerfile; echo "$COMPOSE" > app/compose.yaml`, Env: files,
	})
	assert.Equal(t, "overlay2", b.Sh("curl -sf --unix-socket /run/docker.sock localhost/info | jq -r .Driver"))

	b.Sh("docker build -t app app")
	assert.Equal(t, "from files.cdn.test\nfrom files.cdn.test\nfrom files.cdn.test\n403",
		b.Sh(`docker run --rm `+withTools+`app sh -ec '
			cat /www/index.html
			curl -sS https://files.cdn.test
			/usr/bin/wget -qO- https://files.cdn.test
			curl -so /dev/null -w "%{http_code}" https://elsewhere.cdn.test'`))

	b.Sh("cd app; docker compose up -d")
	const fetch = "curl -sSf --max-time 30 --retry 5 --retry-all-errors localhost:8080"
	assert.Equal(t, "from files.cdn.test", b.Sh(fetch))
	assert.Equal(t, "from files.cdn.test\nfrom files.cdn.test", b.Sh(`docker exec app-web-1 sh -ec '
		wget -qO- http://web; wget -qO- http://files.cdn.test; test -s $SSL_CERT_FILE'`))

	works := func(after string) {
		t.Helper()
		assert.Equal(t, "from files.cdn.test\nfrom files.cdn.test\nfrom files.cdn.test", b.Sh(fetch+`
			docker exec app-client-1 sh -ec 'timeout 30 wget -qO- http://web; wget -qO- http://files.cdn.test'`), after)
	}
	b.TakeSnapshot()
	works("a snapshot leaves its source as it was")
	b.Suspend()
	b.Resume()
	works("the services outlive a suspend")
	b.Sh("docker restart app-web-1")
	b.Suspend()
	b.Resume()
	works("and another, after a restart of one")

	b.Suspend()
	Shared.RunCLI(t, "resume", "--disk-only", b.ID)
	b.Sh("cd app; docker compose up -d")
	works("the files can be had without the memory")
}

func TestATemplateOnDockerStartsWithItsContainers(t *testing.T) {
	Slow(t)
	serveImages(t)
	Shared.MustBuild(t, client.BuildRequest{
		Name: "on-docker", From: "docker", Size: client.Size{MemoryMiB: 512},
		Network:      &client.Network{Allow: []string{"registry.cdn.test"}},
		StartCommand: "docker run -d --name kept registry.cdn.test/busybox:1 sleep 9999 && touch started",
		ReadyCommand: "test -e started",
	})
	b := Shared.NewBox(t, client.CreateRequest{Template: "on-docker"})
	assert.Equal(t, "alive", b.Sh("docker exec kept echo alive"))
}

func forLinux(t *testing.T, img v1.Image) v1.Image {
	config := Must(img.ConfigFile())(t)
	config.OS = "linux"
	config.Architecture = "amd64"
	return Must(mutate.ConfigFile(img, config))(t)
}
