package volumefs

import (
	"maps"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

const (
	// busyRequests within one leaseCheck show that a lease is worth taking. A mount that is quieter gives its lease up.
	busyRequests = 32
	leaseCheck   = time.Second
	// maxCached bounds what the mount remembers, and so how long another's change waits for the kernel to forget it.
	maxCached = 20_000
	// validity only limits the harm of a change that is made on the host, behind Hearth's back.
	validity = 5 * time.Second
)

// Lease keeps everyone else from changing a volume. Its holder gets SIGIO when someone is waiting to.
type Lease struct {
	Take    func() bool
	Release func()
}

// cached is something that the kernel remembers: a name in the folder node, or with no name that node's attributes.
type cached struct {
	node uint64
	name string
}

// cache lets the kernel remember names and attributes while the mount has the volume's lease, and makes it forget them
// before it gives the lease up. So no sandbox is ever shown what another has changed since.
type cache struct {
	fuse.RawFileSystem
	lease  Lease
	server *fuse.Server
	busy   chan struct{}

	// answering is held for reading by each request whose reply may be cached, and guards granting.
	answering sync.RWMutex
	granting  bool

	mu       sync.Mutex
	requests int
	// cached counts how often each item has been granted or renamed onto.
	cached map[cached]int
}

func newCache(inner fuse.RawFileSystem, lease Lease) *cache {
	return &cache{RawFileSystem: inner, lease: lease, busy: make(chan struct{}, 1), cached: map[cached]int{}}
}

func (c *cache) Init(server *fuse.Server) {
	c.RawFileSystem.Init(server)
	c.server = server
	wanted := make(chan os.Signal, 1)
	signal.Notify(wanted, syscall.SIGIO)
	go c.holdLeaseWhileBusy(wanted)
}

func (c *cache) holdLeaseWhileBusy(wanted <-chan os.Signal) {
	for range c.busy {
		if c.lease.Take() {
			c.setGranting(true)
			wasWanted := c.awaitEnd(wanted)
			c.setGranting(false)
			c.invalidate()
			c.lease.Release()
			if !wasWanted {
				c.takeCount()
				continue
			}
		}
		time.Sleep(leaseCheck) // a volume that several use is left alone
		c.takeCount()
	}
}

// awaitEnd reports whether it is another's change that ends the lease.
func (c *cache) awaitEnd(wanted <-chan os.Signal) bool {
	check := time.NewTicker(leaseCheck)
	defer check.Stop()
	for {
		select {
		case <-wanted:
			return true
		case <-check.C:
		}
		if requests, remembered := c.takeCount(); requests < busyRequests || remembered >= maxCached {
			return false
		}
	}
}

func (c *cache) takeCount() (requests, remembered int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	requests = c.requests
	c.requests = 0
	return requests, len(c.cached)
}

// setGranting waits for the replies that are being made.
func (c *cache) setGranting(granting bool) {
	c.answering.Lock()
	defer c.answering.Unlock()
	c.granting = granting
}

// invalidate goes on until nothing is left, because a rename takes a cached name along.
func (c *cache) invalidate() {
	for {
		c.mu.Lock()
		all := maps.Clone(c.cached)
		c.mu.Unlock()
		if len(all) == 0 {
			return
		}
		// Names come first: the kernel drops one only after a lookup of it has ended, and so has made its node.
		for item, count := range all {
			if item.name != "" {
				c.forget(item, count)
			}
		}
		for item, count := range all {
			if item.name == "" {
				c.forget(item, count)
			}
		}
	}
}

// forget ignores the kernel's answer, which is an error if it has forgotten already.
func (c *cache) forget(item cached, count int) {
	if item.name == "" {
		const onlyAttributes = -1
		c.server.InodeNotify(item.node, onlyAttributes, 0)
	} else {
		c.server.EntryNotify(item.node, item.name)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cached[item] == count {
		delete(c.cached, item)
	}
}

// grant returns for how long the kernel may remember the items of a reply.
func (c *cache) grant(status fuse.Status, items ...cached) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.requests++
	if c.requests == busyRequests && !c.granting && len(c.busy) == 0 {
		c.busy <- struct{}{}
	}
	if !c.granting || !status.Ok() || len(c.cached) >= 2*maxCached {
		return 0
	}
	for _, item := range items {
		c.cached[item]++
	}
	return validity
}

func (c *cache) entry(parent uint64, name string, out *fuse.EntryOut, answer func() fuse.Status) fuse.Status {
	c.answering.RLock()
	defer c.answering.RUnlock()
	status := answer()
	valid := c.grant(status, cached{parent, name}, cached{node: out.NodeId})
	out.SetEntryTimeout(valid)
	out.SetAttrTimeout(valid)
	return status
}

func (c *cache) attributes(node uint64, out *fuse.AttrOut, answer func() fuse.Status) fuse.Status {
	c.answering.RLock()
	defer c.answering.RUnlock()
	status := answer()
	out.SetTimeout(c.grant(status, cached{node: node}))
	return status
}

func (c *cache) Lookup(cancel <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	return c.entry(in.NodeId, name, out, func() fuse.Status {
		status := c.RawFileSystem.Lookup(cancel, in, name, out)
		if status == fuse.ENOENT && c.granting {
			*out = fuse.EntryOut{} // an entry with no node is an absence that can be remembered
			return fuse.OK
		}
		return status
	})
}

func (c *cache) Mkdir(cancel <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return c.entry(in.NodeId, name, out, func() fuse.Status { return c.RawFileSystem.Mkdir(cancel, in, name, out) })
}

func (c *cache) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	create := func() fuse.Status { return c.RawFileSystem.Create(cancel, in, name, out) }
	return c.entry(in.NodeId, name, &out.EntryOut, create)
}

func (c *cache) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return c.attributes(in.NodeId, out, func() fuse.Status { return c.RawFileSystem.GetAttr(cancel, in, out) })
}

func (c *cache) SetAttr(cancel <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	return c.attributes(in.NodeId, out, func() fuse.Status { return c.RawFileSystem.SetAttr(cancel, in, out) })
}

// Rename runs under the kernel's locks on both folders, which a notification about either name waits for.
func (c *cache) Rename(cancel <-chan struct{}, in *fuse.RenameIn, from, to string) fuse.Status {
	c.mu.Lock()
	if c.cached[cached{in.NodeId, from}] > 0 {
		c.cached[cached{in.Newdir, to}]++
	}
	c.mu.Unlock()
	return c.RawFileSystem.Rename(cancel, in, from, to)
}
