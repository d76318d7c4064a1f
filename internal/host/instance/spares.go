package instance

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

const (
	spareCount = 2
	// spareDelay keeps a replacement from competing with the start that took the last one.
	spareDelay   = 100 * time.Millisecond
	spareTimeout = time.Minute
)

// spares are instances whose runtime is running but has no guest yet. Any image can take one of its vCPU count.
type spares struct {
	mu    sync.Mutex
	ready []*Instance
	// asked has the vCPU counts of the latest starts, which the spares are to match.
	asked [spareCount]int
	// changed is raised after each of those starts.
	changed loop.Signal
}

func (s *spares) add(in *Instance) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ready = append(s.ready, in)
}

// take returns nil if there is none that fits.
func (s *spares) take(kit string, vcpus int) *Instance {
	s.mu.Lock()
	defer s.mu.Unlock()
	copy(s.asked[1:], s.asked[:])
	s.asked[0] = vcpus
	s.changed.Raise()
	fits := func(in *Instance) bool { return in.Parts.Kit == kit && in.Parts.Shape.VCPUs == vcpus }
	i := slices.IndexFunc(s.ready, fits)
	if i < 0 {
		return nil
	}
	in := s.ready[i]
	s.ready = slices.Delete(s.ready, i, i+1)
	return in
}

// review takes out the spares that nobody has asked for lately, and lists the vCPU counts that lack one.
func (s *spares) review() (unwanted []*Instance, missing []int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	unwanted = s.ready
	s.ready = nil
	for _, asked := range s.asked {
		vcpus := max(asked, 1)
		i := slices.IndexFunc(unwanted, func(in *Instance) bool { return in.Parts.Shape.VCPUs == vcpus })
		if i < 0 {
			missing = append(missing, vcpus)
			continue
		}
		s.ready = append(s.ready, unwanted[i])
		unwanted = slices.Delete(unwanted, i, i+1)
	}
	return unwanted, missing
}

func (s *spares) takeAll() []*Instance {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := s.ready
	s.ready = nil
	return all
}

func destroyAll(instances []*Instance) {
	for _, in := range instances {
		_ = in.Destroy() // FreeLeftovers, or the next daemon, tries again
	}
}

// RunSpares keeps runtimes of one kit started for the starts that clients wait for, until ctx ends.
// It returns at once if the kit cannot start one ahead.
func (l *Launcher) RunSpares(ctx context.Context, kit string) {
	defer func() { destroyAll(l.spares.takeAll()) }()
	for {
		changed := l.spares.changed.Next()
		// No other failure is reported here: a start then does without a spare, and reports the cause.
		if err := l.topUpSpares(ctx, kit); errors.Is(err, errors.ErrUnsupported) {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
		if !loop.Sleep(ctx, spareDelay) {
			return
		}
	}
}

func (l *Launcher) topUpSpares(ctx context.Context, kit string) error {
	unwanted, missing := l.spares.review()
	destroyAll(unwanted)
	for _, vcpus := range missing {
		in, err := l.assemble("spare-"+ident.New(), Parts{Kit: kit, Shape: apitype.Shape{VCPUs: vcpus}})
		if err != nil {
			return err
		}
		if err := in.prestart(ctx); err != nil {
			return errors.Join(err, in.Destroy())
		}
		l.spares.add(in)
	}
	return nil
}

func (in *Instance) prestart(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, spareTimeout)
	defer cancel()
	if err := in.Parts.write(in.cfg.Dir); err != nil { // its folder may be renamed, and must still name its cgroup
		return err
	}
	if err := in.cfg.Group.CreateSpare(in.limits().MilliCPUs); err != nil {
		return err
	}
	defer in.promoteLater().Stop()
	in.cfg.Prestarted, err = in.launcher.Runtime.Prestart(ctx, in.cfg)
	return err
}

// fromSpare gives a spare its name and parts, or returns nil. Its cgroup keeps the old
// name, because v2 cannot rename one and moving a process costs more than a spare saves.
func (l *Launcher) fromSpare(name string, p Parts) *Instance {
	spare := l.spares.take(p.Kit, p.Shape.VCPUs)
	if spare == nil {
		return nil
	}
	select {
	case <-spare.cfg.Prestarted.Done():
		_ = spare.Destroy()
		return nil
	default:
	}
	if err := os.Rename(spare.cfg.Dir, l.folder(name)); err != nil {
		_ = spare.Destroy()
		return nil
	}
	defer spare.unpin()
	p.Slot = spare.Parts.Slot
	p.Group = spare.Parts.Group
	in := l.newInstance(name, p)
	in.cfg.Prestarted = spare.cfg.Prestarted
	return in
}
