package sandboxes

import (
	"bytes"
	"context"

	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
)

// EnforcePolicy implements hostrpc.Sandboxes.
func (s *Service) EnforcePolicy(ctx context.Context, ref hostrpc.Ref) error {
	sb, _, err := s.resolve(ctx, ref)
	if err != nil {
		return err
	}
	return s.refreshPolicy(ctx, sb)
}

// refreshPolicy takes up a live sandbox's row if that is newer, and connects it again if its policy has changed.
func (s *Service) refreshPolicy(ctx context.Context, sb *sandbox) error {
	sb.rebinding.Lock()
	defer sb.rebinding.Unlock()
	row, err := s.control.Sandbox(ctx, sb.id)
	if err != nil || row == nil {
		return err
	}
	started := row.State == lifecycle.Running || row.State == lifecycle.Paused // an ended one's row has no policy
	if !started || row.Generation != sb.generation || row.Revision <= sb.row.Load().Revision {
		return nil
	}
	if last := sb.row.Swap(row); !bytes.Equal(last.Network, row.Network) {
		s.connect(sb.inst.Link, row)
	}
	return nil
}

// reconnectAll puts every sandbox that has an owner under the present ceilings.
func (s *Service) reconnectAll() {
	for _, sb := range s.inPhase(binding, live) {
		sb.rebinding.Lock()
		if row := sb.row.Load(); row != nil {
			s.connect(sb.inst.Link, row)
		}
		sb.rebinding.Unlock()
	}
}
