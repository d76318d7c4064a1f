package store

import (
	"context"
	"encoding/json"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// SetIssuer records the URL of sandboxes' identities. One that is not chosen never replaces one that was.
func (s *Store) SetIssuer(ctx context.Context, url string, chosen bool) error {
	return exec(ctx, s.db, `
		WITH changed AS (
			INSERT INTO identity_issuer AS i (url, chosen) VALUES (@url, @chosen)
			ON CONFLICT (only_row) DO UPDATE SET url = @url, chosen = @chosen
			WHERE (@chosen OR NOT i.chosen) AND (i.url, i.chosen) <> (@url, @chosen)
			RETURNING 1)
		SELECT `+catalogChanged+` FROM changed`, args{"url": url, "chosen": chosen})
}

// Issuer returns what SetIssuer has recorded.
func (s *Store) Issuer(ctx context.Context) (string, error) {
	url, err := first(ctx, s.db, pgx.RowTo[string], `SELECT url FROM identity_issuer`)
	if err != nil {
		return "", err
	}
	if url == nil {
		return "", fault.New(apitype.CodeUnavailable, "no API node has named the issuer of identities yet")
	}
	return *url, nil
}

// ReplaceClusterKey audits entry, and fails if the key is no longer the old one.
func (s *Store) ReplaceClusterKey(ctx context.Context, entry model.Entry, name string, old, sealed []byte) error {
	return s.changeCatalog(ctx, entry, func(tx querier) error {
		return requireRow(ctx, tx, fault.New(apitype.CodeConflict, "the keys have just been changed; try again"),
			`UPDATE cluster_keys SET sealed = @sealed WHERE name = @name AND sealed = @old RETURNING 1`,
			args{"name": name, "old": old, "sealed": sealed})
	})
}

// Workload is a sandbox, or a template that is being started for its snapshot.
type Workload struct {
	Tenant, Owner string
	Network       json.RawMessage
	// Building is set for a template whose policy is not recorded until its host has built it.
	Building bool
}

// Workload returns nil unless the host is running it now.
func (s *Store) Workload(ctx context.Context, host, id string) (*Workload, error) {
	scan := func(row pgx.CollectableRow) (w Workload, err error) {
		err = row.Scan(&w.Tenant, &w.Owner, (*[]byte)(&w.Network), &w.Building)
		return w, err
	}
	return first(ctx, s.db, scan, `
		SELECT tenant, coalesce(options->>'owner', ''), network, false FROM sandboxes s WHERE id = @id AND `+heldBy+`
		UNION ALL SELECT tenant, '', setup->'network', status = 'building' AND host = @host FROM builds b
		WHERE id = @id AND kind = 'template' AND (
			EXISTS (SELECT FROM builds x WHERE x.id = b.id AND `+builtBy+`)
			OR EXISTS (SELECT FROM sandboxes s WHERE s.build = b.id AND `+heldBy+`)
			OR `+warmedBy+`)`,
		args{"host": host, "id": id})
}
