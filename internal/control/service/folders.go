package service

import (
	"cmp"
	"context"
	"encoding/base64"
	"io"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// maxChangesPerPage is also the default, because each page costs a walk.
const maxChangesPerPage = 10_000

// Folder names one in a sandbox, less what the patterns in Exclude match.
type Folder struct {
	Sandbox, Path, User string
	Exclude             []string
	// Since, if set, is a snapshot. Only what has changed since then counts.
	Since string
}

func (s *Service) folderRequest(ctx context.Context, c Caller, f Folder, op wire.Op) (*wire.Request, error) {
	req := &wire.Request{Op: op, Path: f.Path, User: f.User, Exclude: f.Exclude}
	if err := cmp.Or(c.Require(Member), checkCall(req)); err != nil || f.Since == "" {
		return req, err
	}
	row, err := s.sandboxRow(ctx, c, f.Sandbox)
	if err != nil {
		return nil, err
	}
	snapshot, err := s.snapshotRow(ctx, c, f.Since)
	if err != nil {
		return nil, err
	}
	if snapshot.Sandbox != row.ID && snapshot.ID != row.StartPoint {
		return nil, invalid("%q is not a snapshot of this sandbox, nor the one that it was created from", f.Since)
	}
	req.Since = snapshot.ID
	return req, nil
}

// WriteArchive adds a tar's files to a folder.
func (s *Service) WriteArchive(ctx context.Context, c Caller, f Folder, tar io.Reader) error {
	req, err := s.folderRequest(ctx, c, f, wire.OpExtract)
	if err != nil {
		return err
	}
	call, err := s.Open(ctx, c, f.Sandbox, req)
	if fault.Is(err, apitype.CodeAgentTooOld) {
		return oldAgent{s, ctx, c, f}.extract(tar)
	}
	if err != nil {
		return err
	}
	return call.Upload(tar, nil)
}

// ReadArchive streams a folder, or one file, as a tar.
func (s *Service) ReadArchive(ctx context.Context, c Caller, f Folder) (io.ReadCloser, error) {
	req, err := s.folderRequest(ctx, c, f, wire.OpArchive)
	if err != nil {
		return nil, err
	}
	call, err := s.Begin(ctx, c, f.Sandbox, req, nil)
	if fault.Is(err, apitype.CodeAgentTooOld) && f.Since == "" {
		return oldAgent{s, ctx, c, f}.archive()
	}
	if err != nil {
		return nil, err
	}
	return call.Data(), nil
}

// FileChanges lists a page of what has changed in a folder.
func (s *Service) FileChanges(ctx context.Context, c Caller, f Folder, page Page) (*apitype.FileChangeList, error) {
	req, err := s.folderRequest(ctx, c, f, wire.OpCompare)
	if err != nil {
		return nil, err
	}
	if f.Since == "" {
		return nil, invalid("since is required; it names a snapshot")
	}
	req.Limit = cmp.Or(page.Limit, maxChangesPerPage)
	if err := checkRange("limit", req.Limit, 1, maxChangesPerPage); err != nil {
		return nil, err
	}
	req.Cursor, err = base64.RawURLEncoding.DecodeString(page.Cursor)
	if err != nil {
		return nil, invalid("cursor %.100q did not come from this listing", page.Cursor)
	}
	var found wire.Differences
	if err := s.Do(ctx, c, f.Sandbox, req, &found); err != nil {
		return nil, err
	}
	return &apitype.FileChangeList{
		Changes: convert(found.Changes, func(d *wire.Difference) apitype.FileChange { return apitype.FileChange(*d) }),
		Next:    base64.RawURLEncoding.EncodeToString(found.Next),
	}, nil
}
