// Package postgres runs the private database of a one-machine node, from the
// server binaries that the distribution installed.
package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/lib/durable"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/lib/pidfd"
	"github.com/hearth-sandbox/hearth/internal/lib/tail"
)

const (
	startTimeout = 2 * time.Minute
	maxLogBytes  = 16 << 20
	// logInterval is how often the log is compared with that.
	logInterval = 5 * time.Second
)

// Server is a Postgres that listens on a Unix socket only. It outlives a crashed daemon, and the next one adopts it.
type Server struct {
	// Dir holds the data. RunDir must be a short path that any user may enter.
	Dir, RunDir string
	Log         *slog.Logger

	bin   string
	owner *syscall.Credential
	// spawnedAt is when Start started the server. It is zero if Start adopted one.
	spawnedAt time.Time
}

// FindBin returns the folder with the server's programs: the given major version's, or the newest.
func FindBin(version string) (string, error) {
	var found []string
	for _, pattern := range []string{"/usr/lib/postgresql/%s/bin/initdb", "/usr/pgsql-%s/bin/initdb"} {
		want := version
		if want == "" {
			want = "[1-9][0-9]"
		}
		matches, _ := filepath.Glob(fmt.Sprintf(pattern, want))
		found = append(found, matches...)
	}
	if len(found) > 0 {
		return filepath.Dir(slices.Max(found)), nil
	}
	path, err := exec.LookPath("initdb")
	if err != nil {
		return "", fmt.Errorf("the PostgreSQL %s server is not installed; install it, or pass --database-url",
			cmp.Or(version, "14+"))
	}
	return filepath.Dir(path), nil
}

// home is Dir as the server sees it. Postgres refuses to run as root, and its user may not be able to reach Dir.
func (s *Server) home() string { return filepath.Join(s.RunDir, "postgres") }
func (s *Server) data() string { return filepath.Join(s.home(), "data") }

// URL is how to connect.
func (s *Server) URL() string { return "postgres://hearth@/postgres?host=" + url.QueryEscape(s.home()) }

// Exists reports whether a database has been made in Dir.
func (s *Server) Exists() bool {
	_, err := os.Stat(filepath.Join(s.Dir, "data"))
	return err == nil
}

// Find looks for the programs of the database's version.
func (s *Server) Find() (err error) {
	version, _ := os.ReadFile(filepath.Join(s.Dir, "data", "PG_VERSION"))
	s.bin, err = FindBin(strings.TrimSpace(string(version)))
	return err
}

// Start returns once the server accepts connections.
func (s *Server) Start(ctx context.Context) error {
	if err := s.Find(); err != nil {
		return err
	}
	if err := s.mountHome(); err != nil {
		return err
	}
	if !s.Exists() {
		if err := s.initialize(); err != nil {
			return err
		}
	}
	if pid, _ := s.status(); pid == 0 {
		s.spawnedAt = time.Now()
	}
	return s.ensure(ctx)
}

func (s *Server) initialize() error {
	overwriteInPlace(s.Dir)
	fresh := s.data() + ".new"
	if err := os.RemoveAll(fresh); err != nil {
		return err
	}
	// Trust is safe: only root and the server's user can enter the folder with the socket.
	initdb := s.command("initdb", "-D", fresh, "-U", "hearth", "--auth=trust", "--encoding=UTF8", "--locale=C")
	if out, err := initdb.CombinedOutput(); err != nil {
		return fmt.Errorf("initdb: %w: %s", err, out)
	}
	return durable.Rename(fresh, s.data())
}

