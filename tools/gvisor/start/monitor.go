package start

import (
	"os"
)

// monitorSlack is how much longer than it asks the monitor may sleep, in nanoseconds.
const monitorSlack = "500000"

// SlowMonitor makes Go's monitor thread, which is the first after the main one, wake less often.
// While a program is busy it sleeps for 20 microseconds at a time, which takes a twentieth of a start's CPU.
func SlowMonitor() {
	tasks, err := os.Open("/proc/self/task")
	if err != nil {
		return
	}
	defer tasks.Close()
	threads, _ := tasks.Readdirnames(2) // in the order in which they were made
	if len(threads) == 2 {
		_ = os.WriteFile("/proc/"+threads[1]+"/timerslack_ns", []byte(monitorSlack), 0)
	}
}
