// Package store is all of Hearth's SQL. Tables are the truth and a
// notification is a hint: listeners read again after a reconnect and on a slow timer.
//
// Its Go names are promised to nobody, and may change in any commit.
package store

import (
	"log/slog"
	"time"

	"github.com/hearth-sandbox/hearth/internal/lib/batch"
)

// Store is a connection to one cluster's database.
type Store struct {
	log          *slog.Logger
	timeout      time.Duration
	passwordFile string
	// The create path has connections of its own: it never queues behind other work, and its plans stay cached.
	db, claims, acks, reports *pool
	sockets                   sockets
	listener                  listener
	early                     *earlyAcks
	readiness                 readiness
	changes                   batch.Batcher[request, outcome]
}
