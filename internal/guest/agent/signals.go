package agent

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const firstRealTime, lastSignal = 35, 64

var (
	// fatalSignals would end a Go program. So would faultSignals, whose handlers the runtime needs.
	fatalSignals = []os.Signal{
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGABRT, syscall.SIGILL,
		syscall.SIGTRAP, syscall.SIGSTKFLT, syscall.SIGSYS,
	}
	faultSignals = []os.Signal{syscall.SIGBUS, syscall.SIGFPE, syscall.SIGSEGV}
)

// surviveSignals cannot ignore them, since a process inherits that.
func surviveSignals(onLinux bool) {
	discarded := make(chan os.Signal, 1)
	signal.Notify(discarded, faultSignals...)
	if onLinux {
		signal.Notify(discarded, fatalSignals...)
	} else {
		dropHandlers()
	}
}

// dropHandlers makes starting a process cheaper, since each resets the agent's handlers one by one. It is for
// gVisor alone: Linux lets an unhandled signal kill PID 1 if its main thread has that signal blocked just then.
func dropHandlers() {
	unused := slices.Concat(fatalSignals, []os.Signal{
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGCHLD, syscall.SIGXCPU, syscall.SIGXFSZ,
		syscall.SIGVTALRM, syscall.SIGWINCH, syscall.SIGIO, syscall.SIGPWR,
	})
	for sig := syscall.Signal(firstRealTime); sig <= lastSignal; sig++ {
		unused = append(unused, sig)
	}
	var byDefault [4]uint64 // a struct sigaction; PID 1 is not sent a signal that it has left at that
	for _, sig := range unused {
		signal.Ignore(sig) // the only way to make the runtime forget its handler
		number := uintptr(sig.(syscall.Signal))
		_, _, _ = unix.RawSyscall6(
			unix.SYS_RT_SIGACTION, number, uintptr(unsafe.Pointer(&byDefault)), 0, lastSignal/8, 0, 0)
	}
}
