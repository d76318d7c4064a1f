package compose

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// Docker's defaults for a health check.
const (
	defaultInterval = 30 * time.Second
	defaultTimeout  = 30 * time.Second
	defaultRetries  = 3
	// leastPatience makes up for tight limits, which were chosen for a container on an idle machine.
	leastPatience = 30 * time.Second
)

// Process is a service's main command and its health check.
type Process struct {
	// Entrypoint and Command are nil where the image's own are meant.
	Entrypoint, Command []string
	Terminal, OpenStdin bool
	Restart             wire.Entrypoint

	// HealthTest is in the form of an image's config, and is nil if the image's own is meant.
	HealthTest                    []string
	HealthInterval, HealthTimeout time.Duration
	// Patience is how long the check may fail. It is zero if only the image could say.
	Patience time.Duration
}

func processOf(s types.ServiceConfig) (Process, error) {
	p := Process{
		Entrypoint: s.Entrypoint, Command: s.Command, Terminal: s.Tty, OpenStdin: s.StdinOpen,
		HealthInterval: defaultInterval, HealthTimeout: defaultTimeout,
	}
	if check := s.HealthCheck; check != nil {
		p.HealthTest = check.Test
		if check.Disable {
			p.HealthTest = []string{"NONE"}
		}
		p.HealthInterval = durationOr(check.Interval, defaultInterval)
		p.HealthTimeout = durationOr(check.Timeout, defaultTimeout)
		retries := float64(cmp.Or(*cmp.Or(check.Retries, new(uint64)), defaultRetries))
		failing := float64(durationOr(check.StartPeriod, 0)) + retries*float64(p.HealthInterval)
		p.Patience = max(leastPatience, time.Duration(min(failing, float64(24*time.Hour))))
	}
	var err error
	p.Restart, err = restartOf(s.Restart)
	return p, err
}

func durationOr(given *types.Duration, fallback time.Duration) time.Duration {
	if given == nil || *given <= 0 {
		return fallback
	}
	return time.Duration(*given)
}

func restartOf(policy string) (wire.Entrypoint, error) {
	const noLimit = -1
	switch policy {
	case "", types.RestartPolicyNo:
		return wire.Entrypoint{}, nil
	case types.RestartPolicyAlways, types.RestartPolicyUnlessStopped:
		return wire.Entrypoint{Restarts: noLimit, Always: true}, nil
	case types.RestartPolicyOnFailure:
		return wire.Entrypoint{Restarts: noLimit}, nil
	}
	count, limited := strings.CutPrefix(policy, types.RestartPolicyOnFailure+":")
	restarts, err := strconv.Atoi(count)
	if !limited || err != nil {
		return wire.Entrypoint{}, refuse([]string{"restart: " + policy})
	}
	return wire.Entrypoint{Restarts: cmp.Or(restarts, noLimit)}, nil
}

// Over returns an image's config with the service's own settings, merged as Docker does.
func (p Process) Over(image model.DockerConfig) model.DockerConfig {
	if len(p.Command) > 0 || len(p.Entrypoint) > 0 {
		image.Cmd = p.Command
	}
	if p.Entrypoint != nil {
		image.Entrypoint = p.Entrypoint
	}
	if len(p.HealthTest) > 0 {
		image.Healthcheck = p.HealthTest
	}
	return image
}
