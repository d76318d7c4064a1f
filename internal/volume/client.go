package volume

import (
	"cmp"
	"io"
	"path"
	"syscall"
	"unicode/utf8"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/failpoint"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// Client builds whole-file operations from requests, for the API.
type Client func(Request) (Reply, error)

// Attributes are for a new file or folder. Those that are nil get defaults.
type Attributes struct {
	UID  *uint32 `json:"uid,omitempty"`
	GID  *uint32 `json:"gid,omitempty"`
	Mode *uint32 `json:"mode,omitempty"`
}

// Do makes one request, and turns its failure into an error for a caller.
func (c Client) Do(req Request) (Reply, error) {
	if !utf8.ValidString(req.Path) {
		return Reply{}, fault.New(apitype.CodeInvalid, "path is not valid UTF-8")
	}
	reply, err := c(req)
	if err != nil || reply.Errno == 0 {
		return reply, err
	}
	return reply, failure(req.Path, reply.Errno)
}

func failure(name string, errno syscall.Errno) error {
	return fault.New(cmp.Or(errnoCodes[errno], apitype.CodeInvalid), "%.300s: %v", name, errno)
}

var errnoCodes = map[syscall.Errno]string{
	syscall.ENOENT: apitype.CodeFileNotFound,
	syscall.EEXIST: apitype.CodeExists,
	syscall.ENOSPC: apitype.CodeDiskFull,
}

// Stat describes a file. Its Name is its whole path.
func (c Client) Stat(name string) (Entry, error) {
	reply, err := c.Do(Request{Op: Stat, Path: name})
	reply.Entry.Name = path.Clean("/" + name)
	return reply.Entry, err
}

func (a Attributes) request(op Op, name string, defaultMode uint32) Request {
	owner := new(uint32(defaultOwner))
	return Request{
		Op: op, Path: name, UID: cmp.Or(a.UID, owner), GID: cmp.Or(a.GID, owner), Mode: cmp.Or(a.Mode, &defaultMode),
	}
}

// Mkdir makes a folder, and if asked its parents.
func (c Client) Mkdir(name string, a Attributes, parents bool) error {
	req := a.request(Mkdir, path.Clean("/"+name), 0o755)
	req.Parents = parents
	_, err := c.Do(req)
	return err
}

// writeThrough writes content to a partial file, and then gives that its name.
func (c Client) writeThrough(partial, name string, a Attributes, content io.Reader) (Entry, error) {
	old, err := c.Stat(name)
	if err == nil && old.IsDir() {
		return Entry{}, fault.New(apitype.CodeInvalid, "%.300s is a directory", old.Name)
	}
	if err == nil && old.Target == "" {
		a = Attributes{cmp.Or(a.UID, &old.UID), cmp.Or(a.GID, &old.GID), cmp.Or(a.Mode, &old.Mode)}
	}
	if err != nil && !fault.Is(err, apitype.CodeFileNotFound) {
		return Entry{}, err
	}
	err = c.Mkdir(path.Dir(old.Name), Attributes{UID: a.UID, GID: a.GID}, true)
	if err != nil && !fault.Is(err, apitype.CodeExists) {
		return Entry{}, err
	}
	if err := c.writeAndRename(partial, old.Name, a, content); err != nil {
		_, _ = c.Do(Request{Op: Remove, Path: partial})
		if fault.Is(err, apitype.CodeDiskFull) {
			err = fault.New(apitype.CodeDiskFull, "the volume has no room for %.300s", name)
		}
		return Entry{}, err
	}
	return c.Stat(name)
}

func (c Client) writeAndRename(partial, name string, a Attributes, content io.Reader) error {
	if _, err := c.Do(a.request(Create, partial, 0o644)); err != nil {
		return err
	}
	if err := c.writeAll(partial, content); err != nil {
		return err
	}
	for _, req := range []Request{
		{Op: Sync, Path: partial},
		{Op: Rename, Path: partial, To: name},
		{Op: Sync, Path: path.Dir(name)},
	} {
		if _, err := c.Do(req); err != nil {
			return err
		}
	}
	return nil
}

func (c Client) writeAll(name string, content io.Reader) error {
	buf := make([]byte, MaxData)
	for offset := int64(0); ; offset += MaxData {
		n, readErr := readFull(content, buf)
		if readErr != nil && readErr != io.EOF {
			return readErr
		}
		if _, err := c.Do(Request{Op: Write, Path: name, Offset: offset, Data: buf[:n]}); err != nil {
			return err
		}
		failpoint.Reach(failpoint.InVolumeUpload)
		if readErr == io.EOF {
			return nil
		}
	}
}

// readFull differs from io.ReadFull in passing r's own error on, so that a cut body cannot look like a short one.
func readFull(r io.Reader, buf []byte) (n int, err error) {
	for err == nil && n < len(buf) {
		var read int
		read, err = r.Read(buf[n:])
		n += read
	}
	return n, err
}

// Open fails at once for a file that cannot be read.
func (c Client) Open(name string) (io.ReadCloser, error) {
	r := &fileReader{client: c, name: name}
	return io.NopCloser(r), r.next()
}

type fileReader struct {
	client Client
	name   string
	offset int64
	rest   []byte
	ended  bool
}

func (r *fileReader) next() error {
	reply, err := r.client.Do(Request{Op: Read, Path: r.name, Offset: r.offset, Size: new(int64(MaxData))})
	r.rest = reply.Data
	r.offset += int64(len(reply.Data))
	r.ended = err == nil && len(reply.Data) < MaxData
	return err
}

// WriteTo writes each reply as it is.
func (r *fileReader) WriteTo(w io.Writer) (written int64, _ error) {
	for {
		n, err := w.Write(r.rest)
		written += int64(n)
		if err != nil || r.ended {
			return written, err
		}
		if err := r.next(); err != nil {
			return written, err
		}
	}
}

func (r *fileReader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 {
		if r.ended {
			return 0, io.EOF
		}
		if err := r.next(); err != nil {
			return 0, err
		}
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
