package service

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/model"
)

func viewPool(p *model.Pool) apitype.Pool {
	view := apitype.Pool{
		Tenant: p.Tenant, Template: p.Template, Size: apitype.Size(p.Shape), Min: p.Min, Max: p.Max, Ready: p.Ready,
	}
	if image, ok := strings.CutPrefix(p.Template, model.ImagePrefix); ok {
		view.Template = image
		view.Image = image
	}
	return view
}

// Pools lists the pools of the templates that the caller can see.
func (s *Service) Pools(ctx context.Context, c Caller) (*apitype.PoolList, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	rows, err := s.visiblePools(ctx, c)
	if err != nil {
		return nil, err
	}
	return &apitype.PoolList{Pools: convert(rows, viewPool)}, nil
}

func (s *Service) visiblePools(ctx context.Context, c Caller) ([]model.Pool, error) {
	rows, err := s.store.Pools(ctx)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(rows, func(p model.Pool) bool {
		inherited := model.Within(c.Tenant, p.Tenant) && !strings.HasPrefix(p.Template, model.ImagePrefix)
		return p.Next || !inherited && !model.Within(p.Tenant, c.Tenant)
	}), nil
}

// emptyPool is a pool as it is before it has been set. It belongs to a tag, so that it follows when the tag moves.
func (s *Service) emptyPool(ctx context.Context, c Caller, template string, size apitype.Size) (model.Pool, error) {
	b, err := s.resolveTemplate(ctx, c, template)
	if err != nil {
		return model.Pool{}, err
	}
	name := b.ID
	if !model.BuiltIn(b.ID) {
		name = withTag(template)
		if name == withTag(b.ID) || b.Kind != model.KindTemplate {
			return model.Pool{}, invalid("a pool needs a template's name, rather than a build's id or a snapshot")
		}
	}
	spec, err := specOf(b, size)
	if err != nil {
		return model.Pool{}, err
	}
	return model.Pool{Tenant: b.Tenant, Template: name, Spec: spec}, nil
}

// Pool describes one pool.
func (s *Service) Pool(ctx context.Context, c Caller, template string, size apitype.Size) (*apitype.Pool, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	found, err := s.emptyPool(ctx, c, template, size)
	if err != nil {
		return nil, err
	}
	return s.readPool(ctx, found)
}

// readPool fills in an empty pool, if it has been set.
func (s *Service) readPool(ctx context.Context, found model.Pool) (*apitype.Pool, error) {
	rows, err := s.store.Pools(ctx)
	if err != nil {
		return nil, err
	}
	for _, p := range rows {
		if p.Tenant == found.Tenant && p.Template == found.Template && p.Shape == found.Shape && !p.Next {
			found = p
		}
	}
	return new(viewPool(&found)), nil
}

// SetPool sets how many sandboxes each host keeps warm.
func (s *Service) SetPool(
	ctx context.Context, c Caller, template string, req apitype.PoolRequest,
) (*apitype.Pool, error) {
	if err := c.Require(Operator); err != nil {
		return nil, err
	}
	pool, err := s.emptyPool(ctx, c, template, req.Size)
	if err != nil {
		return nil, err
	}
	return s.putPool(ctx, c, pool, req)
}

// SetImagePool is SetPool for an image. The pool follows the image's tag.
func (s *Service) SetImagePool(
	ctx context.Context, c Caller, image string, req apitype.PoolRequest,
) (*apitype.Pool, error) {
	if err := c.Require(Operator); err != nil {
		return nil, err
	}
	parsed, err := parseImage(image)
	if err := cmp.Or(err, checkPoolBounds(req)); err != nil {
		return nil, err
	}
	b, err := s.resolveImage(ctx, c, parsed, seconds(defaultPullWait))
	if err != nil {
		return nil, err
	}
	spec, err := specOf(b, req.Size)
	if err != nil {
		return nil, err
	}
	return s.putPool(ctx, c, model.Pool{Tenant: c.Tenant, Template: parsed.tag(), Spec: spec}, req)
}

func checkPoolBounds(req apitype.PoolRequest) error {
	return cmp.Or(
		checkRange("min", req.Min, 0, maxPoolSize),
		checkRange("max", valueOr(req.Max, req.Min), req.Min, maxPoolSize),
	)
}

func (s *Service) putPool(
	ctx context.Context, c Caller, pool model.Pool, req apitype.PoolRequest,
) (*apitype.Pool, error) {
	if err := checkPoolBounds(req); err != nil {
		return nil, err
	}
	pool.Min = req.Min
	pool.Max = valueOr(req.Max, req.Min)
	if err := s.store.PutPool(ctx, c.actor(), pool); err != nil {
		return nil, err
	}
	return s.readPool(ctx, pool)
}
