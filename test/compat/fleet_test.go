//go:build compat

package compat

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/node/postgres"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// hostKind says how a fleet's hosts reach the control plane.
type hostKind string

const (
	joined       hostKind = "a joined host"
	withDatabase hostKind = "a host that has the database"
)

// fleet is an API node and a host, with an object store and a shared volume folder.
type fleet struct {
	kind      hostKind
	database  string
	api, host *node
	// spareAPI and spare are an API node and a host that only today's code starts.
	spareAPI, spare *node
}

func newFleet(t *testing.T, kind hostKind, flags ...string) *fleet {
	f := &fleet{kind: kind, database: startPostgres(t)}
	trusted := []string{"--database-url", f.database, "--master-key-file", filepath.Join(t.TempDir(), "master.key")}
	hostFlags := slices.Concat(flags, []string{
		"--object-store", StartBucket(t).URL, "--object-store-region", BucketRegion, "--volume-dir", t.TempDir(),
	})
	f.api = newNode(t, "api", slices.Concat(flags, trusted)...)
	f.spareAPI = newNode(t, "api", slices.Concat(flags, trusted)...)
	if kind == joined {
		hostFlags = append(hostFlags, "--join", f.api.URL)
	} else {
		hostFlags = append(hostFlags, trusted...)
	}
	f.host = newNode(t, "host", hostFlags...)
	f.spare = newNode(t, "host", hostFlags...)
	return f
}

func (f *fleet) start(t *testing.T, release version) *node {
	if f.kind == withDatabase {
		f.host.start(t, release)
		f.api.start(t, release)
		return f.api
	}
	f.api.startWithoutHosts(t, release)
	request := client.JoinTokenRequest{ExpiresSeconds: new(24 * 3600)}
	token := Must(f.api.connect(t, adminKey).CreateJoinToken(ctx, request))(t).Token
	f.spare.Args = append(f.spare.Args, "--join-token", token)
	// Later starts of this host have only what it has stored.
	withoutToken := f.host.Args
	f.host.Args = slices.Concat(withoutToken, []string{"--join-token", token})
	f.host.start(t, release)
	f.host.Args = withoutToken
	f.awaitReady(t)
	return f.api
}

func (f *fleet) upgrade(t *testing.T) {
	f.host.stop(t)
	f.api.stop(t)
	f.api.startWithoutHosts(t, today)
	f.host.start(t, today)
	f.awaitReady(t)
}

func (f *fleet) awaitReady(t *testing.T) {
	probe := f.api.connect(t, "")
	Eventually(t, "the fleet is ready", func() bool { return probe.Ready(ctx) == nil })
}

func (f *fleet) moveToSpare(t *testing.T) {
	f.spare.start(t, today)
	drained := Must(f.api.connect(t, adminKey).Drain(ctx, f.host.id(t), true))(t)
	require.Empty(t, drained.Failed)
}

// startPostgres returns the URL of an empty database that belongs to no node.
func startPostgres(t *testing.T) string {
	dir := Must(os.MkdirTemp("/var/tmp", "hearth-compat"))(t)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.Chmod(dir, 0o711)) // Postgres runs as its own user
	server := &postgres.Server{Dir: filepath.Join(dir, "data"), RunDir: dir, Log: slog.Default()}
	t.Cleanup(func() { assert.NoError(t, server.Stop()) })
	require.NoError(t, server.Start(ctx))
	return server.URL()
}
