package sshd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/hearth-sandbox/hearth/client"
)

const (
	// exitFailure is what ssh itself exits with when it could not run a command.
	exitFailure   = 255
	signalTimeout = 10 * time.Second
)

var (
	// LoginShell is `hearth shell`'s too. The agent knows it by its exact words.
	LoginShell = []string{"/bin/sh", "-c", `[ -x /bin/bash ] && exec /bin/bash -l; exec /bin/sh -l`}
	// sftpServer is the guest agent's own program, which every sandbox has whatever its image.
	sftpServer = []string{"/proc/self/exe", "-sftp"}
)

// session is a channel, and the one command that it runs.
type session struct {
	server
	channel ssh.Channel
	request client.CommandRequest
	// command is its id, once it has started.
	command string
	// running ends once the command has exited, or has been hung up on.
	running sync.WaitGroup
}

func (s server) serveSession(ctx context.Context, offer ssh.NewChannel) {
	channel, requests, err := offer.Accept()
	if err != nil {
		return
	}
	request := client.CommandRequest{User: s.user, OpenStdin: true, Env: map[string]string{}}
	session := &session{server: s, channel: channel, request: request}
	defer session.running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for {
		var req *ssh.Request
		select {
		case req = <-requests:
		case <-ctx.Done():
		}
		if req == nil {
			return
		}
		if session.command == "" {
			session.prepare(ctx, req)
		} else {
			_ = req.Reply(session.control(ctx, req), nil)
		}
	}
}

// The payloads of RFC 4254.
type (
	text     struct{ Value string }
	variable struct{ Name, Value string }
	window   struct {
		Cols, Rows uint32
		Rest       []byte `ssh:"rest"`
	}
	terminal struct {
		Term       string
		Cols, Rows uint32
		Rest       []byte `ssh:"rest"`
	}
)

func parse[T any](req *ssh.Request) (payload T, ok bool) {
	ok = ssh.Unmarshal(req.Payload, &payload) == nil
	return payload, ok
}

func size(cols, rows uint32) client.Terminal {
	return client.Terminal{Cols: cmp.Or(uint16(cols), 80), Rows: cmp.Or(uint16(rows), 24)}
}

// prepare serves a request that comes before the command has started, or starts it.
func (s *session) prepare(ctx context.Context, req *ssh.Request) {
	ok := false
	switch req.Type {
	case "pty-req":
		var t terminal
		t, ok = parse[terminal](req)
		s.request.Terminal = new(size(t.Cols, t.Rows))
		s.request.Env["TERM"] = cmp.Or(t.Term, "dumb")
	case "window-change":
		var w window
		w, ok = parse[window](req)
		if s.request.Terminal != nil {
			s.request.Terminal = new(size(w.Cols, w.Rows))
		}
	case "env":
		v, parsed := parse[variable](req)
		ok = parsed && v.Name != "LANG" && !strings.HasPrefix(v.Name, "LC_") // few images have the client's locale
		if ok {
			s.request.Env[v.Name] = v.Value
		}
	case "shell":
		s.request.Argv = LoginShell
	case "exec":
		line, _ := parse[text](req)
		s.request.Shell = cmp.Or(line.Value, ":")
	case "subsystem":
		if name, _ := parse[text](req); name.Value == "sftp" {
			s.request.Argv = sftpServer
		}
	}
	starts := s.request.Shell != "" || s.request.Argv != nil
	_ = req.Reply(ok || starts, nil)
	if starts {
		s.start(ctx)
	}
}

func (s *session) control(ctx context.Context, req *ssh.Request) bool {
	switch req.Type {
	case "window-change":
		w, ok := parse[window](req)
		return ok && s.client.Resize(ctx, s.sandbox, s.command, size(w.Cols, w.Rows)) == nil
	case "signal":
		name, ok := parse[text](req)
		return ok && s.client.Signal(ctx, s.sandbox, s.command, name.Value) == nil
	case "eow@openssh.com": // as in `ssh … | head`
		return s.client.ClosePipe(ctx, s.sandbox, s.command, "stdout") == nil
	}
	return false
}

func (s *session) start(ctx context.Context) {
	ctx, fail := context.WithCancelCause(ctx)
	stream, err := s.client.Start(ctx, s.sandbox, s.request)
	if err != nil {
		fail(err)
		s.request.Shell, s.request.Argv = "", nil
		s.end(exitFailure, err)
		return
	}
	s.command = stream.Command.ID
	go func() {
		if err := s.client.ForwardInput(ctx, s.sandbox, stream.Command.ID, s.channel); err != nil {
			fail(fmt.Errorf("input was lost: %w", err))
		}
	}()
	var exited atomic.Bool
	s.running.Go(func() {
		<-ctx.Done()
		if !exited.Load() {
			s.hangUp()
		}
	})
	go func() {
		defer fail(nil)
		defer stream.Close()
		code, err := stream.Copy(s.channel, s.channel.Stderr())
		exited.Store(err == nil)
		switch {
		case err != nil:
			code = exitFailure
		case stream.Exit.OutOfMemory:
			err = errors.New("the command was killed because the sandbox ran out of memory")
		}
		s.end(code, err)
	}()
}

func (s *session) hangUp() {
	ctx, cancel := context.WithTimeout(context.Background(), signalTimeout)
	defer cancel()
	_ = s.client.Signal(ctx, s.sandbox, s.command, "SIGHUP")
}

// end ignores errors, since the client may have gone.
func (s *session) end(code int, cause error) {
	if cause != nil {
		fmt.Fprintf(s.channel.Stderr(), "hearth: %v\r\n", cause)
	}
	_ = s.channel.CloseWrite()
	_, _ = s.channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Code uint32 }{uint32(code)}))
	_ = s.channel.Close()
}
