package images

import (
	"context"
	"fmt"

	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// startDaemons runs the scripts that built-in templates have, and so all templates that are built on them.
// It comes before a template's own start command, which may therefore use Docker or the browser.
func startDaemons(ctx context.Context, inst *instance.Instance, setup model.Setup) error {
	for _, d := range []struct {
		name, script string
		setup        model.Setup
	}{
		{"the Docker daemon", "/opt/hearth/start-docker", model.Setup{User: "root"}},
		{"the browser", "/opt/hearth/start-browser", model.Setup{User: "user", Env: setup.Env}},
	} {
		if !hasFile(ctx, inst, d.script) {
			continue
		}
		if err := runCommand(ctx, inst, d.setup, wire.Exec{Argv: []string{d.script}}, nil); err != nil {
			return fmt.Errorf("%s did not start: %w", d.name, err)
		}
	}
	return nil
}
