package everyday

import (
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"text/tabwriter"
)

// Milliseconds is NaN for a row that was not measured.
func (r *Report) Milliseconds(feature, size, way string) float64 {
	for _, row := range r.Rows {
		if row.Feature == feature && row.Size == size && row.Way == way && row.Error == "" {
			return row.Milliseconds
		}
	}
	return math.NaN()
}

// Print writes the report as a table.
func (r *Report) Print(w io.Writer) {
	fmt.Fprintf(w, "Everyday work with the seed %d, widest gap first\n\n", r.Seed)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\tp50 ms\tgap\tbaseline")
	for _, row := range r.Rows {
		if row.Error == "" {
			fmt.Fprintf(table, "%s\t%.1f\t%.2f\t%s\n", row.Name(), row.Milliseconds, row.Gap, row.Baseline)
		}
	}
	_ = table.Flush()
	fmt.Fprintln(w)
	for _, row := range r.Rows {
		if row.Error != "" {
			fmt.Fprintf(w, "FAILED: %s: %s\n", row.Name(), row.Error)
		}
	}
	for _, way := range slices.Sorted(maps.Keys(r.NotRun)) {
		fmt.Fprintf(w, "NOT RUN: %s: %s\n", way, r.NotRun[way])
	}
}
