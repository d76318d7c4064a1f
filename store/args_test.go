package store

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNamedParametersAreCheckedAtEveryUse(t *testing.T) {
	const sql = `SELECT @b, @a, @b, '@c'`
	for value := range 2 {
		for _, wrong := range []args{nil, {"a": 1}, {"a": 1, "c": 1}, {"a": 1, "b": 1, "c": 1}} {
			_, _, err := wrong.RewriteQuery(t.Context(), nil, sql, nil)
			assert.Error(t, err, wrong)
		}
		rewritten, values, err := args{"a": value, "b": nil}.RewriteQuery(t.Context(), nil, sql, nil)
		require.NoError(t, err)
		assert.Equal(t, `SELECT $1, $2, $1, '@c'`, rewritten)
		assert.Equal(t, []any{nil, value}, values)
	}
}
