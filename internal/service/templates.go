package service

import (
	"context"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/fault"
	"github.com/hearth-sandbox/hearth/store"
)

// resolveTemplate finds the build that a name means to the caller, and the host that has it if only one does.
func (s *Service) resolveTemplate(_ context.Context, _ Caller, template string, size client.Size) (_ store.Spec, onlyHost string, _ error) {
	spec, err := s.spec(template, size)
	return spec, "", err
}

func (s *Service) spec(template string, size client.Size) (store.Spec, error) {
	if template != store.BaseBuild {
		return store.Spec{}, fault.New(fault.TemplateNotFound, "there is no template %.255q", template)
	}
	shape, err := shapeOf(size, s.cfg.BaseShape)
	return store.Spec{Build: store.BaseBuild, Shape: shape}, err
}
