package service

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/relay"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/recipe"
)

const (
	// defaultPullWait is below the minute after which many clients and proxies give up.
	defaultPullWait = 55
	maxPullWait     = 3600
	// pullRecheck bounds the wait for a notification that was lost.
	pullRecheck    = time.Second
	refreshTimeout = time.Minute
)

// pulledImage is what a node remembers of an image's tag.
type pulledImage struct {
	build   *model.StartPoint
	failure *apitype.LookupFailure
	// triedAt is when a lookup was last begun, in Unix nanoseconds.
	triedAt atomic.Int64
}

// knownImage returns nil for an image that the tenant has not pulled, or that is not the caller's to use.
func (s *Service) knownImage(ctx context.Context, c Caller, image imageName) (*pulledImage, error) {
	known, err := s.images.Get(scopedName{c.Tenant, image.tag()}, func() (*pulledImage, error) {
		tag, err := s.store.Image(ctx, c.Tenant, image.tag())
		if tag == nil {
			return nil, err
		}
		found := &pulledImage{build: &tag.StartPoint, failure: viewLookupFailure(tag.Lookup)}
		found.triedAt.Store(tag.UpdatedAt.UnixNano())
		return found, nil
	})
	if known == nil || !c.sees(known.build) {
		return nil, err
	}
	return known, nil
}

// lookupFailure is for the reply to a create that has succeeded, and so is nil if the image cannot be read.
func (s *Service) lookupFailure(ctx context.Context, c Caller, image imageName) *apitype.LookupFailure {
	known, err := s.knownImage(ctx, c, image)
	if err != nil || known == nil {
		return nil
	}
	return known.failure
}

// resolveImage returns an image's build, and waits for its pull if this is its first use.
func (s *Service) resolveImage(
	ctx context.Context, c Caller, image imageName, wait time.Duration,
) (*model.StartPoint, error) {
	known, err := s.knownImage(ctx, c, image)
	if err != nil {
		return nil, err
	}
	if known != nil {
		s.refreshIfDue(c, image, known)
		return known.build, nil
	}
	b, err := s.startPull(ctx, c, image, pullIfAbsent)
	if err != nil {
		return nil, err
	}
	return s.awaitPull(ctx, image, b.ID, wait)
}

type pullPolicy bool

const (
	pullAlways   pullPolicy = false
	pullIfAbsent pullPolicy = true
)

// startPull joins the pull of the same image that any node has begun for the tenant, if there is one.
func (s *Service) startPull(
	ctx context.Context, c Caller, image imageName, policy pullPolicy,
) (*model.StartPoint, error) {
	if image.isBuilt() {
		return nil, fault.New(apitype.CodePullFailed, "no registry has %s; its Compose project builds it", image)
	}
	order := hostrpc.BuildOrder{Recipe: recipe.Recipe{Image: string(image)}}
	return s.startImage(ctx, c, image, policy, s.cfg.BaseShape, order)
}

// startImage is startPull for any order whose result is to be stored as that image.
func (s *Service) startImage(
	ctx context.Context, c Caller, image imageName, policy pullPolicy, shape apitype.Shape, order hostrpc.BuildOrder,
) (*model.StartPoint, error) {
	host, err := s.pickHost(ctx, c.Tenant)
	if err != nil {
		return nil, err
	}
	pull := &model.StartPoint{
		ID: ident.New(), Tenant: c.Tenant, Kind: model.KindTemplate, Status: model.Waiting,
		Names: []string{image.tag()}, Host: host.ID, Shape: shape,
	}
	if image.isBuilt() { // it has the caller's files
		pull.Owner = c.Owner
	}
	id, err := s.store.AddPull(ctx, c.actor(), pull, bool(policy))
	if err != nil {
		return nil, err
	}
	b, err := s.buildRow(ctx, c, id)
	if err != nil || b.Status != model.Waiting {
		return b, err
	}
	// Whoever finds it waiting starts it, so it does not depend on the node that added it.
	err = s.startBuild(ctx, c, b, order)
	if err != nil && !fault.Is(err, apitype.CodeConflict) {
		return nil, err
	}
	b.Status = model.Building
	return b, nil
}

func (s *Service) awaitPull(
	ctx context.Context, image imageName, id string, wait time.Duration,
) (*model.StartPoint, error) {
	giveUp := time.After(wait)
	for {
		changed := s.catalog.Next()
		b, err := s.store.StartPoint(ctx, id)
		switch {
		case err != nil:
			return nil, err
		case b == nil:
			return nil, unavailable("%s was deleted as it was pulled", image)
		case b.Status == model.Built:
			return b, nil
		case b.Status == model.BuildFailed:
			why := strings.TrimPrefix(b.Error, "cannot get the image: ")
			message := fmt.Sprintf("cannot pull %s: %.1000s", image, why)
			return nil, &fault.Error{Code: apitype.CodePullFailed, Message: message, Build: id}
		}
		select {
		case <-changed:
		case <-time.After(pullRecheck):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-giveUp:
			const advice = "%s is still being pulled; follow GET /v1/builds/%s/events, and then try again"
			message := fmt.Sprintf(advice, image, id)
			return nil, &fault.Error{Code: apitype.CodeImagePulling, Message: message, Build: id}
		}
	}
}

// refreshIfDue has a tag looked up again in the background, so that no create of a known image waits for a registry.
func (s *Service) refreshIfDue(c Caller, image imageName, known *pulledImage) {
	last := known.triedAt.Load()
	if time.Since(time.Unix(0, last)) < s.cfg.ImageRefresh {
		return
	}
	if !known.triedAt.CompareAndSwap(last, time.Now().UnixNano()) {
		return
	}
	go func() {
		if err := s.refresh(s.serving, c, image, known.build); err != nil {
			s.cfg.Log.Warn("cannot look an image up again", "image", image, "tenant", c.Tenant, "error", err)
		}
	}()
}

// refresh looks a tag up unless another node just has, and records a failure.
func (s *Service) refresh(ctx context.Context, c Caller, image imageName, pulled *model.StartPoint) error {
	first, err := s.store.TouchImage(ctx, c.Tenant, image.tag(), s.cfg.ImageRefresh)
	if !first || image.isPinned() {
		return err
	}
	failure := s.followTag(ctx, c, image, pulled)
	if failure == nil {
		return nil
	}
	why := "internal error; the server's log has it"
	if known := fault.From(failure); known.Code != apitype.CodeInternal {
		why = known.Message
	}
	return errors.Join(failure, s.store.FailLookup(ctx, pulled.ID, why))
}

// followTag confirms the image, or starts the pull of what its tag has moved to. That pull records its own failure.
func (s *Service) followTag(ctx context.Context, c Caller, image imageName, pulled *model.StartPoint) error {
	ctx, cancel := context.WithTimeoutCause(ctx, refreshTimeout, unavailable("no host has answered in time"))
	defer cancel()
	host, err := s.pickHost(ctx, c.Tenant)
	if err != nil {
		return err
	}
	repository, err := image.repository()
	if err != nil {
		return err
	}
	lookup := hostrpc.ImageLookup{Tenant: c.Tenant, Image: string(image)}
	lookup.Login, err = relay.Login(ctx, s.store, s.cfg.Keys, c.Tenant, repository)
	if err != nil {
		return err
	}
	digest, err := s.linkTo(host).ResolveImage(ctx, lookup)
	if err != nil {
		return err
	}
	if digest == pulled.Setup.Digest {
		return s.store.ConfirmImage(ctx, pulled.ID)
	}
	_, err = s.startPull(ctx, c, image, pullAlways)
	return err
}
