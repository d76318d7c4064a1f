package faults

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// operation is something that a user does. It tells the model what it asks for before it asks, and then the outcome.
type operation struct {
	name string
	// weight is its share of a worker's turns.
	weight int
	run    func(*worker) error
}

var operations = []operation{
	{"create", 3, (*worker).createPlain},
	{"create with volumes", 3, (*worker).createWithVolumes},
	{"create from a snapshot", 2, (*worker).createFromSnapshot},
	{"create from a build", 1, (*worker).createFromBuild},
	{"create from an image", 2, (*worker).createFromImage},
	{"pull", 1, (*worker).pullAgain},
	{"delete an image", 1, (*worker).deleteAnyImage},
	{"roll back", 2, (*worker).rollBack},
	{"hold a command across rollbacks", 1, onSandbox((*worker).holdAcrossRollbacks)},
	{"write", 10, onSandbox((*worker).writeFile)},
	{"write much", 3, onSandbox((*worker).writeMuch)},
	{"write through a mount", 4, (*worker).writeThroughMount},
	{"read", 6, onSandbox((*worker).readContent)},
	{"pause", 2, onSandbox((*worker).pause)},
	{"suspend", 4, onSandbox((*worker).suspend)},
	{"resume", 7, (*worker).resumeSleeper},
	{"fork", 2, onSandbox((*worker).fork)},
	{"snapshot", 2, onSandbox((*worker).snapshot)},
	{"delete a snapshot", 1, (*worker).deleteAnySnapshot},
	{"delete", 1, onSandbox((*worker).deleteSandbox)},
	{"expire", 1, onSandbox((*worker).expire)},
	{"create a volume", 2, (*worker).createAnyVolume},
	{"upload to a volume", 4, (*worker).upload},
	{"delete a volume", 1, (*worker).deleteAnyVolume},
	{"build", Scaled(1, 0), (*worker).build},
	{"delete a template", 1, (*worker).deleteAnyTemplate},
	{"recreate a tenant", 1, (*worker).recreateTenant},
}

// These keep a check short. Whoever would pass one deletes an object first.
var (
	maxSandboxes = Scaled(8, 3)
	maxSnapshots = Scaled(2, 1)
)

const maxVolumesEach = 2

func onSandbox(run func(*worker, *sandboxModel) error) func(*worker) error {
	return func(w *worker) error {
		sb := PickOne(w.random, w.model.sandboxes.live(""))
		if sb == nil {
			return errNothingToDo
		}
		return run(w, sb)
	}
}

func (w *worker) anyTenant() string { return PickOne(w.random, faultTenants) }

func (w *worker) makeRoom(count int) error {
	for {
		live := w.model.sandboxes.live("")
		if len(live)+count <= maxSandboxes {
			return nil
		}
		if err := w.deleteSandbox(PickOne(w.random, live)); err != nil {
			return err
		}
	}
}

func (w *worker) createPlain() error { return w.createFromTemplate(w.anyTenant(), steadyTemplate, nil) }

func (w *worker) createFromBuild() error {
	tenant := PickOne(w.random, w.tenantsWithTemplate())
	if tenant == "" {
		return errNothingToDo
	}
	return w.createFromTemplate(tenant, rebuiltTemplate, nil)
}

func (w *worker) createWithVolumes() error {
	tenant := w.anyTenant()
	if len(w.model.volumes.live(tenant)) < maxVolumesEach {
		if err := w.createVolume(tenant); err != nil {
			return err
		}
	}
	return w.createFromTemplate(tenant, steadyTemplate, w.model.volumes.live(tenant))
}

func (w *worker) createFromTemplate(tenant, template string, mounts []*volumeModel) error {
	tag := w.unique()
	req := client.CreateRequest{Template: template, Env: map[string]string{"TAG": tag}}
	for _, v := range mounts {
		req.Volumes = append(req.Volumes, client.Mount{Name: v.id, Path: v.mountPath()})
	}
	return w.create(tenant, req, newContent(tag, mounts))
}

