package everyday

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/hearth-sandbox/hearth/client"
)

// direction says where a feature's input is, and so where its result must be.
type direction int

const (
	nowhere direction = iota
	inwards
	outwards
	// within leaves the input in the sandbox.
	within
)

type feature struct {
	name      string
	hasSizes  bool
	isFolder  bool
	direction direction
	// saves marks a feature that gets a sandbox of its own, with the folder in it, and a snapshot of that.
	saves     bool
	onDesktop bool
	// before and after, if set, surround each sample, and are not timed.
	before, after func(*run, *job) error
}

var features = []feature{
	{name: "run"},
	{name: "exec"},
	{name: "upload", hasSizes: true, direction: inwards},
	{name: "stdin", hasSizes: true, direction: inwards},
	{name: "download", hasSizes: true, direction: outwards},
	{name: "stdout", hasSizes: true, direction: outwards},
	{name: "port", hasSizes: true, direction: outwards},
	{name: "upload_dir", hasSizes: true, isFolder: true, direction: inwards},
	{name: "download_dir", hasSizes: true, isFolder: true, direction: outwards},
	{name: "list", hasSizes: true, isFolder: true, direction: within},
	{name: "untar", hasSizes: true, isFolder: true, direction: within},
	{name: "grep", hasSizes: true, isFolder: true, direction: within},
	{name: "snapshot", hasSizes: true, isFolder: true, saves: true},
	{name: "suspend_resume", hasSizes: true, isFolder: true, saves: true},
	{name: "fork", hasSizes: true, isFolder: true, saves: true},
	{name: "rollback", hasSizes: true, isFolder: true, saves: true},
	{name: "changes", hasSizes: true, isFolder: true, saves: true},
	{name: "browser", onDesktop: true},
	{name: "screenshot", onDesktop: true},
	{name: "click", onDesktop: true},
	{name: "compose", before: (*run).writeSettings},
	{name: "credentials", before: (*run).writeSettings, after: (*run).removeCredentials},
	{name: "entrypoint", before: (*run).buildWithCommand},
}

// job is one sample. The drivers read it as JSON.
type job struct {
	Feature string `json:"feature"`
	Sandbox string `json:"sandbox"`
	// Local is a path on the host, and Remote one where the way leads. One has the input, and the other does not exist.
	Local    string `json:"local"`
	Remote   string `json:"remote"`
	Snapshot string `json:"snapshot"`
	// Name is that of the run's own secret and template.
	Name string `json:"name"`

	// scratch is a path beside Remote that does not exist.
	scratch string
	input   string
	host    *place
	place   *place
}

func (r *run) prepare(f feature, in *input, w *way) (j *job, err error) {
	r.jobs++
	j = &job{Feature: f.name, Sandbox: r.sandbox.ID, input: in.file, host: r.ways[0].place, place: w.place}
	if f.isFolder {
		j.input = in.folder
	}
	j.Name = "everyday" + r.sandbox.ID
	j.Local = fmt.Sprint(r.dir, "/local", r.jobs)
	j.scratch = fmt.Sprint(w.place.dir, "/remote", r.jobs)
	j.Remote = j.scratch
	switch {
	case f.before != nil:
		err = f.before(r, j)
	case f.onDesktop:
		j.Sandbox, err = r.desktop()
	case f.saves:
		err = r.prepareSaved(j)
	case f.direction == inwards:
		j.Local = j.input
	case f.direction != nowhere:
		j.Remote, err = w.place.copyOf(in)
		j.Remote += "/" + filepath.Base(j.input)
	}
	return j, err
}

// desktop is made only if a row needs it, since a host may have to build its template first.
func (r *run) desktop() (string, error) {
	if r.desktopID != "" {
		return r.desktopID, nil
	}
	sb, err := r.c.Create(r.ctx, client.CreateRequest{Template: "desktop"})
	if err != nil {
		return "", err
	}
	r.desktopID = sb.ID
	r.later(func() { _ = r.c.Delete(r.ctx, sb.ID) })
	return sb.ID, nil
}

// prepareSaved makes a sandbox that has the folder, saves it, and then adds one file.
func (r *run) prepareSaved(j *job) error {
	sb, err := r.c.Create(r.ctx, client.CreateRequest{Metadata: map[string]string{savedKey: r.sandbox.ID}})
	if err != nil {
		return err
	}
	j.Sandbox = sb.ID
	if err := r.uploadFolder(j.input, client.FileRef{Sandbox: sb.ID, Path: j.Remote}); err != nil {
		return err
	}
	saved, err := r.c.CreateSnapshot(r.ctx, sb.ID, client.SnapshotRequest{})
	if err != nil {
		return err
	}
	j.Snapshot = saved.ID
	_, err = r.c.WriteFile(r.ctx, client.FileRef{Sandbox: sb.ID, Path: j.Remote + "/new"}, strings.NewReader("new"), "")
	return err
}

// savedKey marks those sandboxes, and their forks.
const savedKey = "everyday"

func (r *run) cleanUp(f feature, j *job) error {
	switch {
	case f.after != nil:
		return f.after(r, j)
	case f.saves:
		return r.deleteSaved(j.Sandbox)
	case f.direction == outwards:
		return second(j.host.sh(`rm -rf "$1"`, j.Local))
	case f.direction != nowhere:
		return second(j.place.sh(`rm -rf "$1"`, j.scratch))
	}
	return nil
}

func (r *run) deleteSaved(sandbox string) error {
	snapshots, err := r.c.Snapshots(r.ctx, sandbox, "")
	if err != nil {
		return err
	}
	made, err := r.c.List(r.ctx, client.ListOptions{Metadata: map[string]string{savedKey: r.sandbox.ID}})
	if err != nil {
		return err
	}
	for _, sb := range made.Sandboxes {
		err = errors.Join(err, r.c.Delete(r.ctx, sb.ID))
	}
	for _, saved := range snapshots.Snapshots {
		err = errors.Join(err, r.c.DeleteSnapshot(r.ctx, saved.ID))
	}
	return err
}

// digest describes the content of a file, or the names and contents of a folder's files.
const digest = `if [ -f "$1" ]; then cksum <"$1"
	else cd "$1"; find . -type f | LC_ALL=C sort | xargs cksum | cksum; fi`

// check compares what has arrived with the input.
func (f feature) check(j *job) error {
	at, path := j.place, j.scratch
	switch {
	case f.direction == outwards:
		at, path = j.host, j.Local
	case f.direction != inwards && f.name != "untar":
		return nil
	}
	want, wantErr := j.host.sh(digest, j.input)
	got, gotErr := at.sh(digest, path)
	if err := errors.Join(wantErr, gotErr); err != nil || got == want {
		return err
	}
	return fmt.Errorf("what arrived has the checksum %q, and the input %q", got, want)
}

func second[T any](_ T, err error) error { return err }
