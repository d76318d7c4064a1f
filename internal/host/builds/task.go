package builds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/host/build"
	"github.com/hearth-sandbox/hearth/internal/host/layers"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/snapshot"
)

const builderDiskMiB = 16 << 10

// task is one build.
type task struct {
	*Service
	row   *model.StartPoint
	who   model.Actor
	order hostrpc.BuildOrder
	log   *buildLog

	pinning sync.Mutex
	unpins  []func()
	// builder is the sandbox that the steps run in, once one has needed it.
	builder *model.Sandbox
}

// run changes nothing that a create can see until its last step, which moves the tags.
func (t *task) run(ctx context.Context) error {
	defer t.unpinAll()
	b := t.row
	b.Setup = t.order.Setup
	made, err := t.makeImage(ctx)
	if err != nil {
		return err
	}
	b.Setup.Image = made.Image
	b.Setup.User = cmp.Or(made.User, "root")
	b.Setup.Workdir = made.Workdir
	b.Setup.Env = made.Env
	b.Setup.Docker = made.Docker
	if t.order.Recipe.UseEntrypoint {
		if err := build.UseEntrypoint(&b.Setup); err != nil {
			return err
		}
	}
	if t.isPull() { // its first sandbox boots, and the second makes the snapshot
		b.Setup.Reference = b.PulledImage()
		if t.order.Recipe.Dockerfile == nil {
			b.Setup.Digest = made.Digest
		}
	} else if err := t.takeSnapshot(); err != nil {
		return err
	}
	if err := t.stage(ctx); err != nil {
		return err
	}
	if !t.isPull() {
		fmt.Fprintln(t.log, "Tagging it as", strings.Join(b.Names, ", "))
	}
	t.finishLog(ctx)
	return t.cfg.Control.TagBuild(ctx, t.who, b)
}

// finishLog must come before the build's end, at which readers stop. A log that is refused does not fail its build.
func (t *task) finishLog(ctx context.Context) {
	_ = t.daemon.RetryUntilAnswered(func() error { return t.log.flush(context.WithoutCancel(ctx)) })
}

// isPull reports whether the result is stored as an image, under the image's own name. So is a Compose service's.
func (t *task) isPull() bool { return t.row.PulledImage() != "" }

func (t *task) takeSnapshot() error {
	fmt.Fprintln(t.log, "Booting the template to take its snapshot")
	_, err := t.cfg.Images.MakeTemplate(t.row, t.row.Shape, func(data []byte) { _, _ = t.log.Write(data) })
	return err
}

// pin keeps an artifact until the build has been recorded.
func (t *task) pin(name string) {
	t.pinning.Lock()
	defer t.pinning.Unlock()
	t.unpins = append(t.unpins, t.cfg.Artifacts.Pin(name))
}

func (t *task) unpinAll() {
	for _, unpin := range t.unpins {
		unpin()
	}
}

// stage shares the image and records it, so that hosts can warm the build before its tags move.
func (t *task) stage(ctx context.Context) error {
	artifacts := t.cfg.Artifacts
	image, err := artifacts.Get(snapshot.Image, t.row.Setup.Image)
	if err != nil {
		return err
	}
	t.row.Shared = artifacts.Bucket != nil
	t.row.Platform = image.Platform
	t.row.StoredBytes = image.Size()
	t.row.Artifacts = []string{image.Name}
	t.row.SharedBytes = map[string]int64{}
	for _, ref := range image.Layers {
		part, err := artifacts.Get(ref.Kind, ref.Name)
		if err != nil {
			return err
		}
		t.row.Artifacts = append(t.row.Artifacts, ref.Name)
		if ref.Kind == snapshot.Layer {
			t.row.SharedBytes[ref.Name] = part.Size()
		}
	}
	if err := artifacts.PushWithRequired(ctx, snapshot.Image, image.Name); err != nil {
		return err
	}
	return t.cfg.Control.StageBuild(ctx, t.row)
}

