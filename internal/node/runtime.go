package node

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/host"
	"github.com/hearth-sandbox/hearth/internal/host/build"
	"github.com/hearth-sandbox/hearth/internal/host/debian"
	"github.com/hearth-sandbox/hearth/internal/host/disk"
	"github.com/hearth-sandbox/hearth/internal/host/images"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/host/layers"
	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/snapshot"
)

var errSlowBoot = errors.New("a test guest did not boot in time")

// chooseRuntime keeps to the runtime that the data folder has used, and otherwise takes the first that really boots.
func (n *Node) chooseRuntime(ctx context.Context, cfg *host.Config) error {
	opts := n.opts
	if opts.Runtime == "auto" && n.info.Runtime != "" && !n.mayChooseAgain() {
		opts.Runtime = n.info.Runtime
	}
	if n.info.Runtime != "" && opts.Runtime != n.info.Runtime && n.hasSandboxes() {
		return fmt.Errorf("sandboxes from %s are still here; run `hearth down` before changing the runtime",
			n.info.Runtime)
	}
	candidates, err := n.runtimes(opts, filepath.Join(n.runDir(), "vmm"))
	if err != nil {
		return err
	}
	mirrors, err := layers.ParseMirrors(n.opts.RegistryMirrors)
	if err != nil {
		return err
	}
	puller := &layers.Puller{Index: cfg.Control, Insecure: n.opts.InsecureRegistries, Mirrors: mirrors}
	cfg.Builder = &build.Builder{Dir: n.path("builds"), Artifacts: n.artifacts, Puller: puller}
	cache := debian.Cache{Dir: n.opts.CacheDir, Log: n.log, AllowOutdated: true}
	templates := &builtIns{cache: cache, artifacts: n.artifacts}
	cfg.BuiltIn = templates.image
	if n.info.Runtime == "" {
		defer templates.buildBaseEarly(ctx)()
	}
	for i, runtime := range candidates {
		err = n.tryRuntime(ctx, cfg, runtime)
		if err == nil {
			keptForItsData := opts.Runtime != n.opts.Runtime
			n.info.FellBack = i > 0 || keptForItsData && n.info.FellBack
			n.info.Runtime = runtime.Name()
			n.info.Kit = cfg.Kit
			return n.saveInfo()
		}
		if ctx.Err() != nil || i == len(candidates)-1 {
			return fmt.Errorf("%s does not work here (see `hearth doctor`): %w", runtime.Name(), err)
		}
		n.log.Warn(runtime.Name()+" does not work here; using "+candidates[i+1].Name(), "cause", err)
	}
	return err
}

// mayChooseAgain reports whether the folder's runtime was a second choice that no sandbox or snapshot needs.
func (n *Node) mayChooseAgain() bool {
	if !n.info.FellBack || n.startedFull {
		return false
	}
	isSaved := func(a *snapshot.Artifact) bool { return !images.IsTemplate(a.Name) }
	hasSnapshots := slices.ContainsFunc(n.artifacts.List(snapshot.Snapshot), isSaved)
	return !n.hasSandboxes() && !hasSnapshots && n.artifacts.Bucket == nil
}

// installKit falls back on the last start's kit if the disk has no room for a copy of the programs.
// Only a node that is running can delete what fills it.
func (n *Node) installKit(ctx context.Context, runtime vmm.Runtime) (*snapshot.Artifact, error) {
	hasLast := n.info.Kit != "" && n.info.Runtime == runtime.Name()
	if !hasLast || !n.startedFull {
		kit, err := n.artifacts.AddKit(func(dir string) error { return runtime.Kit(ctx, dir) })
		if !hasLast || !disk.IsFull(err) {
			return kit, err
		}
	}
	n.log.Warn("the disk is full, so new sandboxes get the last start's programs until the next start")
	return n.artifacts.Get(snapshot.Kit, n.info.Kit)
}

func (n *Node) tryRuntime(ctx context.Context, cfg *host.Config, runtime vmm.Runtime) error {
	kit, err := n.installKit(ctx, runtime)
	if err != nil {
		return err
	}
	cfg.Kit = kit.Name
	cfg.Launcher, err = n.launcher(runtime)
	if err != nil {
		return err
	}
	if runtime.Name() == n.info.Runtime {
		return nil
	}
	image, err := cfg.BuiltIn(ctx, model.BaseBuild)
	if err != nil {
		return err
	}
	if _, err := cfg.Launcher.Recover(nil); err != nil {
		return err
	}
	smallest := apitype.Shape{VCPUs: 1, MemoryMiB: 128, DiskMiB: 64}
	parts := instance.Parts{Kit: cfg.Kit, Image: image, Shape: smallest}
	err = n.probe(ctx, cfg.Launcher, parts)
	if errors.Is(err, errSlowBoot) { // a cold cache or a busy moment says nothing of the machine
		n.log.Warn("trying " + runtime.Name() + " once more, because its test guest was slow to boot")
		return n.probe(ctx, cfg.Launcher, parts)
	}
	return err
}

// probe boots a guest, because a /dev/kvm that opens proves nothing.
func (n *Node) probe(ctx context.Context, launcher *instance.Launcher, parts instance.Parts) error {
	limit := n.opts.Placement.StartTimeout / 10
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("%w (%s)", errSlowBoot, limit))
	defer cancel()
	guest, err := launcher.Boot(ctx, "probe", parts)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err != nil {
		return err
	}
	return guest.Destroy()
}
