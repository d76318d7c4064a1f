package faults

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// checker compares a healed cluster with the model. It is a worker whose calls must all succeed.
type checker struct {
	*worker
	db *pgx.Conn
	// lost maps each sandbox that was ever lost to the reason.
	lost map[string]string
}

// withChecker gives fn a deadline, so that a call that hangs fails the test with its history.
func (r *faultRun) withChecker(fn func(*checker)) {
	calls, cancel := context.WithTimeout(ctx, 5*Patience)
	defer cancel()
	c := &checker{worker: r.newWorker(calls, 0, 0), db: Must(pgx.Connect(calls, r.host.DatabaseURL(r.t)))(r.t)}
	defer c.close()
	defer c.db.Close(ctx)
	c.name = "check"
	c.serial = int(time.Now().UnixMilli() % 1e9)
	fn(c)
}

// prepare makes the tenants, and a small template with a warm pool.
func (r *faultRun) prepare() {
	t, n := r.t, r.host
	r.prepareImages()
	upload := Must(n.Upload(ctx, Tar(t, Busybox(t)...)))(t)
	n.MustBuild(t, client.BuildRequest{Name: steadyTemplate, Dockerfile: "FROM scratch\nCOPY . /", Context: upload.ID})
	Must(n.SetPool(ctx, steadyTemplate, client.PoolRequest{Min: Scaled(2, 1)}))(t)
	// The first snapshot uploads the runtime's programs. This one stays, and so keeps them in the bucket.
	sb := Must(n.Create(ctx, client.CreateRequest{Template: steadyTemplate, TimeoutSeconds: new(lifetime)}))(t)
	Must(n.CreateSnapshot(ctx, sb.ID, client.SnapshotRequest{}))(t)
	require.NoError(t, n.Delete(ctx, sb.ID))
	for _, tenant := range faultTenants {
		Must(n.PutTenant(ctx, tenant, client.TenantRequest{}))(t)
	}
}

func (r *faultRun) check() {
	r.withChecker(func(c *checker) {
		require.NoError(c.t, c.putTenant(passingTenant))
		c.awaitNone("in a passing state", c.passingStates)
		c.checkLosses()
		c.checkVolumes()
		c.checkSandboxes()
		c.checkSnapshots()
		c.checkTemplates()
		c.checkImages()
		c.checkLosses()
		c.model.excuses.Delete(loss{"", "host_died"})
		c.model.excuses.Delete(loss{"", "memory_pressure"})
		c.displaced = len(c.column(`
			SELECT sandbox FROM events WHERE type = 'sandbox.suspend' AND detail = 'memory_pressure'`))
		c.checkLeaks()
	})
}

// checkEmptied deletes all that the run has made, after which nothing of it may remain.
func (r *faultRun) checkEmptied() {
	r.withChecker(func(c *checker) {
		for _, tenant := range faultTenants {
			c.emptyTenant(tenant, func(*sandboxModel) bool { return false })
			for _, name := range faultImages {
				_ = c.deleteImage(tenant, RegistryHost+"/"+name) // it may not have it
			}
		}
		// A fork whose maker died keeps its snapshot for a minute, which is made to have passed.
		Must(c.db.Exec(ctx, `UPDATE builds SET released_at = released_at - interval '1 min' WHERE kind = 'fork'`))(c.t)
		c.awaitNone("left after all was deleted", func() []string {
			return c.column(`
				SELECT 'sandbox ' || id FROM sandboxes WHERE deleted_at IS NULL
				UNION ALL SELECT 'volume ' || id FROM volumes
				UNION ALL SELECT kind || ' ' || id FROM builds
					WHERE status = 'ready' AND (tenant <> '' OR released_at IS NOT NULL)`)
		})
		c.checkLeaks()
	})
}

// awaitNone gives the cluster time to mend what find returns.
func (c *checker) awaitNone(what string, find func() []string) {
	c.t.Helper()
	// What is left waits for a timer, which a busy machine does not slow.
	limit := Scaled(45*time.Second, Patience)
	start := time.Now()
	found := find()
	if len(found) > 0 {
		c.journal.add("waiting for what is %s: %s", what, strings.Join(found, "; "))
	}
	for len(found) > 0 && time.Since(start) < limit {
		time.Sleep(Scaled(200*time.Millisecond, 2*time.Second))
		found = find()
	}
	if len(found) > 0 {
		c.violation("still %s after %s: %s", what, limit, strings.Join(found, "; "))
	}
}