func (s *Server) mountHome() error {
	account, err := user.Lookup("postgres")
	if err != nil {
		account, err = user.Lookup("nobody")
	}
	if err != nil {
		return errors.New("there is neither a postgres nor a nobody user to run the database as")
	}
	uid, _ := strconv.Atoi(account.Uid)
	gid, _ := strconv.Atoi(account.Gid)
	s.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	for _, dir := range []string{s.Dir, s.home()} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	if err := os.Chown(s.Dir, uid, gid); err != nil {
		return err
	}
	if sameFile(s.Dir, s.home()) {
		return nil
	}
	_ = unix.Unmount(s.home(), unix.MNT_DETACH)
	return unix.Mount(s.Dir, s.home(), "", unix.MS_BIND, "")
}

func (s *Server) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, name), args...)
	cmd.Dir, cmd.Env = s.home(), []string{"LC_ALL=C"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.owner, Setsid: true}
	return cmd
}

func (s *Server) logPath() string { return filepath.Join(s.Dir, "log") }

func (s *Server) ensure(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	var exited chan error
	for {
		pid, ready := s.status()
		if ready {
			return nil
		}
		// The backends of a killed server leave by themselves, and a new one must not start beside them.
		if pid == 0 && exited == nil && !s.hasProcesses() {
			var err error
			exited, err = s.spawn()
			if err != nil {
				return err
			}
		}
		select {
		case err := <-exited:
			var output tail.Buffer
			text, _ := os.ReadFile(s.logPath())
			_, _ = output.Write(text)
			return fmt.Errorf("postgres exited (%w): %s", cmp.Or(err, io.EOF), &output)
		case <-ctx.Done():
			return fmt.Errorf("postgres did not become ready; see %s: %w", s.logPath(), ctx.Err())
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func (s *Server) spawn() (chan error, error) {
	if err := s.removeLocks(); err != nil {
		return nil, err
	}
	log, err := os.OpenFile(s.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := s.command("postgres", "-D", s.data(), "-k", s.home(),
		"-c", "listen_addresses=", "-c", "fsync=on", "-c", "synchronous_commit=on", "-c", "jit=off",
		"-c", "max_connections=300", "-c", "log_checkpoints=off",
		"-c", "max_replication_slots=0", // or each checkpoint writes a new file, and panics on a full disk
		"-c", "log_error_verbosity=terse") // an error's detail can quote a sandbox's env
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr.AmbientCaps = rootBlocksCapability()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	return exited, nil
}

// Run restarts the server whenever it is found dead, until ctx ends.
func (s *Server) Run(ctx context.Context) {
	loop.Job{
		Step:    s.keepAlive,
		Every:   100 * time.Millisecond,
		Retry:   loop.Backoff{First: time.Second, Max: 4 * time.Second},
		OnError: func(err error) { s.Log.Error("cannot start postgres", "error", err) },
	}.Run(ctx)
}

func (s *Server) keepAlive(ctx context.Context) error {
	if info, err := os.Stat(s.logPath()); err == nil && info.Size() > maxLogBytes {
		_ = os.Truncate(s.logPath(), 0)
	}
	if pid, _ := s.status(); pid != 0 {
		wait, cancel := context.WithTimeout(ctx, logInterval)
		defer cancel()
		pidfd.AwaitExit(wait, pid)
		return nil
	}
	s.Log.Warn("postgres has stopped; starting it again")
	return s.ensure(ctx)
}

// Stop shuts the server down cleanly, whichever daemon started it.
func (s *Server) Stop() error {
	if pid, _ := s.status(); pid != 0 {
		_ = unix.Kill(pid, unix.SIGINT)
		for start := time.Now(); ; time.Sleep(5 * time.Millisecond) {
			if _, err := os.Stat(fmt.Sprintf("/proc/%d/cwd", pid)); err != nil {
				break
			}
			if time.Since(start) > startTimeout {
				return fmt.Errorf("postgres (pid %d) did not stop", pid)
			}
		}
	}
	_ = unix.Unmount(s.home(), unix.MNT_DETACH)
	// Never recursively: were the mount still there, that would be the data.
	if err := os.Remove(s.home()); !os.IsNotExist(err) {
		return err
	}
	return nil
}
