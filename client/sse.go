package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/hearth-sandbox/hearth/apitype"
)

const maxEventBytes = 8 << 20

// events reads Server-Sent Events as Hearth writes them, with one data line each, and apitype.BinaryEvents.
type events struct {
	body io.ReadCloser
	r    *bufio.Reader
	// raw is reused for the data of binary events.
	raw []byte
}

type event struct {
	id, name string
	data     []byte
	// binary marks data that is not JSON, and is valid only until the next event.
	binary bool
}

func (c *Client) subscribe(ctx context.Context, r request, lastID string) (*events, error) {
	r.headers = map[string]string{"Accept": apitype.BinaryEvents + ", text/event-stream", "Last-Event-ID": lastID}
	body, err := c.stream(ctx, r)
	if err != nil {
		return nil, err
	}
	return newEvents(body), nil
}

func newEvents(body io.ReadCloser) *events { return &events{body: body, r: bufio.NewReader(body)} }

// next returns the next whole event.
// An error event comes back as an *Error, and the stream's end as io.ErrUnexpectedEOF.
func (s *events) next() (event, error) {
	e, err := s.read()
	if err == io.EOF {
		return e, io.ErrUnexpectedEOF
	}
	if err != nil || e.name != "error" {
		return e, err
	}
	failure := new(Error)
	if err := json.Unmarshal(e.data, failure); err != nil {
		return e, err
	}
	return e, failure
}

func (s *events) read() (e event, _ error) {
	var length string
	for {
		line, err := s.readLine()
		if err != nil {
			return e, err
		}
		field, value, _ := bytes.Cut(line, []byte(": "))
		switch {
		case len(line) == 0 && length != "":
			e.binary = true
			e.data, err = s.readRaw(length)
			return e, err
		case len(line) == 0 && e.data != nil:
			return e, nil
		case string(field) == "id":
			e.id = string(value)
		case string(field) == "event":
			e.name = string(value)
		case string(field) == "data":
			e.data = value
		case string(field) == "length":
			length = string(value)
		}
	}
}

func (s *events) readLine() (line []byte, _ error) {
	for len(line) <= maxEventBytes {
		part, goesOn, err := s.r.ReadLine()
		line = append(line, part...)
		if !goesOn {
			return line, err
		}
	}
	return nil, bufio.ErrTooLong
}

func (s *events) readRaw(length string) ([]byte, error) {
	size, err := strconv.Atoi(length)
	if err != nil || size < 0 || size > maxEventBytes {
		return nil, fmt.Errorf("the server sent an event of %.40q bytes", length)
	}
	s.raw = slices.Grow(s.raw[:0], size)[:size]
	_, err = io.ReadFull(s.r, s.raw)
	return s.raw, err
}

// finish reads past the last event, which frees the connection for another call.
func (s *events) finish() { _, _ = io.CopyN(io.Discard, s.body, 4096) }