func (t *task) makeImage(ctx context.Context) (model.Setup, error) {
	owner, err := t.owner(ctx, t.row.Tenant)
	if err != nil {
		return model.Setup{}, err
	}
	job := build.Job{Recipe: t.order.Recipe, Owner: owner, Log: t.log}
	job.Layers = &layers.Store{Artifacts: t.cfg.Artifacts, Pin: t.pin, Admit: t.cfg.Disk.Admit}
	job.Template = func(id string) (*model.Setup, error) { return t.setupOf(ctx, id) }
	if t.order.Parent != "" {
		job.Parent, err = t.setupOf(ctx, t.order.Parent)
		if err != nil {
			return model.Setup{}, err
		}
	}
	access, closeIdle, err := t.access(t.row.Tenant, t.login)
	if err != nil {
		return model.Setup{}, err
	}
	defer closeIdle()
	job.Access = access
	job.Access.Logf = job.Logf
	job.Access.Login = t.login

	defer t.deleteBuilder(ctx)
	job.Sandbox = func(image string, offline bool) (*wire.Client, error) {
		t.deleteBuilder(ctx)
		return t.createBuilder(ctx, image, offline)
	}
	return t.cfg.Builder.Run(ctx, job)
}

func (t *task) setupOf(ctx context.Context, id string) (*model.Setup, error) {
	b, err := t.cfg.Images.StartPoint(ctx, id)
	if err != nil {
		return nil, err
	}
	return &b.Setup, nil
}

// login prefers the request's credentials, for the registry that they are meant for.
// It fills in the secrets that their password names, if those are bound to that registry.
func (t *task) login(ctx context.Context, repository string) (*authn.Basic, error) {
	registry, _, _ := strings.Cut(repository, "/")
	given := t.order.Recipe.CredentialsFor(registry)
	if given == nil {
		return t.storedLogin(ctx, t.row.Tenant, repository)
	}
	secret := func(name string) (egress.Secret, error) {
		return t.cfg.Network.Secret(ctx, model.SecretRef{Tenant: t.row.Tenant, Name: name})
	}
	password, err := egress.Expand(given.Password, registry, secret)
	if err != nil {
		return nil, err
	}
	return &authn.Basic{Username: given.Username, Password: password}, nil
}

// createBuilder has the sandbox placed like any other, so that the tenant's limits, policy and audit log cover it.
func (t *task) createBuilder(ctx context.Context, image string, offline bool) (*wire.Client, error) {
	b := t.row
	want := &model.Sandbox{
		Tenant:    b.Tenant,
		Template:  b.Names[0],
		Spec:      model.Spec{StartPoint: b.ID, Shape: b.Shape},
		OnTimeout: "delete",
		Metadata:  map[string]string{"hearth.build": b.ID},
		Options:   model.Options{Builder: true},
		Network:   b.Setup.Network,
	}
	if offline {
		want.Network = []byte(`{"default":"deny"}`)
	}
	want.DiskMiB = max(want.DiskMiB, builderDiskMiB)
	t.cfg.Sandboxes.ExpectBuilder(b.ID, image)
	claim := model.Claim{Sandbox: want, Who: t.who, TimeoutMS: buildTimeout.Milliseconds(), Flexible: true}
	builder, err := t.cfg.Control.CreateBuilder(ctx, claim)
	if err != nil {
		return nil, err
	}
	t.builder = builder
	guest, err := t.cfg.Sandboxes.Guest(ctx, builder.ID)
	if err != nil {
		return nil, errors.New("the build's sandbox has ended")
	}
	return guest, nil
}

func (t *task) deleteBuilder(ctx context.Context) {
	t.cfg.Sandboxes.ForgetBuilder(t.row.ID)
	if t.builder != nil {
		_ = t.cfg.Control.DeleteBuilder(context.WithoutCancel(ctx), t.builder) // otherwise the sweep does
		t.builder = nil
	}
}
