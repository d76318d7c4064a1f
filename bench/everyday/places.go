package everyday

import (
	"bytes"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
)

const (
	diskDir   = "/home/user"
	volumeDir = "/data"
	// filesPort serves the sandbox's files.
	filesPort = "8000"
)

// place is where a way leads: the host, a container, the sandbox's disk or its volume.
type place struct {
	dir string
	// exec runs a program there, and returns what it prints.
	exec func(stdin io.Reader, argv ...string) (string, error)
}

func (p *place) sh(script string, args ...string) (string, error) {
	return p.exec(nil, append([]string{"sh", "-ec", script, "sh"}, args...)...)
}

// copyOf returns a folder there that has the input's file, its folder, and that as folder.tar.
func (p *place) copyOf(in *input) (string, error) {
	if dir, found := in.copies[p]; found {
		return dir, nil
	}
	dir := p.dir + "/input-" + in.name
	const unpack = `mkdir -p "$1"; cd "$1"; tar -x; tar -C folder -cf folder.tar .`
	err := withTar(filepath.Dir(in.file), func(tar io.Reader) error {
		return second(p.exec(tar, "sh", "-ec", unpack, "sh", dir))
	})
	if err == nil {
		in.copies[p] = dir
	}
	return dir, err
}

func withTar(dir string, read func(io.Reader) error) error {
	cmd := exec.Command("tar", "-C", dir, "-c", ".")
	tar, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	if err := read(tar); err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return err
	}
	return cmd.Wait()
}

// onHost runs a program, after the words in prefix.
func (r *run) onHost(prefix ...string) func(io.Reader, ...string) (string, error) {
	return func(stdin io.Reader, argv ...string) (string, error) {
		argv = append(prefix[:len(prefix):len(prefix)], argv...)
		cmd := exec.CommandContext(r.ctx, argv[0], argv[1:]...)
		cmd.Stdin = stdin
		return output(cmd)
	}
}

func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %.500s", filepath.Base(cmd.Path), err, strings.TrimSpace(stderr.String()))
	}
	return string(out), nil
}

func (r *run) inSandbox(stdin io.Reader, argv ...string) (string, error) {
	var out strings.Builder
	err := r.stream(r.sandbox.ID, stdin, &out, argv...)
	return out.String(), err
}

// stream runs a program that must succeed.
func (r *run) stream(sandbox string, stdin io.Reader, stdout io.Writer, argv ...string) error {
	s, err := r.c.Start(r.ctx, sandbox, client.CommandRequest{Argv: argv, OpenStdin: stdin != nil})
	if err != nil {
		return err
	}
	defer s.Close()
	if stdin != nil {
		if err := r.c.ForwardInput(r.ctx, sandbox, s.Command.ID, stdin); err != nil {
			return err
		}
	}
	var stderr strings.Builder
	code, err := s.Copy(stdout, &stderr)
	if err == nil && code != 0 {
		return fmt.Errorf("%s exited with %d: %.500s", argv[0], code, &stderr)
	}
	return err
}

// startSandbox makes the one that most rows use, with a volume and a server of its files.
func (r *run) startSandbox() error {
	const day = 24 * 3600
	diskMiB := 1024 + int(1024*r.Scale)
	volume, err := r.c.CreateVolume(r.ctx, client.VolumeRequest{Name: "everyday-" + ident.New(), SizeMiB: diskMiB})
	if err != nil {
		return err
	}
	r.later(func() { _ = r.c.DeleteVolume(r.ctx, volume.Name) })
	r.sandbox, err = r.c.Create(r.ctx, client.CreateRequest{
		Size: client.Size{DiskMiB: diskMiB}, TimeoutSeconds: new(day),
		Volumes: []client.Mount{{Name: volume.Name, Path: volumeDir}},
	})
	if err != nil {
		return err
	}
	r.later(func() { _ = r.c.Delete(r.ctx, r.sandbox.ID) })
	const serve = `python3 -m http.server -d / "$0" >/dev/null 2>&1 &
		until curl -so /dev/null "localhost:$0"; do kill -0 $!; sleep 0.1; done`
	return second(r.inSandbox(nil, "sh", "-ec", serve, filesPort))
}
