package e2e

import (
	"bufio"
	"flag"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"
)

var useQueue = flag.Bool("test.queue", false, "ask test/queue/queue.sh for one test after another")

// runQueue runs the tests that arrive on standard input as lines of "SECONDS PATTERN", until an empty line.
// Several hosts can so share one queue, and each test has a time limit of its own.
func runQueue(m *testing.M) (code int) {
	input := bufio.NewScanner(os.Stdin)
	for {
		fmt.Println("runner: next test")
		if !input.Scan() || input.Text() == "" {
			return code
		}
		if err := selectTest(input.Text()); err != nil {
			log.Print(err)
			return 1
		}
		code = max(code, m.Run())
	}
}

func selectTest(line string) error {
	length, pattern, _ := strings.Cut(line, " ")
	seconds, err := strconv.Atoi(length)
	if err != nil {
		return fmt.Errorf("read the queue's line %q: %w", line, err)
	}
	measureSpeed() // the machine's load changes during a run
	// The limit leaves room for a wait that fails, since that failure says more than a stack dump.
	limit := 3*patience + stretched(4*time.Duration(seconds)*time.Second)
	fmt.Printf("runner: limit %.0f s, at a slowdown of %.1f\n", limit.Seconds(), slowdown)
	if err := flag.Set("test.timeout", limit.String()); err != nil {
		return err
	}
	return flag.Set("test.run", pattern)
}
