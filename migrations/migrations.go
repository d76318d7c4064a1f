// Package migrations holds the schema as numbered, forward-only SQL. A released file never changes.
package migrations

import "embed"

// FS is the migrations, in goose's format.
//
//go:embed *.sql
var FS embed.FS
