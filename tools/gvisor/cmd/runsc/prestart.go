package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/container"
	"gvisor.dev/gvisor/runsc/sandbox"
	"gvisor.dev/gvisor/runsc/specutils"
)

// daemonFD is a socket. The command writes a byte to it when the sandbox is ready, and then reads one order.
const daemonFD = 3

var prestart = &command{
	name:      "prestart",
	synopsis:  "create a sandbox, and then wait to be told what it is to run",
	arguments: []string{"BUNDLE", "ID"},
	run:       runPrestart,
}

// order has the fields of the type of that name in internal/host/vmm/gvisor.
type order struct {
	Bundle, PIDFile, DiskFile string
	MemoryBytes               uint64
	// Checkpoint is empty for a boot.
	Checkpoint string
	SavedDisk  string
	// LoadingDisk, if set, takes the place of the SavedDisk's pages.
	LoadingDisk string
}

func runPrestart(conf *config.Config, args []string) error {
	bundle, id := args[0], args[1]
	spec, err := specutils.ReadSpec(bundle, specutils.SpecOpts{Conf: conf})
	if err != nil {
		return fmt.Errorf("read the spec: %w", err)
	}
	c, err := container.New(conf, container.Args{ID: id, Spec: spec, BundleDir: bundle})
	if err != nil {
		return fmt.Errorf("create the sandbox: %w", err)
	}
	if err := c.Sandbox.SetUpNetwork(conf, spec); err != nil {
		return fmt.Errorf("set up the network: %w", err)
	}
	o, err := awaitOrder(c.SandboxPid())
	if err != nil {
		_ = c.Destroy()
		return fmt.Errorf("wait for an order: %w", err)
	}
	return o.carryOut(conf, c)
}

// awaitOrder fails if the daemon or the sentry ends first.
func awaitOrder(sentry int) (o order, _ error) {
	daemon := os.NewFile(daemonFD, "daemon")
	defer daemon.Close()
	if _, err := daemon.Write([]byte{0}); err != nil {
		return o, err
	}
	exited, err := unix.PidfdOpen(sentry, 0)
	if err != nil {
		return o, err
	}
	events := []unix.PollFd{{Fd: daemonFD, Events: unix.POLLIN}, {Fd: int32(exited), Events: unix.POLLIN}}
	for events[0].Revents == 0 {
		if _, err := unix.Poll(events, -1); err != nil && err != unix.EINTR {
			return o, err
		}
		if events[1].Revents != 0 {
			return o, errors.New("the sentry has exited")
		}
	}
	err = json.NewDecoder(daemon).Decode(&o)
	return o, err
}

func (o order) carryOut(conf *config.Config, c *container.Container) error {
	if o.Checkpoint != "" && sandbox.HasFSCheckpointManifest(o.Checkpoint) {
		o.SavedDisk = o.Checkpoint
	}
	disk := sandbox.Disk{File: o.DiskFile, Saved: o.SavedDisk, Pages: o.LoadingDisk}
	if err := c.SetRoot(conf, o.Bundle, disk, o.MemoryBytes); err != nil {
		return fmt.Errorf("set the root: %w", err)
	}
	if err := os.WriteFile(o.PIDFile, []byte(strconv.Itoa(c.SandboxPid())), 0o644); err != nil {
		return err
	}
	if o.Checkpoint == "" {
		return c.Start(conf)
	}
	const inBackground = false
	return c.Restore(conf, o.Checkpoint, sandbox.DirectIOAuto, inBackground, nil)
}
