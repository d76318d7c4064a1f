//go:build browser

// Package browser tests the templates browser and desktop.
package browser

import (
	"context"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

var ctx = context.Background()

const site = "page.cdn.test"

func TestMain(m *testing.M) {
	BuiltIns = []string{"browser"}
	Main(m)
}

// visiting makes a sandbox that can reach only a site with that page.
func visiting(t *testing.T, template, html string) Box {
	StartOrigin(t, CDNIP, OriginCA, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_, _ = io.WriteString(w, html)
	})
	request := client.CreateRequest{Template: template, Network: new(Allowing(site)), TimeoutSeconds: new(3600)}
	request.MemoryMiB = Scaled(0, 1024)
	return Shared.NewBox(t, request)
}

func assertOnlyVisited(b Box) {
	for _, decision := range Must(Shared.EgressLog(ctx, b.ID))(b.T).Decisions {
		assert.Contains(b.T, decision.Target, site, "the browser calls nobody by itself")
	}
}
