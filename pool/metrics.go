package pool

import (
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
)

func describe(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, []string{"build", "size"}, nil)
}

var series = []struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(*pool) float64
}{
	{
		describe("hearth_pool_ready", "Warm sandboxes on this host."),
		prometheus.GaugeValue,
		func(p *pool) float64 { return float64(len(p.ready)) },
	},
	{
		describe("hearth_pool_target", "Warm sandboxes that this host aims for."),
		prometheus.GaugeValue,
		func(p *pool) float64 { return float64(p.target) },
	},
	{
		describe("hearth_pool_hits_total", "Creates that took a warm sandbox."),
		prometheus.CounterValue,
		func(p *pool) float64 { return p.hits },
	},
	{
		describe("hearth_pool_misses_total", "Creates that found the pool empty."),
		prometheus.CounterValue,
		func(p *pool) float64 { return p.misses },
	},
	{
		describe("hearth_pool_failures_total", "Warm sandboxes that failed to start, or died."),
		prometheus.CounterValue,
		func(p *pool) float64 { return p.failures },
	},
}

// collector reads the pools when scraped, so that a removed pool's series go with it.
type collector struct{ m *Manager }

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, s := range series {
		out <- s.desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	c.m.mu.Lock()
	defer c.m.mu.Unlock()
	for spec, p := range c.m.pools {
		if p.origin == byOperator && p.bounds == (Bounds{}) && p.size() == 0 { // it only forbids an automatic one
			continue
		}
		size := fmt.Sprintf("%dx%dx%d", spec.VCPUs, spec.MemoryMiB, spec.DiskMiB)
		for _, s := range series {
			out <- prometheus.MustNewConstMetric(s.desc, s.kind, s.value(p), spec.StartPoint, size)
		}
	}
}
