//go:build compat

package compat

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

const (
	tenantName  = "acme"
	secretValue = "sk-stored-by-the-release"
)

var (
	// withSecretAndVolume asks for a sandbox that uses both.
	withSecretAndVolume = client.CreateRequest{
		Env:      map[string]string{"MADE_BY": "the release"},
		Metadata: map[string]string{"team": "blue"},
		Volumes:  []client.Mount{{Name: "work", Path: "/data"}},
		Network: &client.Network{
			Allow: []string{originName},
			Credentials: []client.Credential{
				{Host: originName, Headers: map[string]string{"Authorization": "Bearer ${secret:TOKEN}"}},
			},
		},
	}
)

// upgrade is what the release stored, for today's code to be checked against.
type upgrade struct {
	origin *origin
	// tenant holds a key that the release made.
	tenant api

	running, paused, suspended *counter
	// inSnapshot is the paused sandbox's process as it was at the snapshot.
	inSnapshot counter

	// images and webhook are nil for a release that has none.
	images  *storedImages
	webhook *storedWebhook

	listings listings
	events   []client.Event
	audit    []client.AuditEntry
}

// installation is the nodes of one cluster.
type installation interface {
	// start returns the node that serves the API.
	start(t *testing.T, release version) *node
	upgrade(t *testing.T)
}

// oneMachine is `hearth up` with its own Postgres, artifacts and volumes.
type oneMachine struct{ node *node }

func (m oneMachine) start(t *testing.T, release version) *node {
	m.node.start(t, release)
	return m.node
}

func (m oneMachine) upgrade(t *testing.T) {
	m.node.stop(t)
	m.node.start(t, today)
}

func TestUpgrade(t *testing.T) {
	parallel(t)
	for _, release := range releases {
		t.Run(release.name+" on one machine", func(t *testing.T) {
			parallel(t)
			u := &upgrade{origin: startOrigin(t)}
			u.storeAndUpgrade(t, release, oneMachine{newNode(t, "up", u.origin.hostFlags...)})
			u.useEverything(t)
		})
		if release.isFirst() {
			continue
		}
		t.Run(release.name+" with a joined host", func(t *testing.T) {
			parallel(t)
			u := &upgrade{origin: startOrigin(t)}
			f := newFleet(t, joined, u.origin.hostFlags...)
			u.storeAndUpgrade(t, release, f)
			// From here on, all that is used comes from the object store and the shared folder.
			step(t, "a new host joins with the old token and takes over", func(t *testing.T) {
				f.moveToSpare(t)
				assert.Equal(t, f.spare.id(t), Must(u.tenant.Get(ctx, u.running.sandbox))(t).Host)
			})
			u.useEverything(t)
		})
	}
}

func (u *upgrade) storeAndUpgrade(t *testing.T, release version, nodes installation) {
	step(t, "the release stores one of everything", func(t *testing.T) {
		u.storeTenant(t, nodes.start(t, release))
		if !release.isFirst() {
			u.webhook = storeWebhook(t, u.tenant, u.origin)
			u.images = storeImages(t, u.tenant, u.origin)
		}
		u.storeSandboxes(t)
		u.record(t, release)
	})
	step(t, "today's code starts on what it left", nodes.upgrade)
	t.Run("everything is listed as before", u.checkListings)
	t.Run("old events and audit entries are served", u.checkEvents)
	step(t, "old sandboxes work", u.checkSandboxes)
}

func (u *upgrade) useEverything(t *testing.T) {
	t.Run("old sandboxes suspend and resume again", u.checkSuspendAgain)
	t.Run("a new sandbox uses the old secret and volume", u.checkNewSandbox)
	t.Run("the old snapshot starts a sandbox", u.checkSnapshot)
	t.Run("folders go in and out through an old agent", u.checkFolders)
	t.Run("an old agent's commands get no id twice", u.checkIDs)
	t.Run("the old template starts a sandbox and is built on", u.checkTemplate)
	if u.images != nil {
		t.Run("the old image and the template on it start with no download", u.images.checkLayers)
		t.Run("the old login pulls", u.images.checkLogin)
		t.Run("old incremental snapshots restore and are saved on", u.images.checkIncremental)
		t.Run("old disks boot", u.images.checkDisks)
	}
	if u.webhook != nil {
		t.Run("the old webhook gets old and new events", func(t *testing.T) { u.webhook.check(t, u.running.sandbox) })
	}
	t.Run("deleting everything frees the tenant's quota", u.checkDelete)
}

