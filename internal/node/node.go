package node

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/control/relay"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/host/clonefs"
	"github.com/hearth-sandbox/hearth/internal/host/lazyfs"
	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/hostrpc/peer"
	"github.com/hearth-sandbox/hearth/internal/lib/seal"
	"github.com/hearth-sandbox/hearth/placement"
	"github.com/hearth-sandbox/hearth/snapshot"
	"github.com/hearth-sandbox/hearth/store"
)

// Runtimes returns the runtimes that opts allows, best first. runDir is theirs to use.
type Runtimes func(opts Options, runDir string) ([]vmm.Runtime, error)

// Node is a running process.
type Node struct {
	opts     Options
	info     Info
	runtimes Runtimes
	log      *slog.Logger
	port     *net.TCPListener
	cert     *certificate
	metrics  *prometheus.Registry
	store    *store.Store
	identity *peer.Identity
	keys     *seal.Keyring
	tokenKey []byte
	gateway  *egress.Gateway
	placer   *placement.Placer
	service  *service.Service
	relay    *relay.Relay
	// outbound carries the control plane's own requests for tenants: to webhooks and to token endpoints.
	outbound *egress.Gateway
	// control and signer are the cluster as this node's host sees it. Only a joined host has a signer.
	control hostrpc.ControlPlane
	signer  egress.Signer
	// artifacts and volumeFolders are set on a host once it has found its own cluster.
	artifacts     *snapshot.Store
	volumeFolders []string
	disks         *clonefs.FS
	lazy          *lazyfs.FS
	revoked       chan error
	ready         atomic.Bool
	// startedFull is set if the start needed the disk's reserve.
	startedFull bool
	// undo is run once, in reverse.
	undo []func() error
}

// Info describes the node.
func (n *Node) Info() Info { return n.info }

// Revoked gets an error if the cluster shuts this host out.
func (n *Node) Revoked() <-chan error { return n.revoked }

// Stop ends the process's work. Sandboxes keep running, for the next start to adopt.
func (n *Node) Stop() error {
	n.ready.Store(false)
	return n.undoTo(0)
}

// undoTo stops all but the first parts that were started.
func (n *Node) undoTo(kept int) (err error) {
	for _, undo := range slices.Backward(n.undo[kept:]) {
		err = errors.Join(err, undo())
	}
	n.undo = n.undo[:kept]
	return err
}

func (n *Node) onStop(fn func() error) { n.undo = append(n.undo, fn) }

// background runs fn until Stop reaches it, and has Stop wait for it.
func (n *Node) background(fn func(context.Context)) {
	ctx, cancel := context.WithCancelCause(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		fn(ctx)
	}()
	n.onStop(func() error {
		cancel(errStopping)
		<-done
		return nil
	})
}
