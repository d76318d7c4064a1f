package service

import (
	"context"
	"slices"
	"strings"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

// DefaultTag is the tag of a name that is given without one.
const DefaultTag = "default"

const maxTags = 32

var taggedName = lazyPattern(`^[a-z0-9][a-z0-9._-]{0,127}:[A-Za-z0-9_][A-Za-z0-9._-]{0,63}$`)

func withTag(name string) string {
	if strings.Contains(name, ":") {
		return name
	}
	return name + ":" + DefaultTag
}

// taggedNames checks what something is to be called, and returns name:tag pairs.
func taggedNames(name string, tags []string) (names []string, _ error) {
	bare, _, tagged := strings.Cut(name, ":")
	if tagged || len(tags) == 0 {
		names = []string{withTag(name)}
	}
	for _, tag := range tags {
		names = append(names, bare+":"+tag)
	}
	for _, name := range names {
		if !taggedName().MatchString(name) {
			return nil, invalid("%.255q is not a template's name: "+
				"lower-case letters, digits, . _ and -, with an optional :tag", name)
		}
	}
	if reserved(bare) {
		return nil, invalid("%q is the name of a built-in template", bare)
	}
	return names, checkRange("the number of tags", len(names), 1, maxTags)
}

func noTemplate(name string) error {
	return fault.New(apitype.CodeTemplateNotFound, "there is no template %.255q", name)
}

// resolveTemplate finds what a name, a name:tag or an id means to the caller. The result must not be changed.
func (s *Service) resolveTemplate(ctx context.Context, c Caller, ref string) (*model.StartPoint, error) {
	bare := strings.TrimSuffix(ref, ":"+DefaultTag)
	if reserved(bare) {
		return s.builtIn(bare), nil
	}
	if !taggedName().MatchString(withTag(ref)) {
		return nil, noTemplate(ref)
	}
	b, err := s.lookUpTemplate(ctx, c, ref)
	if err == nil && !c.sees(b) {
		return nil, noTemplate(ref)
	}
	return b, err
}

// templateBehind returns the template that wins over an image of that name, or nil.
// Another owner's snapshot does not count, or anyone could keep the whole tenant from an image.
func (s *Service) templateBehind(ctx context.Context, c Caller, image string) (*model.StartPoint, error) {
	b, err := s.resolveTemplate(ctx, c, image)
	switch {
	case fault.Is(err, apitype.CodeTemplateNotFound):
		return nil, nil
	case err != nil:
		return nil, err
	case b.Kind == model.KindTemplate:
		return b, nil
	case b.Owner != "" && b.Owner != c.Owner:
		return nil, nil
	}
	return nil, invalid("%q is a snapshot, and this needs a template or an image", image)
}

// sees has the conditions that differ between the callers of one tenant, or over time, and so cannot be cached.
func (c Caller) sees(b *model.StartPoint) bool {
	if b.Kind == model.KindSnapshot {
		return c.scope().Covers(b.Tenant, b.Owner) && !b.HasExpired()
	}
	// Of the rest, only a Compose project's images have an owner.
	return c.Role != Member || b.Owner == "" || b.Owner == c.Owner
}

func (s *Service) lookUpTemplate(ctx context.Context, c Caller, ref string) (*model.StartPoint, error) {
	bare := strings.TrimSuffix(ref, ":"+DefaultTag)
	return s.templates.Get(scopedName{c.Tenant, ref}, func() (*model.StartPoint, error) {
		if ident.Valid(bare) {
			b, err := s.store.StartPoint(ctx, bare)
			if err != nil {
				return nil, err
			}
			if b != nil && b.Status == model.Built && !b.Deleted && c.mayStartFrom(b) {
				return b, nil
			}
		}
		tags, err := s.store.Tags(ctx, c.Tenant, withTag(ref))
		if err != nil {
			return nil, err
		}
		if len(tags) > 0 {
			return &tags[0].StartPoint, nil
		}
		if model.BuiltIn(bare) {
			return s.builtIn(bare), nil
		}
		return nil, noTemplate(ref)
	})
}

// mayStartFrom lets templates pass down the tree. A snapshot holds a live sandbox's memory, so it does not.
func (c Caller) mayStartFrom(b *model.StartPoint) bool {
	own := model.Within(b.Tenant, c.Tenant)
	switch b.Kind {
	case model.KindSnapshot:
		return own
	case model.KindTemplate:
		isPull := b.Setup.Reference != "" // a tenant below has to be granted the image itself
		return own || model.Within(c.Tenant, b.Tenant) && !isPull
	}
	return false
}

func specOf(b *model.StartPoint, size apitype.Size) (model.Spec, error) {
	shape := fillShape(size, b.Shape)
	if err := CheckShape(shape); err != nil {
		return model.Spec{}, err
	}
	switch {
	case b.Kind == model.KindTemplate:
	case b.Setup.DiskOnly && shape.DiskMiB < b.DiskMiB:
		return model.Spec{}, invalid("a snapshot's disk can only grow, and this one has %d MiB", b.DiskMiB)
	case !b.Setup.DiskOnly && shape != b.Shape:
		return model.Spec{}, invalid("a snapshot's memory restores only at its own size: "+
			"%d vCPUs, %d MiB of memory and %d MiB of disk. For another, set memory to false (--disk-only)",
			b.VCPUs, b.MemoryMiB, b.DiskMiB)
	}
	return model.Spec{StartPoint: b.ID, Shape: shape}, nil
}

func viewTag(t *store.Tag) apitype.Template {
	name, tag, _ := strings.Cut(t.Name, ":")
	return apitype.Template{
		Name: name, Tag: tag, Tenant: t.NamedBy, Build: t.ID, Size: apitype.Size(t.Shape), UpdatedAt: t.UpdatedAt.UTC(),
		Snapshot: t.Kind == model.KindSnapshot,
	}
}

// Templates lists all that the caller can start from, or those of one name.
func (s *Service) Templates(ctx context.Context, c Caller, name string) (*apitype.TemplateList, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	if name != "" && !taggedName().MatchString(withTag(name)) {
		return nil, noTemplate(name)
	}
	tags, err := s.store.Tags(ctx, c.Tenant, name)
	if err != nil {
		return nil, err
	}
	tags = slices.DeleteFunc(tags, func(t store.Tag) bool { return !c.sees(&t.StartPoint) })
	templates := append(s.builtInTemplates(name, tags), convert(tags, viewTag)...)
	if len(templates) == 0 {
		return nil, noTemplate(name)
	}
	return &apitype.TemplateList{Templates: templates}, nil
}

// Tag points a name's tags at one of the caller's own builds, and returns its id.
func (s *Service) Tag(ctx context.Context, c Caller, name string, tags []string, target string) (string, error) {
	if err := c.Require(User); err != nil {
		return "", err
	}
	names, err := taggedNames(name, tags)
	if err != nil {
		return "", err
	}
	b, err := s.resolveTemplate(ctx, c, target)
	if err != nil {
		return "", err
	}
	if b.Tenant != c.Tenant || model.BuiltIn(b.ID) {
		return "", invalid("%q is not this tenant's own; build a template from it instead", target)
	}
	defer s.templates.Clear()
	return b.ID, s.cfg.Placer.Retag(ctx, c.actor(), c.Tenant, slices.Compact(names), b.ID)
}

// DeleteTemplate removes one tag, or all of a name's. Sandboxes that were made from it are not touched.
func (s *Service) DeleteTemplate(ctx context.Context, c Caller, name string) error {
	if err := c.Require(User); err != nil {
		return err
	}
	if !taggedName().MatchString(withTag(name)) {
		return noTemplate(name)
	}
	defer s.templates.Clear()
	return s.store.DeleteTags(ctx, c.actor(), c.Tenant, name)
}