func (u *upgrade) storeTenant(t *testing.T, n *node) {
	operator := n.connect(t, adminKey)
	Must(operator.PutTenant(ctx, tenantName, client.TenantRequest{Limits: client.Limits{Sandboxes: new(int64(20))}}))(t)
	key := Must(operator.CreateKey(ctx, client.KeyRequest{Tenant: new(tenantName), Role: "admin", Name: "ci"}))(t)
	c := n.connect(t, key.Key)
	u.tenant = c

	Must(c.PutSecret(ctx, "TOKEN", client.SecretRequest{Value: secretValue, Hosts: []string{originName}}))(t)
	Must(c.CreateVolume(ctx, client.VolumeRequest{Name: "work", SizeMiB: 16}))(t)
	Must(c.WriteVolumeFile(ctx, "work", "notes/first", strings.NewReader("kept")))(t)
	c.build(t, client.BuildRequest{
		Name:       "old",
		Archive:    Must(c.Upload(ctx, busyboxImage(t)))(t).ID,
		Dockerfile: "FROM busybox\nENV LAYER=old\nRUN echo one > /built",
		Size:       Tiny,
	})
}

func (u *upgrade) storeSandboxes(t *testing.T) {
	c := u.tenant
	u.running = startCounter(t, c, c.create(t, withSecretAndVolume).ID, "/data/running")
	u.suspended = startCounter(t, c, c.create(t, withSecretAndVolume).ID, "/data/suspended")
	c.sh(t, u.suspended.sandbox, "echo on disk > ~/file")
	c.suspend(t, u.suspended.sandbox)

	u.paused = startCounter(t, c, c.create(t, client.CreateRequest{Template: "old"}).ID, "/counts")
	Must(c.CreateSnapshot(ctx, u.paused.sandbox, client.SnapshotRequest{Name: "saved"}))(t)
	u.inSnapshot = *u.paused
	c.pause(t, u.paused.sandbox)
}

func (u *upgrade) record(t *testing.T, release version) {
	paths := []string{
		"tenants/" + tenantName, "keys", "secrets", "volumes", "templates/old", "snapshots", "sandboxes",
	}
	if !release.isFirst() {
		u.storeHistory(t)
		u.webhook.awaitRefusal(t)
		paths = append(paths, "images", "builds", "registries", "webhooks", "templates/layered",
			"sandboxes/"+u.running.sandbox+"/history", "egress/refusals")
	}
	u.listings = list(t, u.tenant, paths)
	u.events = followEvents(t, u.tenant, 0).until(t, u.paused.sandbox, "sandbox.pause")
	u.audit = Must(u.tenant.Audit(ctx, client.AuditOptions{}))(t).Entries
	require.GreaterOrEqual(t, len(u.events), 5, "three creates, a suspend and a pause")
	require.Greater(t, len(u.audit), len(u.events))
}

// storeHistory waits for an entry of each kind, since hosts write them in batches.
func (u *upgrade) storeHistory(t *testing.T) {
	u.requireSecretAndVolume(t, u.running.sandbox)
	u.tenant.sh(t, u.running.sandbox, "curl -s http://refused.test/a; curl -sm5 refused.test:22; true")
	u.tenant.sh(t, u.running.sandbox, "echo last")
	Eventually(t, "the history is written", func() bool {
		var hasRequest, hasLastCommand bool
		for _, entry := range Must(u.tenant.History(ctx, u.running.sandbox, ""))(t).Entries {
			hasRequest = hasRequest || entry.Kind == "egress" && entry.Protocol != "dns"
			hasLastCommand = hasLastCommand || strings.Contains(entry.Command, "echo last") && entry.ExitCode != nil
		}
		return hasRequest && hasLastCommand
	})
}

func (u *upgrade) checkListings(t *testing.T) {
	u.listings.assertKept(t, u.tenant)
	assert.Equal(t, "running", u.tenant.state(t, u.running.sandbox))
	assert.Equal(t, "paused", u.tenant.state(t, u.paused.sandbox))
	assert.Equal(t, "suspended", u.tenant.state(t, u.suspended.sandbox))
	assert.Positive(t, Must(u.tenant.Usage(ctx, "", time.Time{}, u.audit[0].Time))(t).Total.SandboxSeconds)
}

