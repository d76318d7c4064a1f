package client

import (
	"context"
	"io"
	"maps"
	"net/url"
	"time"
)

// FileRef names a file in a sandbox. User owns what is created, and relative paths start at their home.
type FileRef struct{ Sandbox, Path, User string }

func (f FileRef) request(method string, route ...string) request {
	return request{
		method: method,
		path:   path(append([]string{"sandboxes", f.Sandbox, "files"}, route...)...),
		query:  params("path", f.Path, "user", f.User),
	}
}

func with(r request, more url.Values) request {
	maps.Copy(r.query, more)
	return r
}

// WriteFile replaces a file once all of content has arrived, and creates its parents. mode is octal, or empty.
func (c *Client) WriteFile(ctx context.Context, f FileRef, content io.Reader, mode string) (*File, error) {
	return c.WriteFileWith(ctx, f, content, WriteOptions{Mode: mode})
}

// WriteOptions are a file's attributes. Those that are zero are left to the sandbox.
type WriteOptions struct {
	// Mode is octal.
	Mode       string
	ModifiedAt time.Time
}

// WriteFileWith is WriteFile with more attributes.
func (c *Client) WriteFileWith(ctx context.Context, f FileRef, content io.Reader, o WriteOptions) (*File, error) {
	r := with(f.request("PUT"), params("mode", o.Mode))
	if !o.ModifiedAt.IsZero() {
		r.query.Set("modified_at", o.ModifiedAt.UTC().Format(time.RFC3339Nano))
	}
	r.body = content
	return call[File](ctx, c, r)
}

// ReadFile streams a file. A transfer that is cut short ends with an error, never with io.EOF.
func (c *Client) ReadFile(ctx context.Context, f FileRef) (io.ReadCloser, error) {
	return c.stream(ctx, f.request("GET"))
}

func (c *Client) stream(ctx context.Context, r request) (io.ReadCloser, error) {
	rp, err := c.open(ctx, r)
	if err != nil {
		return nil, err
	}
	return rp, nil
}

// Stat describes a file without following a symbolic link.
func (c *Client) Stat(ctx context.Context, f FileRef) (*File, error) {
	return call[File](ctx, c, f.request("GET", "stat"))
}

// ReadDir lists a directory to that depth; zero means one level.
func (c *Client) ReadDir(ctx context.Context, f FileRef, depth int) (*FileList, error) {
	return call[FileList](ctx, c, with(f.request("GET", "list"), params("depth", number(depth))))
}

// Mkdir creates a directory and its parents.
func (c *Client) Mkdir(ctx context.Context, f FileRef) (*File, error) {
	return call[File](ctx, c, f.request("POST", "mkdir"))
}

// Move renames a file or a directory.
func (c *Client) Move(ctx context.Context, f FileRef, to string) (*File, error) {
	return call[File](ctx, c, with(f.request("POST", "move"), params("to", to)))
}

// Remove deletes a file or a tree. One that is missing is no error.
func (c *Client) Remove(ctx context.Context, f FileRef) error {
	return c.send(ctx, f.request("DELETE"))
}
