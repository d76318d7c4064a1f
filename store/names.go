package store

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// nameHolder is a start point that has a name, or will have it once it is ready.
type nameHolder struct{ Name, Build, Kind, Status, Sandbox string }

// CheckNames refuses to give b a name that would be taken from its holder. A template's name moves only to a template,
// and a snapshot's only to a snapshot of the same sandbox. Each transaction that gives a name checks this again.
func (s *Store) CheckNames(ctx context.Context, b *model.StartPoint) error {
	return checkNames(ctx, s.db, b)
}

func checkNames(ctx context.Context, db querier, b *model.StartPoint) error {
	if len(b.Names) == 0 {
		return nil
	}
	// A snapshot must not hide a template that its tenant inherits, nor fail a build that is on its way.
	holders, err := query(ctx, db, pgx.RowToStructByPos[nameHolder], `
		SELECT t.name, b.id, b.kind, b.status, b.sandbox FROM tags t JOIN builds b ON b.id = t.build
		WHERE t.name = ANY (@names) AND t.tenant = ANY (lineage(@tenant))
			AND (t.tenant = @tenant OR b.kind = 'template')
		UNION ALL
		SELECT name, id, kind, status, sandbox FROM builds, unnest(names) name
		WHERE @is_snapshot AND tenant = @tenant AND status IN ('waiting', 'building') AND released_at IS NULL
			AND name = ANY (@names)`,
		args{"tenant": b.Tenant, "names": b.Names, "is_snapshot": b.Kind == model.KindSnapshot})
	if err != nil {
		return err
	}
	for _, name := range b.Names {
		if err := checkName(b, name, holders); err != nil {
			return err
		}
	}
	return nil
}

func checkName(b *model.StartPoint, name string, holders []nameHolder) error {
	var template *nameHolder
	for _, h := range holders {
		switch {
		case h.Name != name:
		case h.Kind == model.KindTemplate:
			template = &h
		case b.Kind == model.KindSnapshot && b.Sandbox == h.Sandbox:
			return nil
		default:
			return fault.New(apitype.CodeConflict, "the name %q belongs to the snapshot %s of sandbox %s; "+
				"choose another, or delete that snapshot", name, h.Build, h.Sandbox)
		}
	}
	switch {
	case b.Kind == model.KindTemplate:
		return nil
	case template != nil && template.Status != model.Built:
		return fault.New(apitype.CodeConflict, "the name %q belongs to a template whose build %s has not finished; "+
			"choose another for the snapshot", name, template.Build)
	case template != nil, model.BuiltIn(strings.TrimSuffix(name, ":default")):
		return fault.New(apitype.CodeConflict,
			"the name %q belongs to a template; choose another for the snapshot", name)
	}
	return nil
}

// checkTags is checkNames for a start point that exists already.
func checkTags(ctx context.Context, tx querier, tenant string, names []string, build string) error {
	b, err := first(ctx, tx, scanStartPoint, `SELECT `+startPointColumns+` FROM builds b WHERE id = @id`,
		args{"id": build})
	if err != nil {
		return err
	}
	if b == nil {
		return buildGone(build)
	}
	b.Tenant = tenant
	b.Names = names
	return checkNames(ctx, tx, b)
}

func buildGone(id string) error {
	return fault.New(apitype.CodeTemplateNotFound, "the build %s is gone", id)
}