func (c *checker) column(sql string) []string {
	rows := Must(c.db.Query(ctx, sql))(c.t)
	return Must(pgx.CollectRows(rows, pgx.RowTo[string]))(c.t)
}

func (c *checker) passingStates() []string {
	const expiring = `(released_at IS NULL OR state = 'suspended' AND options ? 'displaced')
		AND expires_at < now() + interval '1 day'`
	// A suspend on timeout that has failed is not tried again for half a minute, so it is called off.
	for _, id := range c.column(`SELECT id FROM sandboxes WHERE on_timeout = 'suspend' AND ` + expiring) {
		_, _ = c.host.Update(c.ctx, id, client.UpdateRequest{TimeoutSeconds: new(lifetime)})
	}
	return c.column(`
		SELECT 'sandbox ' || id || ' is ' || state FROM sandboxes WHERE state IN ('creating', 'resuming')
		UNION ALL SELECT 'sandbox ' || id || ' has timed out, or was for a build' FROM sandboxes WHERE ` + expiring + `
		UNION ALL SELECT 'build ' || id || ' is building' FROM builds WHERE status = 'building'
		UNION ALL SELECT 'tag ' || name || ' is moving' FROM tags WHERE next IS NOT NULL`)
}

// checkLosses reads the events, since a worker may have deleted a lost sandbox.
// A create that was refused and taken back because its mount failed has lost nothing.
func (c *checker) checkLosses() {
	rows := Must(c.db.Query(ctx, `
		SELECT id, sandbox, detail FROM events e
		WHERE type = 'sandbox.lose' AND NOT (detail = 'volume_failed' AND EXISTS (
			SELECT FROM events later WHERE later.sandbox = e.sandbox AND type = 'sandbox.abandon' AND later.id > e.id))
		ORDER BY id`))(c.t)
	var id int64
	var l loss
	c.lost = map[string]string{}
	Must(pgx.ForEachRow(rows, []any{&id, &l.Sandbox, &l.Reason}, func() error {
		c.lost[l.Sandbox] = l.Reason
		if id > c.model.lastEvent && !c.model.excused(l) {
			c.violation("sandbox %s was lost as %q, which no fault justifies", l.Sandbox, l.Reason)
		}
		c.model.lastEvent = max(c.model.lastEvent, id)
		return nil
	}))(c.t)
}

// as returns a client of the tenant, or of the root.
func (c *checker) as(tenant string) *client.Client {
	view := Must(client.New(c.url, c.key))(c.t)
	view.ActAs = tenant
	key := [2]string{c.url, tenant}
	if c.clients[key] == nil {
		c.clients[key] = view
	}
	return c.clients[key]
}

// compare reports an object that is listed and should not be, or the reverse. It returns whether it is listed.
func (c *checker) compare(kind string, o *object, listed bool) bool {
	switch {
	case listed && o.deleted.Load():
		c.violation("%s %s is listed after its deletion was acknowledged", kind, o.id)
	case !listed && !o.mayBeGone(time.Now()):
		c.violation("%s %s was acknowledged, and is gone", kind, o.id)
	case listed:
		o.existence.reset(present)
		return true
	}
	return false
}

func (c *checker) checkSandboxes() {
	listed := map[string]client.Sandbox{}
	for _, sb := range Must(c.as("").List(c.ctx, client.ListOptions{Limit: 1000}))(c.t).Sandboxes {
		listed[sb.ID] = sb
	}
	for _, sb := range c.model.sandboxes.takeAll() {
		seen, isListed := listed[sb.id]
		delete(listed, sb.id)
		if !isListed && c.lost[sb.id] != "" && sb.tenant == passingTenant {
			continue
		}
		if !c.compare("sandbox", sb.object, isListed) {
			continue
		}
		c.model.sandboxes.add(sb)
		if seen.State == "lost" {
			c.discard(sb)
			continue
		}
		if seen.Reason == "memory_pressure" {
			c.checkDisplaced(sb)
		} else if !sb.state.allows(seen.State, time.Now()) {
			c.violation("sandbox %s is %s, and should be one of %q", sb.id, seen.State, sb.state.values(time.Now()))
		}
		c.checkContent(sb, sb.content)
		sb.state.reset("running")
	}
	candidates := c.model.unclearSandboxes.takeAll()
	for _, seen := range listed {
		c.checkUnacknowledged(seen, candidates)
	}
}

