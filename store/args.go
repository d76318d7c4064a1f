package store

import (
	"context"
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5"
)

// args gives a statement's @parameters. One that is missing or unused is an error.
// It is pgx.StrictNamedArgs, except that a statement's text is parsed only once, and not in every create.
type args map[string]any

// numbered is a statement with $n in place of the nth of names.
type numbered struct {
	sql   string
	names []any
}

// numberedStatements is bounded, because no statement is made from users' text.
var numberedStatements sync.Map

// RewriteQuery implements pgx.QueryRewriter.
func (a args) RewriteQuery(ctx context.Context, conn *pgx.Conn, sql string, _ []any) (string, []any, error) {
	statement, err := a.number(ctx, conn, sql)
	if err != nil {
		return "", nil, err
	}
	if len(a) != len(statement.names) {
		return "", nil, fmt.Errorf("a statement with the parameters %v was given %d", statement.names, len(a))
	}
	values := make([]any, len(a))
	for i, name := range statement.names {
		value, given := a[name.(string)]
		if !given {
			return "", nil, fmt.Errorf("a statement was not given its parameter %s", name)
		}
		values[i] = value
	}
	return statement.sql, values, nil
}

func (a args) number(ctx context.Context, conn *pgx.Conn, sql string) (numbered, error) {
	if known, ok := numberedStatements.Load(sql); ok {
		return known.(numbered), nil
	}
	// With each name as its own value, pgx returns the names in order.
	ownNames := pgx.StrictNamedArgs{}
	for name := range a {
		ownNames[name] = name
	}
	rewritten, names, err := ownNames.RewriteQuery(ctx, conn, sql, nil)
	if err != nil {
		return numbered{}, err
	}
	statement := numbered{sql: rewritten, names: names}
	numberedStatements.Store(sql, statement)
	return statement, nil
}
