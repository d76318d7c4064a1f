package store

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// SnapshotFilter selects those in a subtree.
type SnapshotFilter struct {
	Tenant string
	apitype.SnapshotFilter
}

const (
	liveSnapshot     = `kind = 'snapshot' AND released_at IS NULL`
	matchingSnapshot = `within(tenant, @scope) AND @owner IN ('', owner) AND @sandbox IN ('', sandbox)
		AND metadata @> coalesce(@metadata::jsonb, '{}') AND coalesce(expires_at > now(), true)
		AND (@name IN ('', id) OR EXISTS (
			SELECT FROM tags t WHERE t.build = b.id AND @name IN (t.name, split_part(t.name, ':', 1))))`
)

func (f SnapshotFilter) args() args {
	return args{"scope": f.Tenant, "owner": f.Owner, "sandbox": f.Sandbox, "name": f.Name, "metadata": f.Metadata}
}

// Snapshots lists a page, newest first, with the names that they have now.
func (s *Store) Snapshots(ctx context.Context, f SnapshotFilter, before int64, limit int) ([]model.StartPoint, error) {
	const presentNames = "ARRAY(SELECT name FROM tags WHERE build = b.id ORDER BY 1)"
	columns := strings.Replace(startPointColumns, "b.names", presentNames, 1)
	a := f.args()
	a["before"] = cmp.Or(before, math.MaxInt64)
	a["limit"] = limit
	return query(ctx, s.db, scanStartPoint, `
		SELECT `+columns+` FROM builds b WHERE `+liveSnapshot+` AND seq < @before AND `+matchingSnapshot+`
		ORDER BY seq DESC LIMIT @limit`, a)
}

// SnapshotUpdate replaces the metadata if it is set, and the expiry if SetsExpiry is.
type SnapshotUpdate struct {
	Metadata   map[string]string
	SetsExpiry bool
	ExpiresAt  *time.Time
}

// UpdateSnapshot holds a new expiry to the tenant's retention.
func (s *Store) UpdateSnapshot(ctx context.Context, who model.Actor, b *model.StartPoint, u SnapshotUpdate) error {
	entry := model.Entry{Actor: who, Tenant: b.Tenant, Action: "snapshot.update", Target: b.ID}
	return s.changeCatalog(ctx, entry, func(tx querier) error {
		return exec(ctx, tx, `
			UPDATE builds SET metadata = coalesce(@metadata, metadata),
				expires_at = CASE WHEN @sets_expiry THEN `+snapshotExpiry+` ELSE expires_at END
			WHERE id = @id AND `+liveSnapshot,
			args{
				"id": b.ID, "tenant": b.Tenant, "metadata": u.Metadata,
				"sets_expiry": u.SetsExpiry, "expires_at": u.ExpiresAt,
			})
	})
}

// DeleteSnapshot removes a snapshot and its names. Sandboxes that were made from it are not touched.
func (s *Store) DeleteSnapshot(ctx context.Context, who model.Actor, b *model.StartPoint) error {
	_, err := s.deleteSnapshots(ctx, who, "snapshot.delete", `id = @id`, args{"id": b.ID})
	return err
}

// DeleteSnapshots is DeleteSnapshot for all that match, and returns how many. It leaves those that are taken meanwhile.
func (s *Store) DeleteSnapshots(ctx context.Context, who model.Actor, f SnapshotFilter) (int, error) {
	return s.deleteSnapshots(ctx, who, "snapshot.delete", matchingSnapshot, f.args())
}

// snapshotsAtOnce is how many deletions share a transaction, through which creates wait for the lock.
const snapshotsAtOnce = 16

// deleteSnapshots goes from the oldest, so that each shared page's charge passes on only once.
func (s *Store) deleteSnapshots(ctx context.Context, who model.Actor, action, where string, a args) (int, error) {
	where = liveSnapshot + ` AND ` + where
	ids, err := column[string](ctx, s.db, `SELECT id FROM builds b WHERE `+where+` ORDER BY seq`, a)
	if err != nil {
		return 0, err
	}
	deleted := 0
	for some := range slices.Chunk(ids, snapshotsAtOnce) {
		a := maps.Clone(a)
		maps.Copy(a, args{"ids": some, "who": who, "action": action})
		var gone []string
		err := s.transact(ctx, func(tx querier) (err error) {
			gone, err = column[string](ctx, tx, `
				WITH gone AS (
					UPDATE builds b SET released_at = now() WHERE id = ANY (@ids) AND `+where+`
					RETURNING id, log_action(@who, tenant, @action, id, 'ok', ''), `+catalogChanged+`)
				SELECT id FROM gone`, a)
			if err != nil {
				return err
			}
			_, err = removeTags(ctx, tx, `build = ANY (@ids)`, args{"ids": gone})
			return err
		})
		if err != nil {
			return deleted, err
		}
		deleted += len(gone)
	}
	return deleted, nil
}
