//go:build compat

package compat

import (
	"context"
	"errors"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// collectorPasses is time for two passes of a release's collectors of artifacts and volumes.
const collectorPasses = 10 * time.Second

// saysToUpgrade matches a message from which an operator can tell that a node is too old.
var saysToUpgrade = regexp.MustCompile(`(?i)(newer|older|earlier|later) release|upgrade (this|the)`)

// oldNodes is a release's fleet, which is left running while today's code migrates its database.
type oldNodes struct {
	*fleet
	release version

	running, suspended *counter
	snapshot           string
	inSnapshot         counter
	// created has the sandboxes whose create was answered while old nodes ran.
	created []string
}

// TestOldNodesLoseNothing asks that an old node says that it is too old, and that its sandboxes wait for its upgrade.
func TestOldNodesLoseNothing(t *testing.T) {
	parallel(t)
	for _, release := range releases {
		for _, kind := range []hostKind{withDatabase, joined} {
			if kind == joined && release.isFirst() {
				continue
			}
			t.Run(release.name+" with "+string(kind), func(t *testing.T) {
				parallel(t)
				o := &oldNodes{fleet: newFleet(t, kind), release: release}
				step(t, "the release stores its work", o.store)
				step(t, "its nodes run on after the migration", o.runOn)
				step(t, "they are restarted", o.restart)
				t.Run("they are replaced and nothing is lost", o.replace)
			})
		}
	}
}

func (o *oldNodes) store(t *testing.T) {
	c := o.start(t, o.release).connect(t, adminKey)
	Must(c.CreateVolume(ctx, client.VolumeRequest{Name: "work", SizeMiB: 16}))(t)
	withVolume := client.CreateRequest{Volumes: []client.Mount{{Name: "work", Path: "/data"}}}
	o.running = startCounter(t, c, c.create(t, withVolume).ID, "/data/counts")
	o.suspended = startCounter(t, c, c.create(t, client.CreateRequest{}).ID, "/tmp/counts")
	o.snapshot = Must(c.CreateSnapshot(ctx, o.suspended.sandbox, client.SnapshotRequest{}))(t).ID
	o.inSnapshot = *o.suspended
	c.suspend(t, o.suspended.sandbox)
}

func (o *oldNodes) runOn(t *testing.T) {
	// A host that could be taken for dead would be, long before the collectors have passed.
	o.spareAPI.Args = append(o.spareAPI.Args, "--host-timeout=1s")
	o.spareAPI.startWithoutHosts(t, today)
	collected := time.After(collectorPasses)
	o.tryToWork(t, o.api)
	o.tryToWork(t, o.spareAPI)
	<-collected
	awaitComplaint(t, o.api)
	if o.kind == withDatabase { // a joined host hears only from its relay, which is as old
		awaitComplaint(t, o.host)
	}
	o.spareAPI.stop(t)
}

func awaitComplaint(t *testing.T, n *node) {
	t.Helper()
	Eventually(t, n.String()+" says that it is too old", func() bool {
		return saysToUpgrade.MatchString(n.NewestLog())
	})
}

func (o *oldNodes) restart(t *testing.T) {
	o.restartOld(t, o.api)
	o.api.stop(t)
	// A joined host cannot see the schema, so it learns what it does from its relay.
	o.api.startWithoutHosts(t, today)
	o.restartOld(t, o.host)
}

// restartOld requires that the release says why it exits or waits.
func (o *oldNodes) restartOld(t *testing.T, n *node) {
	n.stop(t)
	n.launch(t, o.release)
	awaitComplaint(t, n)
}

// tryToWork makes calls that write, each of which must succeed or be refused with a reason.
func (o *oldNodes) tryToWork(t *testing.T, n *node) {
	c := n.connect(t, adminKey)
	ctx, cancel := context.WithTimeout(ctx, 5*Patience)
	defer cancel()
	succeeded := func(call string, err error) bool {
		if err != nil {
			t.Logf("%s through %s: %v", call, n, err)
			assertExplained(t, n, err)
		}
		return err == nil
	}

	_, err := c.Run(ctx, o.running.sandbox, client.CommandRequest{Shell: "true"})
	succeeded("a command", err)
	sandbox, err := c.Create(ctx, client.CreateRequest{TimeoutSeconds: new(3600)})
	if succeeded("a create", err) {
		o.created = append(o.created, sandbox.ID)
	}
	_, err = c.Suspend(ctx, o.running.sandbox)
	if succeeded("a suspend", err) {
		_, err = c.Resume(ctx, o.running.sandbox, client.ResumeRequest{})
		succeeded("a resume", err)
	}
}

// assertExplained takes a refusal that has a cause, or a node that has said that it is too old.
func assertExplained(t *testing.T, n *node, err error) {
	t.Helper()
	var refusal *client.Error
	if errors.As(err, &refusal) && refusal.Code != "internal" {
		return
	}
	awaitComplaint(t, n)
}

func (o *oldNodes) replace(t *testing.T) {
	o.host.stop(t)
	o.host.start(t, today)
	o.awaitReady(t)
	c := o.api.connect(t, adminKey)
	for _, process := range []*counter{o.running, o.suspended} {
		if c.state(t, process.sandbox) == "suspended" {
			c.resume(t, process.sandbox)
		}
		process.requireAlive(t, c)
	}
	assert.Equal(t, "1\n2\n", c.ReadVolume(t, "work", "counts"))
	o.inSnapshot.in(c.create(t, client.CreateRequest{Template: o.snapshot}).ID).requireAlive(t, c)
	for _, sandbox := range o.created {
		assert.Equal(t, "alive", c.sh(t, sandbox, "echo alive"))
	}
}
