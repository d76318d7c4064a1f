package build

import (
	"errors"

	"github.com/hearth-sandbox/hearth/internal/model"
)

// UseEntrypoint takes from the image whichever of the start and ready commands a setup lacks.
func UseEntrypoint(setup *model.Setup) error {
	if setup.Start == "" {
		setup.StartArgv = setup.Docker.Argv()
		if len(setup.StartArgv) == 0 {
			return errors.New("the build is to start the image's ENTRYPOINT or CMD, and the image has neither")
		}
	}
	if setup.Ready == "" {
		setup.ReadyArgv = setup.Docker.HealthArgv()
	}
	return nil
}
