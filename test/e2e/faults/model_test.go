package faults

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-sandbox/hearth/client"
)

const (
	// steadyTemplate has a warm pool, and never changes.
	steadyTemplate = "steady"
	// rebuiltTemplate is built and deleted again and again, in each tenant.
	rebuiltTemplate = "rebuilt"
	// passingTenant is deleted and made again.
	passingTenant = "passing"
	// lifetime is a timeout, in seconds, that no run reaches.
	lifetime = 7 * 24 * 3600

	present = "present"
	gone    = "gone"
)

var (
	faultTenants = []string{"team", "team/ci", passingTenant}
	// guestFiles are the files that workers write in each sandbox.
	guestFiles = []string{"/files/a", "/files/b", "/files/c"}
)

// clusterModel is what the cluster has acknowledged, and what it may have done without saying so.
type clusterModel struct {
	sandboxes objects[*sandboxModel]
	snapshots objects[*snapshotModel]
	volumes   objects[*volumeModel]
	// templates holds, for each tenant, the marker of the build that rebuiltTemplate names, or nothing.
	templates map[string]*register

	// What follows was asked for and got no clear answer. Each may turn up once.
	unclearSandboxes objects[*sandboxModel]
	unclearSnapshots objects[*snapshotModel]
	unclearVolumes   objects[*volumeModel]

	// excuses holds the losses that an injected fault justifies.
	excuses sync.Map
	// lastEvent is the newest event that a check has read.
	lastEvent int64
}

// loss is a sandbox, or any if that is empty, and a reason for which it is lost.
type loss struct{ Sandbox, Reason string }

func newModel() *clusterModel {
	m := &clusterModel{templates: map[string]*register{}}
	for _, tenant := range faultTenants {
		m.templates[tenant] = newRegister("")
	}
	return m
}

func (m *clusterModel) excuse(sandbox, reason string) { m.excuses.Store(loss{sandbox, reason}, true) }

// excuseAll lasts until the next check.
func (m *clusterModel) excuseAll(reason string) { m.excuse("", reason) }

func (m *clusterModel) excused(l loss) bool {
	_, one := m.excuses.Load(l)
	_, all := m.excuses.Load(loss{"", l.Reason})
	return one || all
}

// object is what sandboxes, snapshots and volumes have in common.
type object struct {
	id, tenant string
	// acknowledged is when its creation was.
	acknowledged time.Time
	// existence is present or gone.
	existence *register
	// deleted is set by an acknowledged delete, which no concurrent call can undo.
	deleted atomic.Bool
}

func newObject(tenant string) *object {
	return &object{tenant: tenant, acknowledged: time.Now(), existence: newRegister(present)}
}

func (o *object) base() *object { return o }

func (o *object) mayBeGone(since time.Time) bool {
	return o.deleted.Load() || o.existence.allows(gone, since)
}

// content is what a sandbox holds, and what a fork or a snapshot copies.
type content struct {
	// tag is in its env, and unique to the create that it descends from.
	tag    string
	mounts []*volumeModel
	files  []*register
}

func newContent(tag string, mounts []*volumeModel) content {
	c := content{tag: tag, mounts: mounts}
	for range guestFiles {
		c.files = append(c.files, newRegister(""))
	}
	return c
}

func (c content) copyAt(since time.Time) content {
	copied := content{tag: c.tag, mounts: c.mounts}
	for _, file := range c.files {
		copied.files = append(copied.files, file.copyAt(since))
	}
	return copied
}

type sandboxModel struct {
	*object
	content
	state *register
	// request is the create, unless it is a fork. Its metadata, which forks inherit, is label.
	request client.CreateRequest
	label   string

	hadShortTimeout atomic.Bool
}

func newSandboxModel(tenant, label string, c content) *sandboxModel {
	return &sandboxModel{object: newObject(tenant), content: c, label: label, state: newRegister("running")}
}

type snapshotModel struct {
	*object
	content
	sandbox string
}

// volumeModel has its name as its id, since no name is used twice.
type volumeModel struct {
	*object
	// files maps a path to a register of the file's first line.
	files sync.Map
}

func (v *volumeModel) mountPath() string { return "/mnt/" + v.id }

func (v *volumeModel) file(path string) *register {
	file, _ := v.files.LoadOrStore(path, newRegister(""))
	return file.(*register)
}

// objects is a list that workers share.
type objects[T interface{ base() *object }] struct {
	mu   sync.Mutex
	list []T
}

func (s *objects[T]) add(o T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.list = append(s.list, o)
}

// takeAll empties the list.
func (s *objects[T]) takeAll() []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := s.list
	s.list = nil
	return all
}

// live returns those that have not been deleted for certain, of one tenant or, if that is empty, of all.
func (s *objects[T]) live(tenant string) []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.list), func(o T) bool {
		return o.base().deleted.Load() || tenant != "" && o.base().tenant != tenant
	})
}
