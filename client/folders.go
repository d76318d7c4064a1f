package client

import (
	"context"
	"io"
)

// FolderOptions narrow a folder down.
type FolderOptions struct {
	// Exclude has patterns of what to leave out, such as "node_modules", "*.pyc" and "/build".
	Exclude []string
	// Since, if set, is a snapshot. Only what has changed since then is read.
	Since string
}

func (o FolderOptions) request(method string, f FileRef, route string) request {
	r := with(f.request(method, route), params("since", o.Since))
	r.query["exclude"] = o.Exclude
	return r
}

// WriteArchive adds a tar's files to a folder, which it creates with its parents.
func (c *Client) WriteArchive(ctx context.Context, f FileRef, tar io.Reader, o FolderOptions) error {
	r := o.request("PUT", f, "archive")
	r.body = tar
	return c.send(ctx, r)
}

// ReadArchive streams a folder as a tar. The sandbox writes that tar, so its names and links cannot be trusted.
func (c *Client) ReadArchive(ctx context.Context, f FileRef, o FolderOptions) (io.ReadCloser, error) {
	return c.stream(ctx, o.request("GET", f, "archive"))
}

// FileChanges lists all that has changed in a folder since the snapshot o.Since.
func (c *Client) FileChanges(ctx context.Context, f FileRef, o FolderOptions) ([]FileChange, error) {
	all := []FileChange{}
	for cursor := ""; ; {
		page, err := call[FileChangeList](ctx, c, with(o.request("GET", f, "changes"), params("cursor", cursor)))
		if err != nil {
			return nil, err
		}
		all = append(all, page.Changes...)
		cursor = page.Next
		if cursor == "" {
			return all, nil
		}
	}
}
