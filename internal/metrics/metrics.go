// Package metrics is what a node tells Prometheus. Apart from Requests, all of it is read
// from other packages when it is asked for, so the data path pays nothing. No label takes
// more values as keys, tenants, callers or partitions grow in number.
package metrics

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const maxScrapes = 8

// Handler serves /metrics. It calls read once for each scrape.
func Handler(read func() Node) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collector(read))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
}

type collector func() Node

// Describe promises nothing, since which metrics there are depends on the node's role.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (read collector) Collect(out chan<- prometheus.Metric) { read().collect(out) }

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("heatsink_"+name, help, labels, nil)
}

// sink takes the samples of one scrape.
type sink chan<- prometheus.Metric

func (s sink) counter(desc *prometheus.Desc, value float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, value, labels...)
}

func (s sink) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func (s sink) flag(desc *prometheus.Desc, set bool) {
	if set {
		s.gauge(desc, 1)
	} else {
		s.gauge(desc, 0)
	}
}

func (s sink) timestamp(desc *prometheus.Desc, t time.Time) { s.gauge(desc, float64(t.Unix())) }
