package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

var createPhases = []string{"queue", "claim", "ack", "total"}

// fetch makes a request that the client has no method for. headers are names and values in turn.
func (r *run) fetch(ctx context.Context, method, path string, body []byte, headers ...string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(r.URL, "/")+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(resp.Body, 16<<20))
	if resp.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s: %.300s", resp.Status, reply)
	}
	return reply, err
}

// scraped maps each series of /metrics to its value. It is empty if that cannot be read.
type scraped map[string]float64

func (r *run) scrape(ctx context.Context) scraped {
	text, _ := r.fetch(ctx, "GET", "/metrics", nil)
	values := scraped{}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) == 2 {
			values[fields[0]], _ = strconv.ParseFloat(fields[1], 64)
		}
	}
	return values
}

// mean is that of what a histogram's phase has recorded since before.
func (s scraped) mean(before scraped, name, phase string) (time.Duration, bool) {
	grown := func(part string) float64 {
		key := fmt.Sprintf("%s_%s{phase=%q}", name, part, phase)
		return s[key] - before[key]
	}
	return time.Duration(grown("sum") / max(1, grown("count")) * float64(time.Second)), grown("count") > 0
}

// bareRestore records how much of fn was the runtime's own restore.
func (r *run) bareRestore(ctx context.Context, into *series, fn func()) {
	before := r.scrape(ctx)
	fn()
	if took, ok := r.scrape(ctx).mean(before, "hearth_host_phase_seconds", "runtime_restore"); ok {
		into.add(took, nil)
	} else {
		into.add(0, errors.New("this row needs an API node that is also the host"))
	}
}
