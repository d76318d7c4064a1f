package cluster

import (
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

// traceCollector receives OTLP over HTTP.
type traceCollector struct {
	mu       sync.Mutex
	received tracepb.TracesData
}

func (c *traceCollector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(body, &c.received); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
}

// edges describes each span of a trace as "parent > span", and returns all that the spans say too.
func (c *traceCollector) edges(traceID string) (edges []string, text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	names := map[string]string{}
	var spans []*tracepb.Span
	for _, resource := range c.received.ResourceSpans {
		for _, span := range resource.ScopeSpans[0].Spans {
			if hex.EncodeToString(span.TraceId) == traceID {
				names[string(span.SpanId)] = span.Name
				spans = append(spans, span)
			}
		}
	}
	for _, span := range spans {
		edges = append(edges, names[string(span.ParentSpanId)]+" > "+span.Name)
	}
	slices.Sort(edges)
	return edges, fmt.Sprint(spans)
}

func TestACreateIsOneTraceFromTheCallerToAJoinedHost(t *testing.T) {
	collector := &traceCollector{}
	server := httptest.NewServer(collector)
	t.Cleanup(server.Close)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.URL)
	t.Setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
	api := NewNode("api", "traced-api", "--database-url="+Shared.NewDatabase(t), "--pool-min=1", "--pool-max=1")
	api.BeforeHosts = true
	api.StartFor(t)
	NewJoinedHost("traced-host", strings.TrimSpace(api.RunCLI(t, "host", "token")), api).StartFor(t)
	api.AwaitPool(t, 1)

	want := []string{
		" > POST /v1/sandboxes", "POST /v1/sandboxes > place", "POST /v1/sandboxes > resolve",
		"place > await host", "place > claim", "place > start and acknowledge",
	}
	for i, size := range []string{"", `, "memory_mib": 128`} { // from the pool, and not
		traceID := fmt.Sprintf("%032x", i+1)
		status, _, body := api.Raw(t, "POST", "/v1/sandboxes", `{"env": {"KEY": "hunter2"}`+size+"}",
			"traceparent", "00-"+traceID+"-b7ad6b7169203331-01")
		require.Equal(t, http.StatusCreated, status, body)
		Eventually(t, "both nodes have sent their spans", func() bool {
			edges, _ := collector.edges(traceID)
			return len(edges) >= len(want)
		})
		edges, text := collector.edges(traceID)
		assert.Equal(t, want, edges)
		assert.Equal(t, i == 0, strings.Contains(text, "warm"))
		assert.NotContains(t, text, "hunter2")
	}
}
