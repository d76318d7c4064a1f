package everyday

import (
	"bufio"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"github.com/hearth-sandbox/hearth/internal/lib/tail"
)

var (
	//go:embed driver.py
	pythonDriver string
	//go:embed driver.mjs
	nodeDriver string
)

// driver is a program that uses an SDK. It prints the features that it has, as one line. It then reads a job from
// each line, and answers with an empty line or with an error. So the time of its start is in no row.
type driver struct {
	name string
	argv []string
}

var drivers = []driver{
	{"python", []string{"python3", "-c", pythonDriver, "sync"}},
	{"python_async", []string{"python3", "-c", pythonDriver, "async"}},
	{"typescript", []string{"node", "--input-type=module", "--eval", nodeDriver}},
	{"e2b_python", []string{"python3", "-c", pythonDriver, "e2b"}},
}

func (r *run) byDriver(d driver, at *place) (*way, error) {
	cmd := exec.CommandContext(r.ctx, d.argv[0], d.argv[1:]...)
	cmd.Env = r.environment()
	var stderr tail.Buffer
	cmd.Stderr = &stderr
	jobs, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, err
	}
	answers := bufio.NewScanner(stdout)
	if !answers.Scan() {
		return nil, fmt.Errorf("%w: %s", cmd.Wait(), lineWithError(stderr.String()))
	}
	r.later(func() {
		_ = jobs.Close()
		_ = cmd.Wait()
	})
	return &way{name: d.name, place: at, features: strings.Fields(answers.Text()), do: func(j *job) error {
		if err := json.NewEncoder(jobs).Encode(j); err != nil || !answers.Scan() {
			return errors.New("the driver has ended")
		}
		if answers.Text() != "" {
			return errors.New(answers.Text())
		}
		return nil
	}}, nil
}

// lineWithError finds the cause among a stack trace.
func lineWithError(trace string) string {
	for line := range strings.Lines(trace) {
		if name, _, _ := strings.Cut(line, " "); strings.Contains(name, "Error") {
			return strings.TrimSpace(line)
		}
	}
	return trace
}
