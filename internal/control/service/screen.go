package service

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"image/png"
	"io"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

const (
	// BrowserPort is that of Chromium's debugger, in the templates browser and desktop.
	BrowserPort = 49222
	// screenPort is that of their server.py.
	screenPort            = 49223
	defaultBrowserSeconds = 24 * 3600
	maxPictureBytes       = 32 << 20
)

var debuggerPath = lazyPattern(`^/devtools/browser/[0-9a-f-]{1,64}$`)

type screenCall struct {
	Op      string                 `json:"op"`
	Actions []apitype.ScreenAction `json:"actions,omitempty"`
}

type screenReply struct {
	Path string `json:"path"`
	// Headless is set if the call needs a screen and there is none.
	Headless bool `json:"headless"`
	// Refusal is the caller's fault, and Failure the sandbox's.
	Refusal string `json:"refusal"`
	Failure string `json:"failure"`

	picture []byte
}

func (s *Service) callScreen(ctx context.Context, c Caller, id string, call screenCall) (*screenReply, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, errSlowCall)
	defer cancel()
	tunnel, err := s.Tunnel(ctx, c, id, screenPort)
	if fault.Is(err, apitype.CodePortClosed) {
		return nil, fault.New(apitype.CodeConflict,
			"sandbox %s has no browser or screen; create one from the template browser or desktop", id)
	}
	if err != nil {
		return nil, err
	}
	defer tunnel.Close()
	if err := json.NewEncoder(tunnel).Encode(call); err != nil {
		return nil, err
	}
	answer, err := io.ReadAll(io.LimitReader(tunnel, maxPictureBytes+1))
	if err != nil {
		return nil, err
	}
	line, picture, _ := bytes.Cut(answer, []byte("\n"))
	reply := &screenReply{picture: picture}
	switch {
	case len(answer) > maxPictureBytes || json.Unmarshal(line, reply) != nil:
		return nil, errNoScreenReply
	case reply.Headless:
		return nil, fault.New(apitype.CodeConflict, "sandbox %s has no screen; use the template desktop", id)
	case reply.Refusal != "":
		return nil, invalid("%.500s", reply.Refusal)
	case reply.Failure != "":
		return nil, fault.New(apitype.CodeGuestUnreachable, "the browser or screen failed: %.500s", reply.Failure)
	}
	return reply, nil
}

var errNoScreenReply = fault.New(apitype.CodeGuestUnreachable,
	"the server on port %d gave no reply about a browser or a screen", screenPort)

// BrowserPath returns the path of Chromium's WebSocket, which changes when Chromium is started again.
func (s *Service) BrowserPath(ctx context.Context, c Caller, id string) (string, error) {
	reply, err := s.callScreen(ctx, c, id, screenCall{Op: "browser"})
	if err != nil {
		return "", err
	}
	if !debuggerPath().MatchString(reply.Path) {
		return "", errNoScreenReply
	}
	return reply.Path, nil
}

// OpenBrowser grants the use of a sandbox's Chromium, once that is running.
func (s *Service) OpenBrowser(
	ctx context.Context, c Caller, id string, req apitype.BrowserRequest,
) (*PreviewToken, error) {
	if _, err := s.BrowserPath(ctx, c, id); err != nil {
		return nil, err
	}
	life := valueOr(req.ExpiresSeconds, defaultBrowserSeconds)
	return s.CreatePreview(ctx, c, id, apitype.PreviewRequest{Port: BrowserPort, ExpiresSeconds: &life})
}

// Screenshot returns a PNG.
func (s *Service) Screenshot(ctx context.Context, c Caller, id string) ([]byte, error) {
	reply, err := s.callScreen(ctx, c, id, screenCall{Op: "screenshot"})
	if err != nil {
		return nil, err
	}
	if _, err := png.DecodeConfig(bytes.NewReader(reply.picture)); err != nil {
		return nil, errNoScreenReply
	}
	return reply.picture, nil
}

// UseScreen audits how many actions there were. What is typed may be a password.
func (s *Service) UseScreen(ctx context.Context, c Caller, id string, req apitype.ScreenRequest) error {
	if err := c.Require(Member); err != nil {
		return err
	}
	if err := checkActions(req.Actions); err != nil {
		return err
	}
	row, err := s.sandboxRow(ctx, c, id)
	if err != nil {
		return err
	}
	if _, err := s.callScreen(ctx, c, id, screenCall{Op: "act", Actions: req.Actions}); err != nil {
		return err
	}
	s.record(model.Entry{
		Tenant: row.Tenant, Actor: c.actor(), Action: "screen.use", Target: id, Outcome: outcomeOK,
		Detail: fmt.Sprint("actions: ", len(req.Actions)),
	})
	return nil
}
