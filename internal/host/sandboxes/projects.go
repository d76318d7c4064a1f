package sandboxes

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/netns"
)

// peersOf returns the other services of a sandbox's Compose project that are on this host.
func (s *Service) peersOf(sb *sandbox) []*sandbox {
	own := sb.row.Load()
	if own == nil || !own.IsPinned() {
		return nil
	}
	return slices.DeleteFunc(s.inPhase(binding, live), func(other *sandbox) bool {
		row := other.row.Load()
		return row == nil || row.ID == own.ID || row.Tenant != own.Tenant ||
			!row.IsPinned() || row.Options.Member.Project != own.Options.Member.Project
	})
}

func hasRoutes(row *model.Sandbox) bool { return row.IsPinned() && len(row.Options.Member.Routes) > 0 }

// linkToPeers joins a sandbox to those of its peers that are here. Each one that comes later does the same.
func (s *Service) linkToPeers(ctx context.Context, sb *sandbox, member *model.Member) error {
	var all []netns.Route
	byService := map[string][]netns.Route{}
	for _, r := range member.Routes {
		route := netns.Route{Local: r.Local, Remote: r.Remote}
		all = append(all, route)
		byService[r.Service] = append(byService[r.Service], route)
	}
	if err := sb.inst.Slot().AdmitPeers(all); err != nil {
		return err
	}
	unlock, err := s.linking.Lock(ctx, member.Project)
	if err != nil {
		return err
	}
	defer unlock()
	sb.admitsPeers.Store(true)
	for _, peer := range s.peersOf(sb) {
		routes := byService[peer.row.Load().Options.Member.Service]
		if len(routes) == 0 || !peer.admitsPeers.Load() {
			continue
		}
		if err := sb.inst.Slot().Join(peer.inst.Slot(), routes); err != nil && s.phaseOf(peer) != ending {
			return err
		}
	}
	return nil
}

// relink is for a sandbox that has run before. It goes live even without its peers, since it holds its owner's work.
func (s *Service) relink(sb *sandbox, row *model.Sandbox) {
	if err := s.linkToPeers(s.daemon.Context(), sb, row.Options.Member); err != nil {
		s.daemon.Log.Error("cannot link a sandbox to its project's other services", "sandbox", sb.id, "error", err)
	}
	s.goLive(sb)
}

// peersUnusedFor is the shortest time for which a peer has been unused, or own if that is shorter.
func (s *Service) peersUnusedFor(ctx context.Context, sb *sandbox, own time.Duration) time.Duration {
	for _, peer := range s.peersOf(sb) {
		if !peer.suspending.Load() { // that would count as use
			own = min(own, s.unusedFor(ctx, peer))
		}
	}
	return own
}

// connect opens a link under the policy that applies to row.
func (s *Service) connect(link *egress.Link, row *model.Sandbox) {
	if row.Options.Offline {
		offline := *row
		offline.Network = row.Policy()
		row = &offline
	}
	s.cfg.Network.Connect(link, row)
}

// withOwnDefaults lets a service's own user and working directory win over its image's.
func withOwnDefaults(setup model.Setup, row *model.Sandbox) model.Setup {
	setup.User = cmp.Or(row.Options.User, setup.User)
	setup.Workdir = cmp.Or(row.Options.Workdir, setup.Workdir)
	return setup
}
