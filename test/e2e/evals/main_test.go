//go:build evals

// Package evals runs tasks with Harbor and Inspect themselves, on Hearth and under Docker.
package evals

import (
	"archive/tar"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"
	"golang.org/x/tools/txtar"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

var ctx = context.Background()

func TestMain(m *testing.M) { MainWithoutNode(m) }

// lab is a node, a Docker daemon, an image that both can get, and a folder with the tasks.
type lab struct {
	node *Node
	dir  string
	env  []string
}

func startLab(t *testing.T, flags ...string) *lab {
	l := &lab{node: NewNode("up", t.Name(), flags...), dir: t.TempDir()}
	l.node.Program = filepath.Join(BinDir, "hearth") // the same as is timed
	l.node.StartFor(t)
	home := t.TempDir()
	l.env = []string{
		fmt.Sprintf("PATH=%s:%[1]s/compose/bin:%[1]s/compose/sbin:%s", BinDir, os.Getenv("PATH")),
		"HOME=" + home, "BIN=" + BinDir,
		"HEARTH_URL=" + l.node.URL, "HEARTH_API_KEY=" + l.node.APIKey, "DOCKER_HOST=unix://" + home + "/docker.sock",
		"HARBOR_TELEMETRY=0", "LITELLM_LOCAL_MODEL_COST_MAP=True",
	}
	for _, framework := range []string{"harbor", "inspect"} {
		files := Must(txtar.FS(Must(txtar.ParseFile("testdata/" + framework + ".txtar"))(t)))(t)
		require.NoError(t, os.CopyFS(filepath.Join(l.dir, framework), files))
	}
	l.sh(t, `for task in harbor/*; do echo 'Do what the solution does.' >$task/instruction.md; done`)
	image := l.taskImage(t)
	reference := StartRegistry(t).Push(t, "tasks/linux", image)
	l.startDocker(t, home)
	require.NoError(t, tarball.WriteToFile(home+"/image.tar", Must(name.ParseReference(reference))(t), image))
	l.sh(t, `docker load --input ~/image.tar`)
	return l
}

// frameworks gives each its own packages, and the SDK as it is installed.
const frameworks = `
harbor() { PYTHONPATH=$BIN/installed/python:$BIN/harbor $BIN/harbor/bin/harbor "$@"; }
inspect() { PYTHONPATH=$BIN/installed/python:$BIN/clients/frameworks python3 -m inspect_ai "$@"; }
`

func (l *lab) command(script string) *exec.Cmd {
	cmd := exec.Command("bash", "-ec", frameworks+script)
	cmd.Dir, cmd.Env = l.dir, l.env
	return cmd
}

func (l *lab) sh(t *testing.T, script string) string {
	t.Helper()
	stdout, stderr, code := Capture(t, l.command(script))
	require.Zero(t, code, "%s\n%s%s", script, Tail(stdout, 4000), Tail(stderr, 4000))
	return stdout
}

const rewardScript = `#!/bin/sh
if "$@"; then echo 1; else echo 0; fi 2>&1 | tail -n1 >/logs/verifier/reward.txt
`

// taskImage has BusyBox, and the bash and the timeout of the base template, since the frameworks expect those.
func (l *lab) taskImage(t *testing.T) v1.Image {
	packed := l.sh(t, `hearth run -- sh -c 'programs="/bin/bash /usr/bin/timeout"
		tar -ch --hard-dereference $programs $(ldd $programs | grep -o "/lib[^ ]*" | sort -u)' | base64 -w0`)
	files := []TarEntry{
		TarFile("bin/busybox", string(Must(os.ReadFile(Fixture("busybox")))(t)), 0o755),
		TarFile("bin/reward", rewardScript, 0o755),
		TarFile("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1234:1234::/app:/bin/sh\n", 0o644),
		TarFile("etc/group", "root:x:0:\napp:x:1234:\n", 0o644),
		TarLink(tar.TypeSymlink, "usr/bin/env", "/bin/busybox"),
		{Header: tar.Header{Name: "tmp", Typeflag: tar.TypeDir, Mode: 0o1777}},
	}
	for applet := range strings.FieldsSeq(l.sh(t, "'"+Fixture("busybox")+"' --list | grep -vx busybox")) {
		files = append(files, TarLink(tar.TypeSymlink, "bin/"+applet, "busybox"))
	}
	programs := tar.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(packed)))
	for header, err := programs.Next(); err == nil; header, err = programs.Next() {
		files = append(files, TarFile(header.Name, string(Must(io.ReadAll(programs))(t)), header.Mode))
	}
	image := Image(t, v1.Config{}, files)
	config := Must(image.ConfigFile())(t)
	config.OS, config.Architecture = "linux", "amd64" // or Docker would try to pull another
	return Must(mutate.ConfigFile(image, config))(t)
}

// startDocker gives the daemon a network namespace of its own, where it makes its bridges.
func (l *lab) startDocker(t *testing.T, home string) {
	l.sh(t, `mkdir ~/.docker; ln -s "$BIN/compose/libexec/docker/cli-plugins" ~/.docker; echo {} >~/daemon.json`)
	daemon := l.command(`exec unshare --net --mount dockerd --host "$DOCKER_HOST" --config-file ~/daemon.json \
		--data-root ~/data --exec-root ~/run --pidfile ~/pid >~/docker.log 2>&1`)
	daemon.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	require.NoError(t, daemon.Start())
	t.Cleanup(func() {
		_ = daemon.Process.Signal(syscall.SIGTERM)
		_ = daemon.Wait()
		if t.Failed() {
			t.Log(Tail(string(Must(os.ReadFile(home+"/docker.log"))(t)), 2000))
		}
	})
	Eventually(t, "Docker has started", func() bool { return l.command("docker version").Run() == nil })
}
