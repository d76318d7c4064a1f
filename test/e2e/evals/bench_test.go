//go:build evals

package evals

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

var trials = flag.Int("test.trials", 50, "how often the benchmark runs each task")

// TestBenchTrials times whole runs of Harbor, with its own start and its default of four trials at once.
func TestBenchTrials(t *testing.T) {
	l := startLab(t, "--pool-idle=1m", "--auto-pool-percent=25") // the defaults
	timeOf := func(task, environment string, count int) time.Duration {
		began := time.Now()
		rewards := l.harbor(t, fmt.Sprintf("--path harbor/%s --agent oracle -k %d %s", task, count, environment))
		took := time.Since(began)
		assert.Equal(t, slices.Repeat([]float64{1}, count), rewards[task])
		return took
	}
	for task, target := range map[string]float64{"report": 0.33, "api": 0.7, "database": 0.7} {
		t.Run(task, func(t *testing.T) {
			timeOf(task, onHearth, 1) // these build it
			timeOf(task, onDocker, 1)
			hearth := timeOf(task, onHearth, *trials)
			docker := timeOf(task, onDocker, *trials)
			ratio := hearth.Seconds() / docker.Seconds()
			t.Logf("%d trials: %.1f s on %s, %.1f s under Docker; %.3f times, and the target is %.2f",
				*trials, hearth.Seconds(), Runtime, docker.Seconds(), ratio, target)
			assert.LessOrEqual(t, ratio, target)
		})
	}
}
