//go:build evals

package evals

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

const (
	onHearth = "--env hearth_sandbox.harbor:HearthEnvironment"
	onDocker = "--env docker"
)

// harbor returns each task's rewards.
func (l *lab) harbor(t *testing.T, arguments string) map[string][]float64 {
	job := ident.New()
	l.sh(t, "harbor run --yes --quiet --jobs-dir jobs --job-name "+job+" "+arguments)
	rewards := map[string][]float64{}
	for _, file := range Must(filepath.Glob(filepath.Join(l.dir, "jobs", job, "*/result.json")))(t) {
		var trial struct {
			Task      string `json:"task_name"`
			Exception any    `json:"exception_info"`
			Verifier  struct {
				Rewards struct{ Reward float64 }
			} `json:"verifier_result"`
		}
		require.NoError(t, json.Unmarshal(Must(os.ReadFile(file))(t), &trial))
		assert.Nil(t, trial.Exception, trial.Task)
		rewards[trial.Task] = append(rewards[trial.Task], trial.Verifier.Rewards.Reward)
	}
	return rewards
}

func (l *lab) sandboxes(t *testing.T) []client.Sandbox {
	return Must(l.node.List(ctx, client.ListOptions{}))(t).Sandboxes
}

func TestHarborScoresAsUnderDocker(t *testing.T) {
	l := startLab(t)
	want := map[string][]float64{"partial": {0.5}}
	for task := range strings.FieldsSeq("report stages prebuilt daemon unprivileged api database pivot evidence") {
		want[task] = []float64{1}
	}
	// Harbor's Docker environment enforces a network mode with images from Docker Hub.
	assert.Equal(t, want, l.harbor(t, "--path harbor --agent oracle -x offline -x allowlist "+onDocker))
	maps.Copy(want, map[string][]float64{"offline": {1}, "allowlist": {1}})
	assert.Equal(t, want, l.harbor(t, "--path harbor --agent oracle "+onHearth))

	builds := len(Must(l.node.Builds(ctx, "", ""))(t).Builds)
	for task := range want {
		want[task] = []float64{0}
	}
	assert.Equal(t, want, l.harbor(t, "--path harbor --agent nop "+onHearth))
	assert.Len(t, Must(l.node.Builds(ctx, "", ""))(t).Builds, builds, "the second run builds and pulls nothing")
	assert.Empty(t, l.sandboxes(t))
}

func TestAKilledRunOfHarborLeavesNothing(t *testing.T) {
	l := startLab(t)
	l.sh(t, `echo 'sleep 6; touch /outlived; sleep 3600' >>harbor/api/solution/solve.sh`)
	run := l.command(`PYTHONPATH=$BIN/installed/python:$BIN/harbor exec $BIN/harbor/bin/harbor run --yes --quiet ` +
		`--path harbor/api --agent oracle --ek lease_seconds=4 --ek keep_suspended_seconds=1 ` + onHearth)
	require.NoError(t, run.Start())
	defer Kill(run)
	Eventually(t, "the trial has outlived its first lease", func() bool {
		for _, sb := range l.sandboxes(t) {
			if ErrorOf(l.node.Stat(ctx, client.FileRef{Sandbox: sb.ID, Path: "/outlived"})) == nil {
				return true
			}
		}
		return false
	})
	Kill(run)
	Eventually(t, "its sandboxes have gone", func() bool { return len(l.sandboxes(t)) == 0 })
}

func TestInspectScoresAsUnderDocker(t *testing.T) {
	l := startLab(t)
	for _, provider := range []string{"docker", "hearth"} {
		l.sh(t, "cd inspect; inspect eval tasks.py --model mockllm/model --display none --log-format json "+
			"--log-dir "+provider+" --sandbox "+provider)
		scores := map[string]string{}
		for _, file := range Must(filepath.Glob(filepath.Join(l.dir, "inspect", provider, "*.json")))(t) {
			var log struct {
				Eval    struct{ Task string }
				Error   any
				Samples []struct {
					Scores struct{ Includes struct{ Value string } }
				}
			}
			require.NoError(t, json.Unmarshal(Must(os.ReadFile(file))(t), &log))
			assert.Nil(t, log.Error)
			for _, sample := range log.Samples {
				scores[log.Eval.Task] += sample.Scores.Includes.Value
			}
		}
		assert.Equal(t, map[string]string{"coding": "CI", "ctf": "CC"}, scores, provider)
	}
	assert.Empty(t, l.sandboxes(t))
}

// The guide's other commands need no framework, and `make test` follows them.
func TestTheGuideForHarborAndInspect(t *testing.T) {
	l := startLab(t)
	guide := string(Must(os.ReadFile(RepoDir + "/docs/guide-evaluation.md"))(t))
	script := `mkdir tasks; mv harbor/api harbor/report tasks; mv inspect/* .; export INSPECT_EVAL_MODEL=mockllm/model
		pip() { :; }` + "\n"
	for _, block := range regexp.MustCompile("(?s)```bash\n(.*?)```").FindAllStringSubmatch(guide, -1) {
		script += block[1]
	}
	output := l.sh(t, script)
	assert.Regexp(t, `(?s)Mean\W+1\.000.*accuracy\W+1\.000`, output)
	assert.Empty(t, l.sandboxes(t))
}
