package rest

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/hearth-sandbox/hearth/internal/control/httpio"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
)

// ping is a comment. It keeps the connection alive, and writing it shows whether the client is still there.
const ping = ": ping\n\n"

const textEvents = "text/event-stream"

func accepts(r *request, mediaType string) bool {
	return strings.Contains(r.Header("Accept"), mediaType)
}

func writeEvent(w io.Writer, id, name string, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	if id != "" {
		id = "id: " + id + "\n"
	}
	_, err = fmt.Fprintf(w, "%sevent: %s\ndata: %s\n\n", id, name, data)
	return err
}

// streamEvents replies with a stream, which ends with an error event if write fails. done always runs.
func streamEvents(r *request, write func(io.Writer) error, done func()) {
	streamAs(textEvents, r, write, done)
}

func streamAs(mediaType string, r *request, write func(io.Writer) error, done func()) {
	httpio.Stream(r.HTTP, mediaType, func(w io.Writer) error {
		err := write(w)
		if err == nil {
			return nil
		}
		if _, err := io.WriteString(w, ping); err != nil {
			return err // the client has gone, which was the failure
		}
		return writeEvent(w, "", "error", r.Public(err))
	}, done)
}

// pinger pings at once, which sends the reply's header, and then at intervals.
type pinger struct{ due time.Time }

func (p *pinger) pingIfDue(w io.Writer) error {
	if time.Now().Before(p.due) {
		return nil
	}
	p.due = time.Now().Add(wire.PingInterval)
	_, err := io.WriteString(w, ping)
	return err
}
