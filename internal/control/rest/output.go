package rest

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/httpio"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
	"github.com/hearth-sandbox/hearth/internal/lib/runes"
)

// maxCaptured bounds each output stream in a JSON reply.
const maxCaptured = 1 << 20

const onDisconnect = "X-Hearth-On-Disconnect"

var errHungUp = invalid("the client closed its connection")

// jsonFiller costs an error its status, so it waits for most of the minute after which many proxies give up.
var jsonFiller = httpio.Filler{ContentType: "application/json", Text: " ", After: 50 * time.Second}

// collectOutput waits for a command's end, for a reply in JSON.
func (d dialect) collectOutput(r *request, id string, req *wire.Request) (*apitype.CommandResult, error) {
	ctx, cancel := context.WithCancel(r.Ctx)
	defer cancel()
	command, err := d.service.Stream(ctx, r.Caller, id, req)
	if err != nil {
		return nil, err
	}
	defer command.Close()
	// This reply is the first to name the command, so its client cannot kill it in any other way.
	kills := r.Header(onDisconnect) == "kill"
	if kills {
		stop := httpio.Watch(r.HTTP, cancel)
		defer stop()
	}
	stopFilling := httpio.KeepAlive(r.HTTP, jsonFiller)
	defer stopFilling()
	var stdout, stderr capture
	exit, err := command.Follow(func(f wire.Frame) error {
		switch f.Kind {
		case wire.KindStdout:
			stdout.add(f)
		case wire.KindStderr:
			stderr.add(f)
		case wire.KindPing:
			if wire.Hungup(r.HTTP.Conn()) {
				return errHungUp
			}
		}
		return nil
	})
	if err != nil && kills && wire.Hungup(r.HTTP.Conn()) {
		kill := &wire.Request{Op: wire.OpSignal, Command: command.Started.ID, Signal: int(syscall.SIGKILL)}
		return nil, cmp.Or(d.service.Do(r.Ctx, r.Caller, id, kill, nil), errHungUp)
	}
	if err != nil {
		return nil, err
	}
	result := &apitype.CommandResult{
		ID: command.Started.ID, PID: command.Started.PID, Exit: viewExit(exit),
		Truncated: stdout.truncated || stderr.truncated,
	}
	result.Stdout, result.StdoutBase64 = stdout.text()
	result.Stderr, result.StderrBase64 = stderr.text()
	return result, nil
}

type capture struct {
	data      []byte
	truncated bool
}

func (c *capture) add(f wire.Frame) {
	_, data := f.Output()
	if room := maxCaptured - len(c.data); len(data) > room {
		data = data[:room]
		c.truncated = true
	}
	c.data = append(c.data, data...)
}

// text returns the output as a string, and also exactly if a string would lose something.
func (c *capture) text() (string, []byte) {
	kept := c.data
	if c.truncated {
		kept = runes.TrimEnd(kept)
	}
	if utf8.Valid(kept) {
		return string(kept), nil
	}
	return string(c.data), c.data
}

// streamOutput makes the reply a command's events. They begin with created, if it is set.
func (d dialect) streamOutput(r *request, id string, req *wire.Request, created *apitype.Sandbox) error {
	command, err := d.service.Stream(r.Ctx, r.Caller, id, req)
	if err != nil {
		return err
	}
	mediaType, encode := textEvents, appendTextOutput
	if accepts(r, apitype.BinaryEvents) {
		mediaType, encode = apitype.BinaryEvents, appendBinaryOutput
	}
	write := func(w io.Writer) error {
		gathered := bulk.NewWriter(w)
		err := writeCommandEvents(gathered, command, created, encode)
		return cmp.Or(gathered.Flush(), err)
	}
	streamAs(mediaType, r, write, command.Close)
	return nil
}

// outputEncoder appends the end of an event of output.
type outputEncoder func(buf, data []byte) []byte

func appendTextOutput(buf, data []byte) []byte {
	buf = append(buf, `data: {"data":"`...)
	buf = base64.StdEncoding.AppendEncode(buf, data)
	return append(buf, "\"}\n\n"...)
}

func appendBinaryOutput(buf, data []byte) []byte {
	buf = fmt.Appendf(buf, "length: %d\n\n", len(data))
	return append(buf, data...)
}

func writeCommandEvents(w io.Writer, command *service.Stream, created *apitype.Sandbox, encode outputEncoder) error {
	if created != nil {
		if err := writeEvent(w, "", "sandbox", created); err != nil {
			return err
		}
	}
	if err := writeEvent(w, "", "start", viewCommand(command.Started)); err != nil {
		return err
	}
	var buf []byte
	exit, err := command.Follow(func(f wire.Frame) error {
		buf = appendFrame(buf[:0], f, encode)
		_, err := w.Write(buf)
		return err
	})
	if err != nil {
		return err
	}
	return writeEvent(w, "", "exit", viewExit(exit))
}

// appendFrame writes output as an event, and any other frame as a ping.
func appendFrame(buf []byte, f wire.Frame, encode outputEncoder) []byte {
	var name string
	switch f.Kind {
	case wire.KindStdout:
		name = "stdout"
	case wire.KindStderr:
		name = "stderr"
	default:
		return append(buf, ping...)
	}
	seq, data := f.Output()
	return encode(fmt.Appendf(buf, "id: %d\nevent: %s\n", seq, name), data)
}
