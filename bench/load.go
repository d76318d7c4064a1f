package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/lib/osthread"
)

// SweepPoint is creates at one arrival rate, each followed by a command.
type SweepPoint struct {
	Rate    float64 `json:"rate_per_second"`
	HitRate float64 `json:"hit_rate"`
	Row
}

// churn creates, runs and deletes at a rate, and returns the share that was warm.
func (r *run) churn(ctx context.Context, creates *series, rate float64, length time.Duration) float64 {
	paced := &run{Options: Options{Rate: rate}}
	count := max(1, int(rate*length.Seconds()))
	var wg sync.WaitGroup
	var hits atomic.Int64
	paced.arrivals(ctx, &wg, time.Now(), count, 0, func(int) {
		sb, err := r.create(ctx, creates, client.CreateRequest{})
		if err != nil {
			return
		}
		if err := r.echo(ctx, sb.ID); err != nil {
			creates.add(0, err)
		} else if sb.Source == "warm" {
			hits.Add(1)
		}
		r.discard(ctx, sb)
	})
	wg.Wait()
	return float64(hits.Load()) / float64(count)
}

// sweep raises the rate until the pool runs dry for most creates.
func (r *run) sweep(ctx context.Context) error {
	for rate, hits := r.Rate, 1.0; hits >= 0.75 && rate <= 512*r.Rate; rate *= 1.5 {
		if err := r.fill(ctx, r.Pool); err != nil {
			return err
		}
		var creates series
		hits = r.churn(ctx, &creates, rate, time.Duration(r.Samples)*time.Second/2)
		r.report.Sweep = append(r.report.Sweep, SweepPoint{rate, hits, creates.summary()})
	}
	return nil
}

func (r *run) largeBurst(ctx context.Context) error {
	row := r.row("large_burst_create")
	for range 3 {
		if err := r.burst(ctx, row, r.Burst); err != nil {
			return err
		}
	}
	return nil
}

func procNumber(file, label string) float64 {
	text, _ := os.ReadFile(file)
	_, rest, _ := strings.Cut(string(text), label)
	fields := strings.Fields(rest)
	if len(fields) == 0 {
		return 0
	}
	n, _ := strconv.ParseFloat(fields[0], 64)
	return n
}

// machineTicks is the CPU time that this machine has wanted, and the part of it that its hypervisor gave to others.
func machineTicks() (wanted, stolen float64) {
	text, _ := os.ReadFile("/proc/stat")
	var user, nice, system, idle, waiting, irq, softIRQ float64
	_, _ = fmt.Sscanf(string(text), "cpu %f %f %f %f %f %f %f %f",
		&user, &nice, &system, &idle, &waiting, &irq, &softIRQ, &stolen)
	return user + nice + system + irq + softIRQ + stolen, stolen
}

// sumOverSandboxes adds up a number in the files that match pattern, for every process of this machine's sandboxes.
func sumOverSandboxes(pattern, label string) (sum float64) {
	groups, _ := filepath.Glob("/proc/[0-9]*/cgroup")
	for _, group := range groups {
		text, _ := os.ReadFile(group)
		if !strings.Contains(string(text), ":/hearth-") {
			continue
		}
		files, _ := filepath.Glob(filepath.Join(filepath.Dir(group), pattern))
		for _, file := range files {
			sum += procNumber(file, label)
		}
	}
	return sum
}

func sandboxCPU() time.Duration { return time.Duration(sumOverSandboxes("task/*/schedstat", "")) }

func sandboxPSSMiB() float64 { return sumOverSandboxes("smaps_rollup", "\nPss:") / 1024 }

// watchIdle reports what the sandboxes and the daemon use, in percent of a core, in figures that start with prefix.
func (r *run) watchIdle(ctx context.Context, prefix string) error {
	const window, daemonSeconds = 20 * time.Second, "process_cpu_seconds_total"
	daemonBefore := r.scrape(ctx)[daemonSeconds]
	before := sandboxCPU()
	start := time.Now()
	loop.Sleep(ctx, window)
	after := sandboxCPU()
	daemonAfter := r.scrape(ctx)[daemonSeconds]
	elapsed := time.Since(start).Seconds()
	if daemonBefore == 0 || daemonAfter == 0 {
		return errors.New("cannot read the daemon's CPU time from /metrics")
	}
	r.report.Figures[prefix+"_percent_of_a_core"] = 100 * (after - before).Seconds() / elapsed
	r.report.Figures[prefix+"_daemon_percent_of_a_core"] = 100 * (daemonAfter - daemonBefore) / elapsed
	return nil
}

// idle sets a full pool beside as many sandboxes that were only restored, and whose metrics the daemon samples.
func (r *run) idle(ctx context.Context) error {
	const quietPeriod = 5 * time.Second
	figures := r.report.Figures
	if err := r.fill(ctx, r.Burst); err != nil {
		return err
	}
	loop.Sleep(ctx, quietPeriod)
	pss := sandboxPSSMiB()
	if pss == 0 {
		return errors.New("this suite must run as root on the host")
	}
	if err := r.watchIdle(ctx, "idle_pool"); err != nil {
		return err
	}
	figures["idle_warm_pss_mib"] = pss / float64(r.Burst)
	if err := r.fill(ctx, 0); err != nil {
		return err
	}
	for range r.Burst {
		sb, err := r.c.Create(ctx, client.CreateRequest{})
		if err != nil {
			return err
		}
		defer r.discard(ctx, sb)
	}
	loop.Sleep(ctx, quietPeriod)
	figures["idle_restored_pss_mib"] = sandboxPSSMiB() / float64(r.Burst)
	return r.watchIdle(ctx, "idle_running")
}

// soak takes stock after its first tenth and at its end.
// Mounts and disk are this machine's; a pinned namespace is a mount.
func (r *run) soak(ctx context.Context) error {
	for i, part := range []string{"start", "middle", "end"} {
		if err := r.fill(ctx, r.Pool); err != nil {
			return err
		}
		r.churn(ctx, r.row("soak_create_"+part), r.Rate, r.Soak*time.Duration(1+7*(i%2))/10)
		if err := r.fill(ctx, r.Pool); err != nil || i == 1 {
			continue
		}
		loop.Sleep(ctx, 2*time.Second)
		var disk syscall.Statfs_t
		_ = syscall.Statfs("/var", &disk)
		mounts, err := osthread.MountPoints()
		if err != nil {
			return err
		}
		m := r.scrape(ctx)
		for name, value := range map[string]float64{
			"rss_mib":     m["process_resident_memory_bytes"] / (1 << 20),
			"descriptors": m["process_open_fds"],
			"goroutines":  m["go_goroutines"],
			"mounts":      float64(len(mounts)),
			"disk_mib":    float64(int64(disk.Blocks-disk.Bfree)*disk.Bsize) / (1 << 20),
		} {
			r.report.Figures["soak_"+part+"_"+name] = value
		}
	}
	return nil
}