func (u *upgrade) checkEvents(t *testing.T) {
	last := u.events[len(u.events)-1]
	assert.Equal(t, u.events, followEvents(t, u.tenant, 0).until(t, last.Sandbox, last.Type))
	assert.Equal(t, u.events[2:], followEvents(t, u.tenant, u.events[1].ID).until(t, last.Sandbox, last.Type))
	entries := Must(u.tenant.Audit(ctx, client.AuditOptions{}))(t).Entries
	for i := range entries {
		entries[i].ActorName = "" // which is not stored, and which the releases do not send
	}
	assert.Subset(t, entries, u.audit)
}

func (u *upgrade) checkSandboxes(t *testing.T) {
	c := u.tenant
	// A client that had seen all of the release's events goes on with today's, and gets none twice.
	events := followEvents(t, c, u.events[len(u.events)-1].ID)
	c.resume(t, u.paused.sandbox)
	c.resume(t, u.suspended.sandbox)
	events.requireHistory(t, u.paused.sandbox, "sandbox.resume")
	events.requireHistory(t, u.suspended.sandbox, "sandbox.resume")

	for _, process := range []*counter{u.running, u.paused, u.suspended} {
		process.requireAlive(t, c)
	}
	u.requireSecretAndVolume(t, u.running.sandbox)
	u.requireSecretAndVolume(t, u.suspended.sandbox)
	assert.Equal(t, "on disk\nthe release", c.sh(t, u.suspended.sandbox, "cat ~/file; echo $MADE_BY"))
}

func (u *upgrade) requireSecretAndVolume(t *testing.T, sandbox string) {
	t.Helper()
	require.Equal(t, "Bearer "+secretValue, u.origin.authorizationFrom(t, u.tenant, sandbox))
	require.Equal(t, "kept", u.tenant.sh(t, sandbox, "cat /data/notes/first"))
}

func (u *upgrade) checkSuspendAgain(t *testing.T) {
	c := u.tenant
	for _, process := range []*counter{u.running, u.paused, u.suspended} {
		c.suspend(t, process.sandbox)
		c.resume(t, process.sandbox)
		process.requireAlive(t, c)
	}
	u.requireSecretAndVolume(t, u.running.sandbox)
	// Each of these files was opened under the release, and has been open since.
	for _, file := range []string{"running", "suspended"} {
		assert.Equal(t, "1\n2\n3\n", c.ReadVolume(t, "work", file), file)
	}
}

func (u *upgrade) checkNewSandbox(t *testing.T) {
	u.requireSecretAndVolume(t, u.tenant.create(t, withSecretAndVolume).ID)
}

func (u *upgrade) checkSnapshot(t *testing.T) {
	sandbox := u.tenant.create(t, client.CreateRequest{Template: "saved"}).ID
	u.inSnapshot.in(sandbox).requireAlive(t, u.tenant)
	assert.Equal(t, "1\n2", u.tenant.sh(t, sandbox, "cat /counts"))
}

func (u *upgrade) checkTemplate(t *testing.T) {
	c := u.tenant
	c.build(t, client.BuildRequest{Name: "new", Dockerfile: "FROM old\nRUN echo two >> /built", Size: Tiny})
	for template, want := range map[string]string{"old": "one\nold", "new": "one\ntwo\nold"} {
		sandbox := c.create(t, client.CreateRequest{Template: template}).ID
		assert.Equal(t, want, c.sh(t, sandbox, "cat /built; echo $LAYER"), template)
	}
}

// checkDelete shows that today's code gives back exactly what the release charged.
func (u *upgrade) checkDelete(t *testing.T) {
	c := u.tenant
	for _, sandbox := range Must(c.List(ctx, client.ListOptions{}))(t).Sandboxes {
		require.NoError(t, c.Delete(ctx, sandbox.ID))
	}
	for _, snapshot := range Must(c.Snapshots(ctx, "", ""))(t).Snapshots {
		require.NoError(t, c.DeleteSnapshot(ctx, snapshot.ID))
	}
	if u.images != nil {
		u.images.deleteAll(t)
	}
	require.NoError(t, c.DeleteTemplate(ctx, "new"))
	require.NoError(t, c.DeleteTemplate(ctx, "old"))
	require.NoError(t, c.DeleteVolume(ctx, "work"))
	Eventually(t, "the tenant uses nothing", func() bool {
		return Must(c.Tenant(ctx, tenantName))(t).Use == client.Use{}
	})
}
