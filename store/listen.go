package store

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

// Topic is the first word of a notification. The other words are ids, and never anything secret.
type Topic string

// The topics.
const (
	Assign   Topic = "assign"   // to a host: these sandboxes are yours
	Ended    Topic = "end"      // to a host: this sandbox, at this generation, no longer is
	Deadline Topic = "deadline" // to a host: these sandboxes expire sooner than they did
	Revoked  Topic = "revoked"  // to a host's relay: drop it
	Ready    Topic = "ready"    // the host has acknowledged these tickets
	Failed   Topic = "failed"   // these tickets' assignments have ended
	Catalog  Topic = "catalog"  // keys, tenants, secrets, pools or templates have changed
	Ports    Topic = "ports"    // this sandbox's settings for its ports have changed
	Dead     Topic = "dead"     // this host's sandboxes have been given up
	// Reconnected is raised locally whenever notifications may have been missed.
	Reconnected Topic = "reconnected"
	// Replaced is raised locally for a subscriber whose host has another one now.
	Replaced Topic = "replaced"

	newEvents  Topic = "events"
	newAPINode Topic = "api"
	floorOut   Topic = "floor-out"
	floorBack  Topic = "floor-back"
)

// listener is the process's one listening connection: Postgres wakes all of them on every NOTIFY.
type listener struct {
	config    *pgx.ConnConfig
	since     atomic.Pointer[time.Time] // nil while it is not connected
	servesAPI bool
	floors    sync.Map // probe id → chan struct{}

	mu          sync.RWMutex
	handlers    map[Topic][]func(ids []string)
	subscribers map[string]*subscriber
	// changed has the hosts whose channels are to be opened or closed, for which interrupt ends the wait.
	changed   map[string]bool
	interrupt context.CancelFunc
}

// On registers fn for a topic of the cluster or of Listen's host. It runs on the listener, and must not block.
func (s *Store) On(topic Topic, fn func(ids []string)) {
	l := &s.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.handlers == nil {
		l.handlers = map[Topic][]func([]string){}
	}
	l.handlers[topic] = append(l.handlers[topic], fn)
}

// Listening reports whether notifications are arriving.
func (s *Store) Listening() bool { return s.listener.since.Load() != nil }

// ListeningFor is how long they have been without a break.
func (s *Store) ListeningFor() time.Duration {
	if since := s.listener.since.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

// Listen delivers notifications until ctx ends. host is the id of this process's host, if it has one.
func (s *Store) Listen(ctx context.Context, host string) {
	backoff := loop.Backoff{First: 50 * time.Millisecond, Max: 2 * time.Second}
	for {
		err := s.listenOnce(ctx, host)
		connectedFor := s.ListeningFor()
		s.listener.since.Store(nil)
		s.early.setSoleNode(false)
		if ctx.Err() != nil {
			s.sockets.setSilent(false) // nothing else would notice that it is back
			return
		}
		s.sockets.setSilent(pgconn.Timeout(err))
		if connectedFor > 0 {
			s.log.Warn("lost the database connection", "error", err)
			for _, pool := range s.pools() {
				pool.Reset()
			}
		}
		if connectedFor > s.timeout/2 {
			backoff.Reset()
		}
		backoff.Wait(ctx)
	}
}

// listenOnce returns when its connection fails.
func (s *Store) listenOnce(ctx context.Context, host string) error {
	cfg := s.listener.config.Copy()
	if err := s.readPassword(ctx, cfg); err != nil {
		return err
	}
	conn, err := pgx.ConnectConfig(ctx, cfg)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	err = within(ctx, s.timeout, func(ctx context.Context) error {
		_, err := conn.Exec(ctx, keepalives+"LISTEN hearth; LISTEN "+pgx.Identifier{hostPrefix + host}.Sanitize())
		if err != nil || !s.listener.servesAPI {
			return err
		}
		return s.joinAPINodes(ctx, conn)
	})
	if err != nil {
		return err
	}
	s.sockets.setSilent(false)
	s.listener.since.Store(new(time.Now()))
	s.listener.resubscribeAll()
	s.dispatch(ctx, host, &pgconn.Notification{Channel: everyone, Payload: string(Reconnected)})
	for {
		update := func(ctx context.Context) error { return s.listener.updateChannels(ctx, conn, host) }
		if err := within(ctx, s.timeout, update); err != nil {
			return err
		}
		heard, err := s.deliver(ctx, conn, host)
		if err == nil && !heard {
			// A connection that is cut is silent too, and so is a primary that has been demoted.
			err = within(ctx, s.timeout, func(ctx context.Context) error { return requireWritable(ctx, conn.PgConn()) })
		}
		if err != nil {
			return err
		}
	}
}

// deliver passes notifications on for a while, or until the subscribers change. It reports whether any came.
func (s *Store) deliver(ctx context.Context, conn *pgx.Conn, host string) (heard bool, _ error) {
	wait, cancel := context.WithTimeout(ctx, s.timeout/4)
	defer cancel()
	s.listener.interruptWith(cancel)
	for {
		n, err := conn.WaitForNotification(wait)
		if err == nil {
			heard = true
			if Topic(n.Payload) == newAPINode && n.PID != conn.PgConn().PID() {
				s.early.setSoleNode(false)
			}
			s.dispatch(ctx, host, n)
			continue
		}
		if wait.Err() != nil && ctx.Err() == nil && !conn.IsClosed() {
			return heard, nil
		}
		return heard, err
	}
}

func within(ctx context.Context, limit time.Duration, fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return fn(ctx)
}

func (s *Store) dispatch(ctx context.Context, ownHost string, n *pgconn.Notification) {
	words := strings.Fields(n.Payload)
	if len(words) == 0 {
		return
	}
	topic, ids := Topic(words[0]), words[1:]
	if topic == floorOut || topic == floorBack {
		s.relayFloor(ctx, topic, ids)
		return
	}
	l := &s.listener
	l.mu.RLock()
	defer l.mu.RUnlock()
	host, forHost := strings.CutPrefix(n.Channel, hostPrefix)
	if !forHost || host == ownHost {
		for _, fn := range l.handlers[topic] {
			fn(ids)
		}
	}
	if sub := l.subscribers[host]; forHost && sub != nil {
		sub.notify(topic, ids)
	}
	if topic == Catalog {
		for _, sub := range l.subscribers {
			sub.notify(topic, nil)
		}
	}
}