func (w *worker) createFromSnapshot() error {
	s := PickOne(w.random, w.model.snapshots.live(""))
	if s == nil {
		return errNothingToDo
	}
	return w.create(s.tenant, client.CreateRequest{Template: s.id}, s.copyAt(time.Now()))
}

func (w *worker) create(tenant string, req client.CreateRequest, c content) error {
	if err := w.makeRoom(1); err != nil {
		return err
	}
	sb := newSandboxModel(tenant, w.unique(), c)
	req.TimeoutSeconds = new(lifetime)
	req.Metadata = map[string]string{"label": sb.label}
	if w.random.IntN(2) == 0 {
		req.IdempotencyKey = sb.label
	}
	sb.request = req
	err := w.sendCreate(sb)
	result := outcomeOf(err)
	if result == unclear && req.IdempotencyKey != "" {
		// The model allows one sandbox for both requests.
		w.url = PickOne(w.random, w.urls)
		err = w.sendCreate(sb)
	}
	switch {
	case err == nil:
		w.model.sandboxes.add(sb)
	case result == unclear:
		w.model.unclearSandboxes.add(sb)
	}
	return err
}

func (w *worker) sendCreate(sb *sandboxModel) error {
	req := sb.request
	what := fmt.Sprintf("create %s from %s, with %v and the key %q",
		sb.label, req.Template+req.Image, req.Volumes, req.IdempotencyKey)
	return w.call(sb.tenant, what, func(c *client.Client) error {
		made, err := c.Create(w.ctx, req)
		if err != nil {
			return err
		}
		sb.id = made.ID
		sb.acknowledged = time.Now()
		w.journal.add("%s is %s, from %s", sb.label, sb.id, made.Source)
		return nil
	})
}

// fileOutcome allows for a write that was cut after the guest had all of it.
func fileOutcome(err error) outcome {
	if err == nil {
		return applied
	}
	return unclear
}

func (w *worker) writeFile(sb *sandboxModel) error {
	index, value := w.random.IntN(len(guestFiles)), w.unique()
	finish := sb.files[index].begin(value)
	err := w.callSandbox(sb, fmt.Sprintf("write %s to %s in", value, guestFiles[index]), func(c *client.Client) error {
		file := client.FileRef{Sandbox: sb.id, Path: guestFiles[index]}
		return ErrorOf(c.WriteFile(w.ctx, file, strings.NewReader(value), ""))
	})
	finish(fileOutcome(err))
	return err
}

// writeMuch makes the sandbox's next pack one that is loaded on demand.
func (w *worker) writeMuch(sb *sandboxModel) error {
	_, err := w.runScript(sb, "busybox dd if=/dev/urandom of=/much bs=1M count=5", "write much in")
	return err
}

// writeThroughMount uses each name once, because a fork repeats what its parent was in the middle of.
func (w *worker) writeThroughMount() error {
	hasNoMount := func(sb *sandboxModel) bool { return len(sb.mounts) == 0 }
	sb := PickOne(w.random, slices.DeleteFunc(w.model.sandboxes.live(""), hasNoMount))
	if sb == nil {
		return errNothingToDo
	}
	v, value := PickOne(w.random, sb.mounts), w.unique()
	script := fmt.Sprintf("echo %s 1<> %s/%[1]s", value, v.mountPath())
	finish := v.file("/" + value).begin(value)
	_, err := w.runScript(sb, script, script+" in")
	finish(fileOutcome(err))
	return err
}

func (w *worker) runScript(sb *sandboxModel, script, what string) (stdout string, _ error) {
	err := w.callSandbox(sb, what, func(c *client.Client) error {
		result, err := c.Run(w.ctx, sb.id, client.CommandRequest{Shell: script, TimeoutSeconds: lifetime})
		if err != nil {
			return err
		}
		if result.ExitCode == nil || *result.ExitCode != 0 {
			return fmt.Errorf("the command failed: %s", result.Stderr)
		}
		stdout = result.Stdout
		return nil
	})
	return stdout, err
}