// discard leaves a lost sandbox of the passing tenant, which must not pass to the next one of that name.
func (c *checker) discard(sb *sandboxModel) {
	if sb.tenant != passingTenant {
		require.NoError(c.t, c.deleteSandbox(sb))
	}
}

// checkUnacknowledged explains a sandbox by a call that got no clear answer. It must be whole all the same.
func (c *checker) checkUnacknowledged(seen client.Sandbox, candidates []*sandboxModel) {
	var contents []content
	var sb *sandboxModel
	for _, candidate := range candidates {
		if candidate.label != seen.Metadata["label"] {
			continue
		}
		contents = append(contents, candidate.content)
		if candidate.id == "" {
			sb = candidate
		}
	}
	if sb == nil {
		c.violation("sandbox %s, labelled %v, is listed, and no call explains it", seen.ID, seen.Metadata)
		return
	}
	sb.id = seen.ID
	if seen.State != "lost" {
		c.checkContent(sb, contents...)
	}
	require.NoError(c.t, c.deleteSandbox(sb))
}

// checkContent wakes a sandbox, which must then hold one of the contents and have its volumes mounted.
func (c *checker) checkContent(sb *sandboxModel, contents ...content) {
	script := contentScript
	want := ""
	for _, v := range sb.mounts {
		script += fmt.Sprintf("\nread -r line < %s%s; echo $line", v.mountPath(), nameFile)
		want += v.id + "\n"
	}
	start := time.Now()
	out, err := c.wakeAndRun(sb, script)
	if err != nil {
		if c.model.excused(loss{sb.id, "crashed"}) {
			return
		}
		c.violation("sandbox %s does not work: %v", sb.id, err)
		return
	}
	out, mounted := strings.CutSuffix(out, want)
	if !mounted {
		c.violation("sandbox %s should have the volumes %q mounted, and says %q", sb.id, want, out)
		return
	}
	if !slices.ContainsFunc(contents, func(one content) bool { return one.differenceFrom(out, start) == "" }) {
		c.violation("sandbox %s: %s", sb.id, contents[0].differenceFrom(out, start))
	}
}

// wakeAndRun allows for a suspend or a pause that its host is still carrying out for a caller who has gone.
func (c *checker) wakeAndRun(sb *sandboxModel, script string) (out string, err error) {
	for range 3 {
		if err := c.resume(sb); err != nil {
			return "", err
		}
		out, err = c.runScript(sb, script, "read")
		if !client.IsCode(err, "sandbox_not_running") && !client.IsCode(err, "interrupted") {
			break
		}
	}
	return out, err
}

func (c *checker) checkSnapshots() {
	listed := map[string]client.Snapshot{}
	for _, s := range Must(c.as("").Snapshots(c.ctx, "", ""))(c.t).Snapshots {
		if s.Tenant != "" {
			listed[s.ID] = s
		}
	}
	for _, s := range c.model.snapshots.takeAll() {
		_, isListed := listed[s.id]
		delete(listed, s.id)
		if c.compare("snapshot", s.object, isListed) {
			c.model.snapshots.add(s)
			c.checkSnapshot(s, s.content)
		}
	}
	candidates := c.model.unclearSnapshots.takeAll()
	for _, seen := range listed {
		var contents []content
		var s *snapshotModel
		for _, candidate := range candidates {
			if candidate.sandbox == seen.Sandbox {
				contents = append(contents, candidate.content)
				s = candidate
			}
		}
		if s == nil {
			c.violation("snapshot %s of sandbox %s is listed, and no call explains it", seen.ID, seen.Sandbox)
			continue
		}
		s.id = seen.ID
		c.checkSnapshot(s, contents...)
		require.NoError(c.t, c.as(s.tenant).DeleteSnapshot(c.ctx, s.id))
	}
}

