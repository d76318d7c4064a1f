package volume

import (
	"context"
	"encoding/json"
	"os"
	"strings"
	"time"

	"github.com/hearth-sandbox/hearth/internal/lib/ident"
)

const (
	// KeptPrefix names a file that was removed while it was open, as NFS does, since requests need a path.
	// Such files are in a volume's top folder.
	KeptPrefix = ".hearth-open-"

	// abandonedAfter is how long a partial file with no lock, such as an agent's, may go unwritten.
	abandonedAfter = 10 * time.Minute
	// sweepRest is how many times its own length a volume's walk is followed by rest.
	sweepRest = 100
	// clockSlack allows for the clocks of the hosts, the database and the file server to differ.
	clockSlack = time.Minute
)

// isUnlockedPartial reports whether e is a partial file whose writer can be judged only by its silence.
func (f Folder) isUnlockedPartial(e Entry) bool {
	suffix, found := strings.CutPrefix(e.Name, uploadPrefix)
	if !found || !e.isRegular() {
		return false
	}
	suffix = strings.TrimPrefix(suffix, "over-") // an agent marks one that is to replace a file
	fromAgent := suffix != "" && strings.Trim(suffix, "0123456789") == ""
	return (fromAgent || ident.Valid(suffix)) && !f.isUpload(e.Name)
}

func (f Folder) isAbandoned(e Entry) bool {
	return f.isUnlockedPartial(e) && time.Since(e.Modified) > abandonedAfter
}

func isKept(e Entry) bool {
	id, found := strings.CutPrefix(e.Name, KeptPrefix)
	return found && ident.Valid(id) && e.isRegular()
}

// sweepState is stored beside a volume's files, so that hosts that share the folder do not repeat each other.
type sweepState struct {
	// Seen is the usage file's time of change when the last walk began.
	Seen time.Time `json:"seen"`
	// Next is the earliest time for another walk.
	Next time.Time `json:"next"`
	// Unfinished is set if that walk left something that may become garbage with no further change.
	Unfinished bool `json:"unfinished"`
}

func (f Folder) sweepFile() string { return f.Dir + "/swept" }

// Sweep removes what crashes have left in the volume, and mends its usage. It walks only a volume that has changed.
// heldSince returns the earliest time at which a sandbox or a snapshot that still exists can have used the volume.
func (f Folder) Sweep(ctx context.Context, heldSince func() (time.Time, error)) error {
	root, err := f.openExisting()
	if os.IsNotExist(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer root.Close()
	if len(f.uploads()) > 0 {
		if _, err := f.capacity(root); err != nil {
			return err
		}
	}
	record, err := os.Stat(f.usageFile())
	if os.IsNotExist(err) { // nothing was ever written
		return nil
	}
	if err != nil {
		return err
	}
	var last sweepState
	if text, err := os.ReadFile(f.sweepFile()); err == nil {
		_ = json.Unmarshal(text, &last) // one that is damaged costs only a walk
	}
	unchanged := record.ModTime().Equal(last.Seen) && !last.Unfinished
	if unchanged || time.Now().Before(last.Next) {
		return nil
	}
	start := time.Now()
	unfinished, err := f.sweep(ctx, root, heldSince)
	if err != nil {
		return err
	}
	// File times are coarse, so a change just after a recent one may not show.
	recent := start.Sub(record.ModTime()) < time.Second
	text, err := json.Marshal(sweepState{
		Seen: record.ModTime(), Next: time.Now().Add(sweepRest * time.Since(start)), Unfinished: unfinished || recent,
	})
	if err != nil {
		return err
	}
	return os.WriteFile(f.sweepFile(), text, 0o600)
}

// sweep walks without the volume's lock, so that writers wait only if there is something to mend.
func (f Folder) sweep(ctx context.Context, root tree, heldSince func() (time.Time, error)) (unfinished bool, _ error) {
	before, err := f.capacity(root)
	if err != nil {
		return false, err
	}
	var total tally
	var abandoned, kept bool
	err = root.visit(".", func(_ tree, e Entry) error {
		total.add(e)
		kept = kept || isKept(e)
		if f.isAbandoned(e) {
			abandoned = true
		} else if f.isUnlockedPartial(e) {
			unfinished = true
		}
		return ctx.Err()
	})
	if ctx.Err() != nil {
		return false, ctx.Err()
	}
	complete := err == nil // a folder that is moved meanwhile ends the walk
	err = f.account(root, func(u *usage) error {
		drifted := complete && u.bytes == before.Used && u.bytes != total.bytes
		if abandoned || drifted {
			u.recount()
		}
		return nil
	})
	if err != nil {
		return false, err
	}
	if kept {
		since, err := heldSince()
		if err != nil {
			return false, err
		}
		if err := f.removeKept(root, since.Add(-clockSlack)); err != nil {
			return false, err
		}
	}
	return unfinished || kept || !complete, nil
}

// removeKept removes the files that were kept before a time. Making the link set their time of change.
func (f Folder) removeKept(root tree, before time.Time) error {
	dir, top, err := root.enter(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	return f.account(root, func(u *usage) error {
		for _, name := range top.unvisited {
			if !strings.HasPrefix(name, KeptPrefix) {
				continue
			}
			e, err := root.stat(name)
			if err != nil || !isKept(e) || !e.Changed.Before(before) {
				continue
			}
			if err := u.remove(root, name, e); err != nil {
				return err
			}
		}
		return nil
	})
}
