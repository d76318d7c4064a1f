package service

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/archive"
)

const (
	maxFileLabelBytes = 3000
	maxListingDepth   = 1000
)

// ExecRequest translates a command for the agent.
func ExecRequest(req apitype.CommandRequest) (*wire.Request, error) {
	call := &wire.Request{Op: wire.OpExec, User: req.User, Exec: &wire.Exec{
		Argv: req.Argv, Shell: req.Shell, Env: req.Env, Cwd: req.Cwd,
		Stdin: []byte(req.Stdin), OpenStdin: req.OpenStdin, Terminal: (*wire.Terminal)(req.Terminal),
		Timeout: time.Duration(req.TimeoutSeconds * float64(time.Second)), Background: req.Background,
	}}
	return call, cmp.Or(checkRange("timeout_seconds", req.TimeoutSeconds, 0, maxTimeout), checkCall(call))
}

// ParseSignal accepts SIGTERM, term or 15.
func ParseSignal(name string) (int, error) {
	if number, err := strconv.Atoi(name); err == nil {
		return number, checkRange("signal", number, 1, 64)
	}
	if number := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(name), "SIG")); number != 0 {
		return int(number), nil
	}
	return 0, invalid("signal is %.40q; it must be a name such as SIGTERM", name)
}

// checkCall is the one check of whatever a dialect sends to an agent.
func checkCall(req *wire.Request) error {
	err := cmp.Or(checkText("user", req.User, maxNameBytes), checkTerminal(req.Terminal))
	switch req.Op {
	case wire.OpExec:
		return cmp.Or(err, checkExec(req.Exec))
	case wire.OpMove:
		return cmp.Or(err, checkPath("path", req.Path), checkPath("to", req.Destination))
	case wire.OpRead, wire.OpWrite, wire.OpStat, wire.OpReadDir, wire.OpMkdir, wire.OpRemove, wire.OpWatch:
		return cmp.Or(
			err,
			checkPairs("metadata", req.Labels, maxFileLabelBytes),
			checkPath("path", req.Path),
			checkRange("depth", req.Depth, 0, maxListingDepth),
		)
	case wire.OpArchive, wire.OpExtract, wire.OpCompare:
		return cmp.Or(err, checkPath("path", req.Path), checkPatterns(req.Exclude))
	case wire.OpTunnel:
		return cmp.Or(err, checkRange("port", req.Port, 1, 65535))
	}
	return err
}

func checkPath(field, path string) error {
	if path == "" {
		return invalid("%s is required", field)
	}
	return checkText(field, path, maxPathBytes)
}

func checkPatterns(patterns []string) error {
	const maxPatterns = 1000
	if len(patterns) > maxPatterns {
		return invalid("exclude takes at most %d patterns", maxPatterns)
	}
	for _, pattern := range patterns {
		if err := checkText("exclude", pattern, maxPathBytes); err != nil {
			return err
		}
	}
	if _, err := archive.Excluding(patterns); err != nil {
		return invalid("exclude: %v", err)
	}
	return nil
}

func checkTerminal(t *wire.Terminal) error {
	if t != nil && (t.Cols == 0 || t.Rows == 0) {
		return invalid("a terminal needs cols and rows of at least 1")
	}
	return nil
}

func checkExec(e *wire.Exec) error {
	if (len(e.Argv) == 0) == (e.Shell == "") {
		return invalid("a command needs exactly one of argv and shell")
	}
	for i, arg := range e.Argv {
		if err := checkText(fmt.Sprintf("argv[%d]", i), arg, maxArgBytes); err != nil {
			return err
		}
	}
	return cmp.Or(
		checkText("shell", e.Shell, maxArgBytes), checkText("cwd", e.Cwd, maxPathBytes),
		checkPairs("env", e.Env, maxEnvBytes), checkTerminal(e.Terminal),
	)
}
