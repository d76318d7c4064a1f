package instance

import (
	"errors"
	"os"
	"slices"
)

// Recovered is what became of the instances that were wanted. Any that it does not name has died.
type Recovered struct {
	Adopted []*Instance
	// OOMKilled names those that exceeded their memory on the host.
	OOMKilled []string
}

// Recover finds what earlier daemons left. It adopts each instance that is wanted and alive, and destroys
// every other trace. It goes on after a failure, so its result holds even if it returns an error.
func (l *Launcher) Recover(wanted []string) (Recovered, error) {
	var found Recovered
	if err := os.MkdirAll(l.Dir, 0o700); err != nil {
		return found, err
	}
	if err := l.Cgroup.CreateParent(); err != nil {
		return found, err
	}
	entries, err := os.ReadDir(l.Dir)
	errs := []error{err, l.expansions.Reset(l.Artifacts, l.Disks.Expanded())}
	for _, entry := range entries {
		name := entry.Name()
		errs = append(errs, l.recoverOne(&found, name, slices.Contains(wanted, name)))
	}
	errs = append(errs, l.destroyUnowned(found.Adopted), l.resetSavedFiles())
	return found, errors.Join(errs...)
}

func (l *Launcher) recoverOne(found *Recovered, name string, wanted bool) error {
	parts, err := readParts(l.folder(name))
	in := l.newInstance(name, parts)
	if err != nil || !wanted { // a start that was cut short may have left no parts
		return in.Destroy()
	}
	machine, err := l.Runtime.Adopt(in.cfg)
	if err != nil {
		if in.OOMKilled() {
			found.OOMKilled = append(found.OOMKilled, name)
		}
		return in.Destroy()
	}
	in.setMachine(machine)
	in.recallAgent()
	in.adoptMemory()
	in.adoptDisk()
	found.Adopted = append(found.Adopted, in)
	return in.attachGateway()
}

// Reattach undoes Detach, and returns the instance that takes this one's place. That is nil if the machine has died.
func (in *Instance) Reattach() (*Instance, error) {
	defer in.unpin()
	var found Recovered
	err := in.launcher.recoverOne(&found, in.Name, true)
	if len(found.Adopted) == 0 {
		return nil, err
	}
	return found.Adopted[0], err
}

// DestroyDetached is Destroy after Detach.
func (in *Instance) DestroyDetached() error {
	defer in.unpin()
	return in.launcher.recoverOne(new(Recovered), in.Name, false)
}

// destroyUnowned destroys the cgroups and slots that belong to none of the instances.
func (l *Launcher) destroyUnowned(instances []*Instance) error {
	var slots, groups []string
	for _, in := range instances {
		slots = append(slots, in.Parts.Slot)
		groups = append(groups, in.Parts.Group)
	}
	var errs []error
	for _, name := range l.Cgroup.Children() {
		if !slices.Contains(groups, name) && !l.leftovers.has(name) {
			errs = append(errs, l.leftovers.freeOrKeep(name, l.Cgroup.Child(name).Destroy))
		}
	}
	errs = append(errs, l.Slots.Collect(slots))
	return errors.Join(errs...)
}
