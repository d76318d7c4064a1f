package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

const (
	isImageTag = `starts_with(name, '` + model.ImagePrefix + `')`
	hasNoPool  = `NOT EXISTS (SELECT FROM pools p WHERE (p.tenant, p.template) = (tags.tenant, tags.name))`
	// isIdleImage holds for a build b that a pull has made, if only its own tag needs it.
	isIdleImage = `starts_with(b.names[1], '` + model.ImagePrefix + `') AND b.status = 'ready'
		AND NOT EXISTS (SELECT FROM tags WHERE build = b.id AND NOT (` + isImageTag + ` AND ` + hasNoPool + `))
		AND NOT EXISTS (SELECT FROM sandboxes s WHERE s.build = b.id AND s.deleted_at IS NULL)`
	// ownedOrCommon holds for a build b that a scope with that @owner may see.
	ownedOrCommon = `(@owner = '' OR b.owner IN ('', @owner))`

	// imageIdle is how long an image with no pool is kept after the last create from it.
	imageIdle = 7 * 24 * time.Hour
)

// Image is a pulled image's tag. Its UpdatedAt is when a lookup was last begun, whatever came of it.
type Image struct {
	Tag
	Lookup
}

const selectImages = `
	SELECT t.tenant, t.name, t.updated_at, ` + startPointColumns + `,
		coalesce(l.confirmed_at, b.created_at), l.failing_since, coalesce(l.error, '')
	FROM tags t JOIN builds b ON b.id = t.build LEFT JOIN image_lookups l ON l.build = b.id`

// Image returns the tag of that name, or nil.
func (s *Store) Image(ctx context.Context, tenant, name string) (*Image, error) {
	return first(ctx, s.db, pgx.RowToStructByPos[Image], selectImages+`
		WHERE t.tenant = @tenant AND t.name = @name`,
		args{"tenant": tenant, "name": name})
}

// Images lists a page of a tenant's pulled images, by name.
func (s *Store) Images(ctx context.Context, scope model.Scope, after string, limit int) ([]Image, error) {
	return query(ctx, s.db, pgx.RowToStructByPos[Image], selectImages+`
		WHERE t.tenant = @tenant AND `+isImageTag+` AND t.name > @after AND `+ownedOrCommon+`
		ORDER BY t.name LIMIT @limit`,
		args{"tenant": scope.Tenant, "owner": scope.Owner, "after": after, "limit": limit})
}

// AddPull records b unless the same image is being pulled on a live host, and returns the id of that pull or of b.
// With ifAbsent, the build of an image that has been pulled counts too.
func (s *Store) AddPull(
	ctx context.Context, who model.Actor, b *model.StartPoint, ifAbsent bool,
) (id string, err error) {
	err = s.transact(ctx, func(tx querier) error {
		found, err := column[string](ctx, tx, `
			SELECT build FROM tags WHERE @if_absent AND tenant = @tenant AND name = @name
			UNION ALL SELECT b.id FROM builds b JOIN hosts h ON h.id = b.host AND h.lease_until > now()
			WHERE b.status IN ('waiting', 'building') AND b.released_at IS NULL
				AND b.tenant = @tenant AND b.names = ARRAY[@name]::text[]`,
			args{"tenant": b.Tenant, "name": b.Names[0], "if_absent": ifAbsent})
		if err != nil {
			return err
		}
		if len(found) > 0 {
			id = found[0]
			return nil
		}
		id = b.ID
		return addStartPoint(ctx, tx, who, b)
	})
	return id, err
}

// TouchImage records a use of an image, and reports whether this is the first for longer than interval.
func (s *Store) TouchImage(ctx context.Context, tenant, name string, interval time.Duration) (bool, error) {
	return exists(ctx, s.db, `
		UPDATE tags SET updated_at = now()
		WHERE tenant = @tenant AND name = @name AND updated_at < now() - @interval::interval RETURNING 1`,
		args{"tenant": tenant, "name": name, "interval": interval})
}

// DeleteImage removes a pulled image and its pools. Sandboxes that were made from it are not touched.
func (s *Store) DeleteImage(ctx context.Context, who model.Actor, tenant, name string) error {
	entry := model.Entry{Actor: who, Tenant: tenant, Action: "image.delete", Target: name}
	return s.changeCatalog(ctx, entry, func(tx querier) error {
		removed, err := removeTags(ctx, tx, `tenant = @tenant AND name = @name`, args{"tenant": tenant, "name": name})
		if err == nil && !removed {
			return fault.New(apitype.CodeNotFound, "this tenant has not pulled that image")
		}
		return err
	})
}

// ForgetImages removes the idle images that only this host has and that have one of the artifacts.
// The next create from one pulls it again.
func (s *Store) ForgetImages(ctx context.Context, host string, artifacts []string) error {
	return s.forgetImages(ctx, `build IN (
		SELECT id FROM builds b
		WHERE b.artifacts && @artifacts AND b.host = @host AND NOT b.shared AND `+isIdleImage+`)`,
		args{"host": host, "artifacts": artifacts})
}

func (s *Store) forgetUnusedImages(ctx context.Context) error {
	return s.forgetImages(ctx, isImageTag+` AND updated_at < now() - @idle::interval AND `+hasNoPool,
		args{"idle": imageIdle})
}

// forgetImages looks before it writes, because a write takes the lock that creates need.
func (s *Store) forgetImages(ctx context.Context, where string, a args) error {
	found, err := exists(ctx, s.db, `SELECT FROM tags WHERE `+where+` LIMIT 1`, a)
	if !found {
		return err
	}
	return s.changeCatalog(ctx, model.Entry{Actor: model.System, Action: "image.forget"}, func(tx querier) error {
		_, err := removeTags(ctx, tx, where, a)
		return err
	})
}