func (c *checker) checkSnapshot(s *snapshotModel, contents ...content) {
	if slices.ContainsFunc(s.mounts, func(v *volumeModel) bool { return v.deleted.Load() }) {
		return // nothing can start from it any more
	}
	c.withSandbox(s.tenant, s.id, s.content, func(sb *sandboxModel) { c.checkContent(sb, contents...) })
}

func (c *checker) withSandbox(tenant, template string, holds content, fn func(*sandboxModel)) {
	sb := newSandboxModel(tenant, c.unique(), holds)
	sb.request = client.CreateRequest{Template: template, TimeoutSeconds: new(lifetime)}
	if err := c.sendCreate(sb); err != nil {
		c.violation("nothing starts from %s: %v", template, err)
		return
	}
	fn(sb)
	require.NoError(c.t, c.deleteSandbox(sb))
}

func (c *checker) checkTemplates() {
	for _, tenant := range faultTenants {
		marker := ""
		if len(c.ownTemplates(tenant)) > 0 {
			c.withSandbox(tenant, rebuiltTemplate, content{}, func(sb *sandboxModel) {
				marker = strings.TrimSpace(Must(c.runScript(sb, "cat /marker", "read the marker of"))(c.t))
			})
		}
		template := c.model.templates[tenant]
		if !template.allows(marker, time.Now()) {
			c.violation("the template of %s is %q, and not one of %q", tenant, marker, template.values(time.Now()))
		}
		template.reset(marker)
	}
}

func (c *checker) ownTemplates(tenant string) []client.Template {
	return slices.DeleteFunc(Must(c.as(tenant).Templates(c.ctx))(c.t).Templates, func(t client.Template) bool {
		return t.Tenant != tenant || t.UpdatedAt.IsZero()
	})
}

// nameFile holds its volume's name, by which a sandbox shows that it has the volume mounted.
const nameFile = "/name"

func (c *checker) checkVolumes() {
	listed := map[string]bool{}
	for _, tenant := range faultTenants {
		for _, v := range Must(c.as(tenant).Volumes(c.ctx))(c.t).Volumes {
			listed[v.Name] = true
		}
	}
	for _, v := range c.model.unclearVolumes.takeAll() {
		if listed[v.id] {
			c.model.volumes.add(v)
		}
	}
	for _, v := range c.model.volumes.takeAll() {
		if c.compare("volume", v.object, listed[v.id]) {
			c.model.volumes.add(v)
			c.checkVolumeFiles(v)
		} else {
			v.deleted.Store(true)
		}
		delete(listed, v.id)
	}
	for name := range listed {
		c.violation("volume %s is listed, and no call explains it", name)
	}
}

func (c *checker) checkVolumeFiles(v *volumeModel) {
	api := c.as(v.tenant)
	Must(api.WriteVolumeFile(c.ctx, v.id, nameFile, strings.NewReader(v.id+"\n")))(c.t)
	for key, value := range v.files.Range {
		path, file := key.(string), value.(*register)
		text := c.readVolumeFile(v, path)
		line, _, _ := strings.Cut(text, "\n")
		if !file.allows(line, time.Now()) {
			c.violation("%s in volume %s holds %q, and not one of %q", path, v.id, line, file.values(time.Now()))
		}
		if slices.Contains(uploadedFiles, path) && line != "" && text != uploadBody(line) {
			c.violation("%s in volume %s has %d bytes, and is not the whole of %s", path, v.id, len(text), line)
		}
	}
}

// readVolumeFile returns nothing for a file that is missing.
func (c *checker) readVolumeFile(v *volumeModel, path string) string {
	body, err := c.as(v.tenant).ReadVolumeFile(c.ctx, v.id, path)
	if client.IsCode(err, "file_not_found") {
		return ""
	}
	require.NoError(c.t, err)
	defer body.Close()
	return string(Must(io.ReadAll(body))(c.t))
}
