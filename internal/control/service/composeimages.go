package service

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/compose"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

const (
	// builtImages is the repository of the images that projects build. Each one's digest is the hash of all that it is
	// made from, so a second run finds it. It is kept and forgotten as a pulled image is.
	builtImages = "compose.invalid/build"
	// leastBuilderMiB is for a service whose own limit was never meant for its build.
	leastBuilderMiB = 1024
)

// imageSearch finds the images of a project's services, and notes what it takes to get those that are missing.
type imageSearch struct {
	*Service
	caller  Caller
	uploads []apitype.ComposeNeed
	starts  []func(context.Context) (*model.StartPoint, error)
}

// imageOf returns nil if the image is not there yet.
func (f *imageSearch) imageOf(
	ctx context.Context, service *compose.Service, size apitype.Size,
) (*model.StartPoint, error) {
	image, err := f.baseOf(ctx, service, size)
	for _, copied := range service.Copies {
		if image == nil {
			break
		}
		req := apitype.BuildRequest{From: image.ID, Dockerfile: "COPY . " + copied.Dir + "/"}
		image, err = f.built(ctx, req, copied.Archive, size)
	}
	return image, err
}

// baseOf lets a template win over an image of the same name, as a Dockerfile's FROM does.
func (f *imageSearch) baseOf(
	ctx context.Context, service *compose.Service, size apitype.Size,
) (*model.StartPoint, error) {
	if service.Build != nil {
		return f.built(ctx, service.Build.Request, service.Build.Context, size)
	}
	template, err := f.templateBehind(ctx, f.caller, service.Image)
	if template != nil || err != nil {
		return template, err
	}
	name, err := parseImage(service.Image)
	if err != nil {
		return nil, err
	}
	image, err := f.stored(ctx, name)
	if image == nil && err == nil {
		f.starts = append(f.starts, func(ctx context.Context) (*model.StartPoint, error) {
			return f.startPull(ctx, f.caller, name, pullIfAbsent)
		})
	}
	return image, err
}

func (f *imageSearch) stored(ctx context.Context, name imageName) (*model.StartPoint, error) {
	known, err := f.knownImage(ctx, f.caller, name)
	if known == nil {
		return nil, err
	}
	f.refreshIfDue(f.caller, name, known)
	return known.build, nil
}

func (f *imageSearch) built(
	ctx context.Context, req apitype.BuildRequest, files compose.Archive, size apitype.Size,
) (*model.StartPoint, error) {
	if files.Digest == "" {
		return nil, invalid("the input %q has no digest", files.Need.Key)
	}
	req.Context = files.Digest // until it is known whether the upload is needed
	plan, err := f.planBuild(ctx, f.caller, req)
	if err != nil {
		return nil, err
	}
	// The context's digest is the caller's word, so what a member builds serves only that member.
	hash := requestHash(req, plan.Dockerfile.Templates, f.caller.scope().Owner)
	name := imageName(builtImages + "@sha256:" + hash)
	if image, err := f.stored(ctx, name); image != nil || err != nil {
		return image, err
	}
	if files.Upload == "" {
		files.Need.Upload = true
		f.uploads = append(f.uploads, files.Need)
		return nil, nil
	}
	plan.Dockerfile.Context = files.Upload
	plan.CacheScope = f.caller.scope().Owner
	order, _, err := f.orderFor(ctx, f.caller, plan)
	if err != nil {
		return nil, err
	}
	f.starts = append(f.starts, func(ctx context.Context) (*model.StartPoint, error) {
		return f.startImage(ctx, f.caller, name, pullIfAbsent, f.builderShape(size), order)
	})
	return nil, nil
}

func (s *Service) builderShape(size apitype.Size) apitype.Shape {
	shape := fillShape(size, s.cfg.BaseShape)
	shape.MemoryMiB = max(shape.MemoryMiB, leastBuilderMiB)
	return shape
}

// next tells the caller what to do about the missing images.
func (f *imageSearch) next(ctx context.Context) (*apitype.ComposeReply, error) {
	if len(f.uploads) > 0 {
		slices.SortFunc(f.uploads, func(a, b apitype.ComposeNeed) int { return cmp.Compare(a.Key, b.Key) })
		return &apitype.ComposeReply{Needs: slices.Compact(f.uploads)}, nil
	}
	reply := &apitype.ComposeReply{}
	for _, start := range f.starts {
		b, err := start(ctx)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(reply.Builds, b.ID) {
			reply.Builds = append(reply.Builds, b.ID)
		}
	}
	return reply, nil
}

// inService says which service an error is about, and keeps its code.
func inService(name string, err error) error {
	if err == nil {
		return nil
	}
	cause := *fault.From(err)
	if cause.Code == fault.Internal {
		return err
	}
	cause.Message = fmt.Sprintf("service %s: %s", name, cause.Message)
	return &cause
}
