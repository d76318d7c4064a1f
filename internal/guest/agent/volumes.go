package agent

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// mountVolume binds source, which the runtime has put in the guest,
// or else serves the volume that the host offers at port.
func (a *agent) mountVolume(path, source string, port int) error {
	if err := superuser.mkdirAll(path); err != nil {
		return err
	}
	if source != "" {
		return unix.Mount(source, path, "", unix.MS_BIND, "")
	}
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	defer r.Close()
	// Another process serves it: the agent would deadlock when it starts a program from the volume.
	argv := []string{"hearth-volume", "-mount", path, "-port", strconv.Itoa(port)}
	attr := &syscall.ProcAttr{Files: []uintptr{0, w.Fd(), 2}, Sys: &syscall.SysProcAttr{Setsid: true}}
	pid, _, err := a.commands.reaper.start("/proc/self/exe", argv, attr)
	_ = w.Close()
	if err != nil {
		return err
	}
	_ = writeFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid), []byte("-1000"), 0)
	if said, _ := io.ReadAll(r); len(said) == 0 {
		return fault.New(apitype.CodeInvalid, "cannot mount a volume at %s", path)
	}
	return nil
}