// contentScript prints the env's tag and each of guestFiles, a line each. It starts no process.
var contentScript = `echo "$TAG"; for f in ` + strings.Join(guestFiles, " ") +
	`; do line=; [ ! -e $f ] || read -r line < $f; echo "$line"; done`

func (w *worker) readContent(sb *sandboxModel) error {
	start := time.Now()
	out, err := w.runScript(sb, contentScript, "read")
	if err != nil {
		return err
	}
	if difference := sb.differenceFrom(out, start); difference != "" {
		w.violation("%s: sandbox %s: %s", w.name, sb.id, difference)
	}
	return nil
}

// differenceFrom says how the output of contentScript departs from the model, if it does.
func (c content) differenceFrom(out string, since time.Time) string {
	lines := strings.Split(out, "\n")
	if len(lines) != len(c.files)+2 || lines[0] != c.tag {
		return fmt.Sprintf("its env and files are %q, and its env should be %q", out, c.tag)
	}
	for i, file := range c.files {
		if !file.allows(lines[i+1], since) {
			return fmt.Sprintf("%s holds %q, and should hold one of %q", guestFiles[i], lines[i+1], file.values(since))
		}
	}
	return ""
}

func (w *worker) changeState(sb *sandboxModel, what, state string, request func(*client.Client) error) error {
	finish := sb.state.begin(state)
	err := w.callSandbox(sb, what, request)
	result := outcomeOf(err)
	if client.IsCode(err, "conflict") || client.IsCode(err, "sandbox_not_running") {
		result = optional // another call may have undone it before the reply was made
	}
	finish(result)
	return err
}

func (w *worker) pause(sb *sandboxModel) error {
	return w.changeState(sb, "pause", "paused", func(c *client.Client) error { return ErrorOf(c.Pause(w.ctx, sb.id)) })
}

// rescue runs a call which, if it succeeds, keeps an earlier timeout from deleting the sandbox.
func rescue(sb *sandboxModel, call func() error) error {
	finish := sb.existence.begin(present)
	err := call()
	finish(fileOutcome(err))
	return err
}

// keepsMemory is mostly true. The model has only files, which must be kept either way.
func (w *worker) keepsMemory() *bool { return new(w.random.IntN(4) > 0) }

func (w *worker) suspend(sb *sandboxModel) error {
	req := client.SuspendRequest{Memory: w.keepsMemory()}
	request := func(c *client.Client) error { return ErrorOf(c.SuspendWith(w.ctx, sb.id, req)) }
	return rescue(sb, func() error { return w.changeState(sb, "suspend", "suspended", request) })
}

func (w *worker) resumeSleeper() error {
	isAwake := func(sb *sandboxModel) bool { return slices.Equal(sb.state.values(time.Now()), []string{"running"}) }
	sb := PickOne(w.random, slices.DeleteFunc(w.model.sandboxes.live(""), isAwake))
	if sb == nil {
		return errNothingToDo
	}
	return w.resume(sb)
}

func (w *worker) resume(sb *sandboxModel) error {
	req := client.ResumeRequest{TimeoutSeconds: new(lifetime), Memory: w.keepsMemory()}
	request := func(c *client.Client) error {
		return ErrorOf(c.Resume(w.ctx, sb.id, req))
	}
	err := rescue(sb, func() error { return w.changeState(sb, "resume", "running", request) })
	if client.IsCode(err, "snapshot_unusable") && !sb.mayBeGone(time.Now()) {
		w.violation("%s: nothing has damaged the snapshot of sandbox %s: %v", w.name, sb.id, err)
	}
	return err
}

