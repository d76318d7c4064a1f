package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/hearth-sandbox/hearth/bench/everyday"
)

// Row summarizes one measure. N counts the successes; every other attempt is in Errors.
type Row struct {
	Name       string  `json:"-"`
	P50        float64 `json:"p50_ms"`
	P90        float64 `json:"p90_ms"`
	P99        float64 `json:"p99_ms"`
	N          int     `json:"n"`
	Errors     int     `json:"errors"`
	FirstError string  `json:"first_error,omitempty"`

	sorted []time.Duration
}

// Report is one run. In JSON, each row stands under its name beside the other fields.
type Report struct {
	Runtime  string  `json:"runtime"`
	CPUs     int     `json:"client_cpus"`
	Rate     float64 `json:"rate_per_second"`
	PoolSize int     `json:"pool_size"`
	// HitRate is the share of the main run's creates that were warm.
	HitRate float64      `json:"hit_rate"`
	Sweep   []SweepPoint `json:"sweep,omitempty"`
	// Figures are the results that are not times. Each name ends with its unit.
	Figures  map[string]float64 `json:"figures"`
	Targets  []Target           `json:"targets,omitempty"`
	Everyday *everyday.Report   `json:"everyday,omitempty"`
	Rows     []Row              `json:"-"`
}

// MarshalJSON implements json.Marshaler.
func (r *Report) MarshalJSON() ([]byte, error) {
	type plain Report
	fields := map[string]any{}
	data, err := json.Marshal((*plain)(r))
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, &fields); err != nil {
		return nil, err
	}
	for _, row := range r.Rows {
		fields[row.Name] = row
	}
	return json.Marshal(fields)
}

// Print writes the report as a table.
func (r *Report) Print(w io.Writer) {
	fmt.Fprintf(w, "%s, %g creates a second, pool of %d, ", r.Runtime, r.Rate, r.PoolSize)
	if slices.ContainsFunc(r.Rows, func(row Row) bool { return row.Name == "create" }) {
		fmt.Fprintf(w, "%.1f%% warm, ", 100*r.HitRate)
	}
	fmt.Fprintf(w, "%d CPUs at the client\n\n", r.CPUs)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "\tp50 ms\tp90 ms\tp99 ms\tn\terrors\t")
	for _, row := range r.Rows {
		fmt.Fprintf(table, "%s\t%.2f\t%.2f\t%.2f\t%d\t%d\t\n", row.Name, row.P50, row.P90, row.P99, row.N, row.Errors)
	}
	_ = table.Flush()
	fmt.Fprintln(w)
	if r.Everyday != nil {
		r.Everyday.Print(w)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Figures)) {
		fmt.Fprintf(w, "%s: %.2f\n", name, r.Figures[name])
	}
	for _, p := range r.Sweep {
		fmt.Fprintf(w, "at %g a second: %.0f%% warm, p50 %.2f ms, p90 %.2f ms, %d errors\n",
			p.Rate, 100*p.HitRate, p.P50, p.P90, p.Errors)
	}
	fmt.Fprintln(w)
	for _, target := range r.Targets {
		fmt.Fprintln(w, target)
	}
	for _, row := range r.Rows {
		if row.Errors > 0 {
			fmt.Fprintf(w, "\n%s: first error: %s\n", row.Name, row.FirstError)
		}
	}
}

// Regressions compares the run with the JSON of an earlier one. A row has regressed if
// it has new errors, or if its p50 or p90 has grown by more than tolerance, a fraction.
func (r *Report) Regressions(saved []byte, tolerance float64) error {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(saved, &fields); err != nil {
		return fmt.Errorf("the saved run is not a benchmark's JSON: %w", err)
	}
	var found []error
	compared := 0
	for _, now := range r.Rows {
		var old Row
		if json.Unmarshal(fields[now.Name], &old) != nil || old.N == 0 {
			continue
		}
		compared++
		if now.Errors > old.Errors || now.P50 > old.P50*(1+tolerance) || now.P90 > old.P90*(1+tolerance) {
			found = append(found, fmt.Errorf(
				"%s has regressed: p50 %.2f → %.2f ms, p90 %.2f → %.2f ms, errors %d → %d",
				now.Name, old.P50, now.P50, old.P90, now.P90, old.Errors, now.Errors))
		}
	}
	if compared == 0 {
		return errors.New("the saved run has no row in common with this one")
	}
	return errors.Join(found...)
}

// series keeps every sample of one measure.
type series struct {
	mu      sync.Mutex
	row     Row
	samples []time.Duration
}

func (s *series) add(took time.Duration, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.samples = append(s.samples, took)
		return
	}
	s.row.Errors++
	if s.row.Errors == 1 {
		s.row.FirstError = err.Error()
	}
}

func (s *series) time(fn func() error) error {
	start := time.Now()
	err := fn()
	s.add(time.Since(start), err)
	return err
}

// summary uses the nearest rank, so each figure is a sample that really occurred.
func (s *series) summary() Row {
	row := s.row
	row.N = len(s.samples)
	if row.N == 0 {
		return row
	}
	slices.Sort(s.samples)
	row.sorted = s.samples
	at := func(percent float64) float64 {
		return float64(s.samples[int(math.Ceil(percent*float64(row.N)/100))-1].Microseconds()) / 1000
	}
	row.P50 = at(50)
	row.P90 = at(90)
	row.P99 = at(99)
	return row
}
