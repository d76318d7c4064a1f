package harness

import (
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// isolatedVariable marks the copy of a suite that runs in a network namespace of its own.
const isolatedVariable = "E2E_ISOLATED"

// BuiltIns are the templates that a suite uses, besides base.
var BuiltIns = []string{"docker"}

// runIsolated downloads the images that the tests need, and then runs them where no packet can leave.
func runIsolated(programs []string) (exitCode int) {
	for _, template := range BuiltIns {
		prefetch(filepath.Join(BinDir, "hearth"), template)
	}
	for _, program := range programs {
		prefetch(program)
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), isolatedVariable+"=1")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGTERM}
	if err := cmd.Run(); cmd.ProcessState == nil {
		log.Fatalf("enter a network namespace, which takes root: %v", err)
	}
	return cmd.ProcessState.ExitCode()
}

func prefetch(program string, templates ...string) {
	cmd := exec.Command(program, append([]string{"prefetch"}, templates...)...)
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		log.Fatal("these tests need root and `make setup build`: ", err)
	}
}
