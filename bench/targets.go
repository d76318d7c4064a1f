package bench

import (
	"fmt"
	"math"
	"slices"
)

// Target is a measured value and the limit that Hearth aims to keep it within.
type Target struct {
	Measure string  `json:"measure"`
	Value   float64 `json:"value"`
	Limit   float64 `json:"limit"`
	// Minimum marks a value for which more is better.
	Minimum bool `json:"minimum,omitempty"`
	Met     bool `json:"met"`
}

// AtMost judges a value for which less is better.
func AtMost(limit float64, measure string, value float64) Target {
	return Target{Measure: measure, Value: value, Limit: limit, Met: value <= limit}
}

// AtLeast judges a value for which more is better.
func AtLeast(limit float64, measure string, value float64) Target {
	return Target{Measure: measure, Value: value, Limit: limit, Minimum: true, Met: value >= limit}
}

func (t Target) String() string {
	verdict, bound := "MISSED", "at most"
	if t.Met {
		verdict = "met"
	}
	if t.Minimum {
		bound = "at least"
	}
	return fmt.Sprintf("%-6s  %s: %.2f, and the target is %s %g", verdict, t.Measure, t.Value, bound, t.Limit)
}

// judge returns the targets whose rows the run has measured. Times are only ever compared within the run.
func (r *Report) judge() []Target {
	unmeasured := math.NaN()
	row := func(name string) Row {
		i := slices.IndexFunc(r.Rows, func(row Row) bool { return row.Name == name && row.N > 0 })
		if i < 0 {
			return Row{P50: unmeasured, P90: unmeasured, P99: unmeasured}
		}
		return r.Rows[i]
	}
	figure := func(name string) float64 {
		if value, measured := r.Figures[name]; measured {
			return value
		}
		return unmeasured
	}
	ratio := func(limit float64, name, baseline string) Target {
		return AtMost(limit, name+" / "+baseline, row(name).P50/row(baseline).P50)
	}
	noGrowth := func(name string) Target {
		return AtMost(0, "the soak's growth in "+name, figure("soak_end_"+name)-figure("soak_start_"+name))
	}
	share := func(prefix string) Target {
		terminated, direct := figure(prefix+"terminated_mib_per_second"), figure(prefix+"direct_mib_per_second")
		return AtLeast(0.4, prefix+"terminated / direct", terminated/direct)
	}
	floor := row("floor").P50
	targets := []Target{
		ratio(1.8, "create", "floor"),
		AtMost(3, "create's p90 / floor", row("create").P90/floor),
		AtMost(8, "create's p99 / floor", row("create").P99/floor),
		AtMost(3, "(first_command - steady_command) / floor",
			(row("first_command").P50-row("steady_command").P50)/floor),
		AtLeast(6, "runsc_run / first_command", row("runsc_run").P50/row("first_command").P50),
		AtLeast(2, "runc_run / first_command", row("runc_run").P50/row("first_command").P50),
		AtMost(25, "large_burst_create's p90 / floor", row("large_burst_create").P90/floor),
		ratio(1.2, "empty_pool", "empty_pool_bare_restore"),
		ratio(1.2, "echo_first", "echo_later"),
		ratio(1.2, "python3_first", "python3_later"),
		ratio(1.2, "node_first", "node_later"),
		ratio(1.1, "create_50_rules", "create_no_policy"),
		ratio(1.15, "create_three_levels_down", "create_in_root"),
		ratio(1.25, "e2b_first_shell", "native_first_shell"),
		ratio(1.5, "resume_32_mib", "bare_restore_32_mib"),
		ratio(1.5, "resume_320_mib", "bare_restore_320_mib"),
		share("egress_"),
		share("egress_curl_"),
		AtMost(1, "the daemon's percent of a core for idle running sandboxes",
			figure("idle_running_daemon_percent_of_a_core")),
		AtMost(14, "a warm sandbox's MiB", figure("idle_warm_pss_mib")),
		AtMost(1.1, "a warm sandbox's memory / a restored one's",
			figure("idle_warm_pss_mib")/figure("idle_restored_pss_mib")),
		noGrowth("descriptors"),
		noGrowth("mounts"),
		noGrowth("rss_mib"),
		noGrowth("disk_mib"),
	}
	targets = append(targets, everydayTargets(r.Everyday)...)
	return slices.DeleteFunc(targets, func(t Target) bool { return math.IsNaN(t.Value) || math.IsInf(t.Value, 0) })
}
