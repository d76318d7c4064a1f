package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

const maxVolumes = 10_000

// Volume is a row of volumes.
type Volume struct {
	ID, Tenant, Name string
	Limit            int64
	CreatedAt        time.Time
	// Project, if set, is the Compose project that it ends with.
	Project string
	Owner   string
}

const volumeColumns = `id, tenant, name, stored_bytes, created_at, project, owner`

// AddVolume refuses a name that is taken, unless by a volume with this id.
func (s *Store) AddVolume(ctx context.Context, who model.Actor, v Volume) error {
	entry := model.Entry{Actor: who, Tenant: v.Tenant, Action: "volume.create", Target: v.Name}
	return s.changeCatalog(ctx, entry, func(tx querier) error {
		if err := requireTenant(ctx, tx, v.Tenant); err != nil {
			return err
		}
		err := requireRow(ctx, tx, fault.New(apitype.CodeLimitExceeded, "a tenant may have %d volumes", maxVolumes),
			`SELECT FROM volumes WHERE tenant = @tenant HAVING count(*) < @most`,
			args{"tenant": v.Tenant, "most": maxVolumes})
		if err != nil {
			return err
		}
		err = exec(ctx, tx, `
			INSERT INTO volumes (id, tenant, name, stored_bytes, project, owner)
			VALUES (@id, @tenant, @name, @bytes, @project, @owner) ON CONFLICT DO NOTHING`,
			args{
				"id": v.ID, "tenant": v.Tenant, "name": v.Name, "bytes": v.Limit, "project": v.Project,
				"owner": v.Owner,
			})
		if err != nil {
			return err
		}
		err = requireRow(ctx, tx, fault.New(apitype.CodeExists, "there is already a volume %q", v.Name),
			`SELECT FROM volumes WHERE id = @id AND released_at IS NULL`, args{"id": v.ID})
		if err != nil {
			return err
		}
		return requireStorage(ctx, tx, v.Tenant)
	})
}

// Volumes lists a tenant's own, or the one with that name or id.
func (s *Store) Volumes(ctx context.Context, tenant, ref string) ([]Volume, error) {
	return query(ctx, s.db, pgx.RowToStructByPos[Volume], `
		SELECT `+volumeColumns+` FROM volumes
		WHERE tenant = @tenant AND released_at IS NULL AND @ref IN ('', name, id)
		ORDER BY id = @ref DESC, name`, args{"tenant": tenant, "ref": ref})
}

// Volume finds a volume of any tenant, or returns nil.
func (s *Store) Volume(ctx context.Context, id string) (*Volume, error) {
	return first(ctx, s.db, pgx.RowToStructByPos[Volume],
		`SELECT `+volumeColumns+` FROM volumes WHERE id = @id AND released_at IS NULL`, args{"id": id})
}

// DeleteVolume refuses while a sandbox has the volume, even a suspended one.
func (s *Store) DeleteVolume(ctx context.Context, who model.Actor, v *Volume) error {
	entry := model.Entry{Actor: who, Tenant: v.Tenant, Action: "volume.delete", Target: v.Name}
	return s.changeCatalog(ctx, entry, func(tx querier) error {
		users, err := column[string](ctx, tx, `
			SELECT id FROM sandboxes WHERE deleted_at IS NULL AND state <> 'lost'
				AND options->'volumes' @> jsonb_build_array(jsonb_build_object('id', @id::text))
			LIMIT 1`, args{"id": v.ID})
		if err != nil {
			return err
		}
		if len(users) > 0 {
			return fault.New(apitype.CodeConflict, "the volume %q is mounted in sandbox %s", v.Name, users[0])
		}
		return exec(ctx, tx, `UPDATE volumes SET released_at = now() WHERE id = @id`, args{"id": v.ID})
	})
}

// DeletedVolumes lists up to a hundred volumes that have been deleted and may still have files in the host's folder.
func (s *Store) DeletedVolumes(ctx context.Context, host string) ([]string, error) {
	return column[string](ctx, s.db, `
		SELECT id FROM volumes WHERE released_at IS NOT NULL
			AND (coalesce(folder, '') = '' OR folder IN (SELECT unnest(volume_folders) FROM hosts WHERE id = @host))
		LIMIT 100`, args{"host": host})
}

// ForgetVolume drops the row of a deleted volume, once its files are gone.
func (s *Store) ForgetVolume(ctx context.Context, id string) error {
	return exec(ctx, s.db, `DELETE FROM volumes WHERE id = @id AND released_at IS NOT NULL`, args{"id": id})
}

// VolumeHeldSince returns a time before which no sandbox or snapshot that still exists opened the volume's files.
// Open files pass from sandbox to snapshot to sandbox, so while a snapshot has the volume there is no such bound.
func (s *Store) VolumeHeldSince(ctx context.Context, id string) (time.Time, error) {
	times, err := column[time.Time](ctx, s.db, `
		WITH mount AS (SELECT jsonb_build_array(jsonb_build_object('id', @id::text)) AS wanted),
		users AS (
			SELECT created_at, build FROM sandboxes, mount
			WHERE deleted_at IS NULL AND state <> 'lost' AND options->'volumes' @> wanted)
		SELECT least(now(), (SELECT min(created_at) FROM users), (
			SELECT 'epoch'::timestamptz FROM builds, mount
			WHERE setup->'volumes' @> wanted
				AND (kind <> 'suspend' AND released_at IS NULL OR id IN (SELECT build FROM users))
			LIMIT 1))`, args{"id": id})
	if err != nil {
		return time.Time{}, err
	}
	return times[0], nil
}
