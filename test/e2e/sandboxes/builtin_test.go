package sandboxes

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestBaseHasAnAgentsTools(t *testing.T) {
	Slow(t)
	site := t.TempDir()
	pack := Tar(t, TarFile("package/package.json", `{"name":"tiny","version":"1.0.0"}`, 0o644),
		TarFile("package/index.js", `console.log("installed")`, 0o644))
	require.NoError(t, os.WriteFile(site+"/tiny.tar", pack.Bytes(), 0o600))
	StartOrigin(t, CDNIP, OriginCA, http.FileServer(http.Dir(site)).ServeHTTP)
	b := Shared.NewBox(t, client.CreateRequest{Network: &client.Network{Allow: []string{"npm.cdn.test"}}})
	assert.Equal(t, "compiled\n1\ninstalled\ntiny", b.Sh(`set -e
		printf '#include <stdio.h>\nint main() { puts("compiled"); }' > hello.c; make -s hello; ./hello
		ssh -V; unzip -v > /dev/null; wget -qO- https://npm.cdn.test/tiny.tar | rg -ac installed
		npm install --no-audit --no-update-notifier https://npm.cdn.test/tiny.tar >&2; node -e 'require("tiny")'
		npm query '#tiny' | jq -r '.[].name'
		sudo apt-get -qq check`))
}

func TestTheOwnersVariablesOutlastALoginShell(t *testing.T) {
	b := Shared.NewBox(t, client.CreateRequest{Env: map[string]string{"PATH": "/opt/t/bin:/usr/bin", "A": "sandbox"}})
	b.Sh(`sudo sh -c 'mkdir -p /opt/t/bin; ln -s /bin/echo /opt/t/bin/tool'; echo 'A=profile B=profile' >> .profile`)
	const script = "tool $A-$B"
	for name, req := range map[string]client.CommandRequest{
		"E2B's command":  {Argv: []string{"/bin/bash", "-l", "-c", script}},
		"E2B's terminal": {Argv: []string{"/bin/bash", "-i", "-l"}, Terminal: &client.Terminal{Cols: 80, Rows: 24}},
		"sh":             {Argv: []string{"sh", "-lc", script}},
	} {
		req.Env = map[string]string{"B": "command"}
		req.Stdin = script + "; exit\n"
		assert.Contains(t, b.Run(req).Stdout, "sandbox-command", name)
	}
	assert.Equal(t, "nested", b.Sh("bash -lc 'tool nested'"))

	shell := Shared.CLI("shell", b.ID)
	terminal := Must(pty.Start(shell))(t)
	defer terminal.Close()
	Must(terminal.WriteString(script + "; exit\n"))(t)
	screen, _ := io.ReadAll(terminal) // it ends with EIO
	require.NoError(t, shell.Wait())
	assert.Contains(t, string(screen), "sandbox-profile")
}

func TestASmallImageKeepsItsPathAndGetsPublicRoots(t *testing.T) {
	img := Image(t, v1.Config{Env: []string{"PATH=/opt/t/bin:/bin"}}, append(Busybox(t),
		TarFile("etc/profile", "export PATH=/bin\n", 0o644), TarFile("opt/t/bin/tool", "#!/bin/sh\necho found", 0o755)))
	upload := Must(Shared.Upload(ctx, DockerArchive(t, img)))(t).ID
	Shared.MustBuild(t, client.BuildRequest{Name: "docker", Archive: upload})
	b := Shared.NewBox(t, client.CreateRequest{Template: "docker"})
	assert.Equal(t, "found\n", b.Run(client.CommandRequest{Argv: []string{"sh", "-lc", "tool"}}).Stdout)
	assert.Greater(t, strings.Count(b.Sh("cat $SSL_CERT_FILE"), "BEGIN CERTIFICATE"), 80)
	b.Sh("grep -qFf $NODE_EXTRA_CA_CERTS $SSL_CERT_FILE")

	t.Run("its name hides the built-in template until it is deleted", func(t *testing.T) {
		builds := func() (ids []string) {
			for _, template := range Must(Shared.Templates(ctx))(t).Templates {
				if template.Name == "docker" {
					ids = append(ids, template.Build)
				}
			}
			return ids
		}
		rebuilt := Shared.MustBuild(t, client.BuildRequest{Name: "docker", Archive: upload})
		assert.Equal(t, []string{rebuilt.ID}, builds())
		require.NoError(t, Shared.DeleteTemplate(ctx, "docker"))
		assert.Equal(t, []string{"docker"}, builds())
	})
}

func TestTrustVariablesSurviveAChangeOfUser(t *testing.T) {
	b := NewBox(t)
	const show = "printenv SSL_CERT_FILE REQUESTS_CA_BUNDLE PIP_CERT NODE_EXTRA_CA_CERTS"
	want := b.Sh(show)
	for _, form := range []string{"sudo %s", "sudo -i %s", "sudo -u nobody %s", "sudo su - user -c '%s'"} {
		assert.Equal(t, want, b.Sh(fmt.Sprintf(form, show)), form)
	}
	assert.Equal(t, "/own", b.Sh("PIP_CERT=/own sudo -i printenv PIP_CERT"))
	b.Sh("sudo visudo --check --quiet")
}
