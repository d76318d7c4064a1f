package pipeline

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

func TestTheCauseOfAnOutageGoesToTheLogAndNotToTheCaller(t *testing.T) {
	var log strings.Builder
	p := New(Config{Log: slog.New(slog.NewTextHandler(&log, nil))})
	outage := fault.New(apitype.CodeUnavailable, "the database is unavailable")
	assert.Equal(t, outage, p.public(outage, "plain"))
	assert.Empty(t, log.String(), "the reply has said everything")

	for range 100 {
		assert.Equal(t, outage, p.public(fmt.Errorf("%w: %w", outage, context.DeadlineExceeded), "late"))
	}
	assert.Contains(t, log.String(), `request_id=late error="the database is unavailable: context deadline exceeded"`)
	assert.Less(t, strings.Count(log.String(), "\n"), 10)
}