func (w *worker) fork(parent *sandboxModel) error {
	count := 1 + w.random.IntN(2)
	start := time.Now()
	var children []client.Sandbox
	err := w.callSandbox(parent, fmt.Sprint("fork ", count, " from"), func(c *client.Client) error {
		list, err := c.Fork(w.ctx, parent.id, client.ForkRequest{Count: &count, TimeoutSeconds: new(lifetime)})
		if err == nil {
			children = list.Sandboxes
		}
		return err
	})
	if outcomeOf(err) == rejected {
		return err
	}
	for i := range count {
		child := newSandboxModel(parent.tenant, parent.label, parent.copyAt(start))
		if err != nil {
			w.model.unclearSandboxes.add(child)
			continue
		}
		child.id = children[i].ID
		w.journal.add("%s is a fork of %s", child.id, parent.id)
		w.model.sandboxes.add(child)
	}
	if err == nil {
		_ = w.makeRoom(0) // otherwise the next create does
	}
	return err
}

func (w *worker) snapshot(sb *sandboxModel) error {
	if len(w.model.snapshots.live("")) >= maxSnapshots {
		if err := w.deleteAnySnapshot(); err != nil {
			return err
		}
	}
	s, err := w.takeSnapshot(sb)
	if err == nil {
		w.model.snapshots.add(s)
	}
	return err
}

// takeSnapshot leaves it to its caller to add the snapshot to the model, and so to let other workers have it.
func (w *worker) takeSnapshot(sb *sandboxModel) (*snapshotModel, error) {
	start := time.Now()
	var id string
	err := w.callSandbox(sb, "snapshot", func(c *client.Client) error {
		made, err := c.CreateSnapshot(w.ctx, sb.id, client.SnapshotRequest{Memory: w.keepsMemory()})
		if err == nil {
			id = made.ID
		}
		return err
	})
	s := &snapshotModel{object: newObject(sb.tenant), content: sb.copyAt(start), sandbox: sb.id}
	s.id = id
	switch outcomeOf(err) {
	case applied:
		w.journal.add("%s is a snapshot of %s", s.id, sb.id)
	case unclear:
		w.model.unclearSnapshots.add(s)
	}
	return s, err
}

func (w *worker) deleteAnySnapshot() error {
	s := PickOne(w.random, w.model.snapshots.live(""))
	if s == nil {
		return errNothingToDo
	}
	return w.deleteSnapshot(s)
}

func (w *worker) deleteSnapshot(s *snapshotModel) error {
	return w.remove(s.object, "delete the snapshot", func(c *client.Client) error {
		return c.DeleteSnapshot(w.ctx, s.id)
	})
}

func (w *worker) deleteSandbox(sb *sandboxModel) error {
	return w.remove(sb.object, "delete", func(c *client.Client) error { return c.Delete(w.ctx, sb.id) })
}

// expire gives a sandbox one more second, and succeeds if it then sees the timeout take effect.
func (w *worker) expire(sb *sandboxModel) error {
	sb.hadShortTimeout.Store(true)
	action := PickOne(w.random, []string{"delete", "suspend"})
	request := func(c *client.Client) error {
		return ErrorOf(c.Update(w.ctx, sb.id, client.UpdateRequest{TimeoutSeconds: new(1), OnTimeout: &action}))
	}
	var err error
	if action == "suspend" {
		sb.state.begin("suspended")(unclear)
		err = w.callSandbox(sb, "suspend in a second", request)
	} else {
		finish := sb.existence.begin(gone)
		err = w.callSandbox(sb, "delete in a second", request)
		result := outcomeOf(err)
		if result == applied {
			result = optional // a later suspend or resume comes first, or fails
		}
		finish(result)
	}
	if err != nil {
		return err
	}
	return w.poll(Scaled(3*time.Second, 20*time.Second), func() bool {
		var now *client.Sandbox
		err := w.callSandbox(sb, "get", func(c *client.Client) (err error) {
			now, err = c.Get(w.ctx, sb.id)
			return err
		})
		if client.IsCode(err, "sandbox_not_found") {
			sb.deleted.Store(true)
			return true
		}
		return err == nil && now.State == "suspended"
	})
}
