package cgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Alarm is the kernel's word that a group's memory, its page cache included, has reached a size.
type Alarm struct {
	file    *os.File
	hasRung func(fd int) bool
}

// ChargedMiB is what an Alarm compares. It is never less than Use.
func (g Group) ChargedMiB() int { return int(readNumber(g.path(g.usageFile())) >> 20) }

func (g Group) usageFile() string {
	if g.v2 {
		return "memory.current"
	}
	return "memory.usage_in_bytes"
}

// SetAlarm takes a size below the group's limit. Version 2 has no alarm but the limit, and so that is lowered to mib.
// SetMemory puts it back, and the alarm is then of no more use.
func (g Group) SetAlarm(mib int) (*Alarm, error) {
	if g.v2 {
		return g.setLimitAlarm(int64(mib) << 20)
	}
	return g.setThresholdAlarm(int64(mib) << 20)
}

func (g Group) setLimitAlarm(bytes int64) (*Alarm, error) {
	events, err := os.Open(g.path("memory.events"))
	if err != nil {
		return nil, err
	}
	before := g.timesAtLimit()
	if err := write(g.path("memory.high"), bytes); err != nil {
		return nil, errors.Join(err, events.Close())
	}
	return &Alarm{file: events, hasRung: func(int) bool { return g.timesAtLimit() != before }}, nil
}

func (g Group) timesAtLimit() string {
	events, _ := os.ReadFile(g.path("memory.events"))
	_, rest, _ := strings.Cut(string(events), "\nhigh ")
	count, _, _ := strings.Cut(rest, "\n")
	return count
}

func (g Group) setThresholdAlarm(bytes int64) (*Alarm, error) {
	usage, err := os.Open(g.path(g.usageFile()))
	if err != nil {
		return nil, err
	}
	defer usage.Close()
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, err
	}
	event := os.NewFile(uintptr(fd), "eventfd")
	if err := write(g.dir("memory")+"/cgroup.event_control", fmt.Sprint(fd, usage.Fd(), bytes)); err != nil {
		return nil, errors.Join(err, event.Close())
	}
	hasRung := func(fd int) bool {
		n, _ := unix.Read(fd, make([]byte, 8))
		return n > 0 || readNumber(usage.Name()) >= bytes // it may have been there before the alarm was set
	}
	return &Alarm{file: event, hasRung: hasRung}, nil
}

// Wait returns when the alarm rings or ctx ends, and frees the alarm.
func (a *Alarm) Wait(ctx context.Context) {
	defer a.file.Close()
	defer context.AfterFunc(ctx, func() { _ = a.file.Close() })()
	if raw, err := a.file.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool { return a.hasRung(int(fd)) }) // after a failure the caller looks for itself
	}
}
