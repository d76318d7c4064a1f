package service

import (
	"context"
	"fmt"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

const historyCursor = "%x.%x.%x"

// History returns a page of what a sandbox has done. The sandbox may have ended.
func (s *Service) History(ctx context.Context, c Caller, id string, page Page) (*apitype.History, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	limit, err := page.size()
	if err != nil {
		return nil, err
	}
	position, err := parseHistoryCursor(page.Cursor)
	if err != nil {
		return nil, err
	}
	row, err := s.pastSandboxRow(ctx, c, id)
	if err != nil {
		return nil, err
	}
	if host, err := s.hostByID(ctx, row.Host); err == nil {
		_ = host.FlushHistory(ctx, hostrpc.Ref{ID: id}) // otherwise the last moment is missing
	}
	rows, err := s.store.History(ctx, id, position, limit+1)
	if err != nil {
		return nil, err
	}
	history := &apitype.History{Entries: []apitype.HistoryEntry{}}
	for _, row := range interleave(rows, limit) {
		advance(&position, row)
		row.Time = row.Time.UTC()
		if c.Role < Member && row.Kind == apitype.HistoryCommand {
			row.Command = ""
			row.Detail = ""
		}
		history.Entries = append(history.Entries, row.HistoryEntry)
	}
	history.Tail = formatHistoryCursor(position)
	if len(rows) > limit {
		history.Next = history.Tail
	}
	return history, nil
}

// pastSandboxRow finds a deleted sandbox too, unless it was an earlier tenant's that had the same path.
func (s *Service) pastSandboxRow(ctx context.Context, c Caller, id string) (*model.Sandbox, error) {
	row, err := s.sandboxRowInAnyState(ctx, c, id)
	if err != nil {
		return nil, err
	}
	since, err := s.visibleSince(ctx, c, c.Tenant, time.Time{})
	if err != nil {
		return nil, err
	}
	if row.CreatedAt.Before(since) {
		return nil, store.NoSandbox(id)
	}
	return row, nil
}

// interleave merges the kinds by time. Each keeps its own order, so that a cursor skips nothing.
func interleave(rows []store.HistoryRow, limit int) (merged []store.HistoryRow) {
	byKind := map[string][]store.HistoryRow{}
	for _, row := range rows {
		byKind[row.Kind] = append(byKind[row.Kind], row)
	}
	for range min(limit, len(rows)) {
		var earliest *store.HistoryRow
		for _, kind := range []string{apitype.HistoryLifecycle, apitype.HistoryEgress, apitype.HistoryCommand} {
			if left := byKind[kind]; len(left) > 0 && (earliest == nil || left[0].Time.Before(earliest.Time)) {
				earliest = &left[0]
			}
		}
		merged = append(merged, *earliest)
		byKind[earliest.Kind] = byKind[earliest.Kind][1:]
	}
	return merged
}

func advance(position *store.HistoryPosition, row store.HistoryRow) {
	switch row.Kind {
	case apitype.HistoryLifecycle:
		position.Lifecycle = row.Seq
	case apitype.HistoryCommand:
		position.Command = row.Seq
	case apitype.HistoryEgress:
		position.Egress = row.Seq
	}
}

func formatHistoryCursor(p store.HistoryPosition) string {
	return fmt.Sprintf(historyCursor, p.Lifecycle, p.Command, p.Egress)
}

func parseHistoryCursor(cursor string) (p store.HistoryPosition, _ error) {
	if cursor == "" {
		return p, nil
	}
	_, _ = fmt.Sscanf(cursor, historyCursor, &p.Lifecycle, &p.Command, &p.Egress)
	if formatHistoryCursor(p) != cursor {
		return p, invalid("cursor %.100q did not come from this listing", cursor)
	}
	return p, nil
}
