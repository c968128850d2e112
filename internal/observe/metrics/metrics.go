// Package metrics exports a node's figures to Prometheus. Apart from Requests, they are read from
// other packages at each scrape, so they cost the data path nothing. The number of series does not
// grow with the number of keys, tenants, callers or partitions.
package metrics

import (
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/heatsink-kv/heatsink/internal/observe/histogram"
)

const maxScrapes = 8

// Handler serves /metrics. It calls read once for each scrape.
func Handler(read func() Node) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collector(read))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
}

type collector func() Node

// Describe lists no metrics, since the set depends on the node's role.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (read collector) Collect(out chan<- prometheus.Metric) {
	samples := sink{histograms: out, values: map[series]float64{}}
	read().collect(samples)
	samples.flush(out)
}

// metric is the name of a metric, its help text, and the names of its labels, which are joined by spaces.
type metric struct{ name, help, labels string }

func describe(name, help string, labels ...string) metric {
	return metric{name, help, strings.Join(labels, " ")}
}

func (m metric) desc() *prometheus.Desc {
	return prometheus.NewDesc("heatsink_"+m.name, m.help, strings.Fields(m.labels), nil)
}

// sink takes the samples of one scrape. Prometheus fails a whole scrape for two samples with
// the same labels, or for one label that is not UTF-8. So the sink repairs labels, and adds up
// the samples that share theirs, as those of one key in two lanes do.
type sink struct {
	values map[series]float64
	// histograms are passed on as they are. Their labels are the names of an enum, or numbers.
	histograms chan<- prometheus.Metric
}

type series struct {
	metric
	valueType prometheus.ValueType
	// labels has each value followed by labelEnd.
	labels string
}

// labelEnd occurs in no UTF-8 text.
const labelEnd = "\xff"

func (s sink) add(m metric, valueType prometheus.ValueType, value float64, labels []string) {
	var joined strings.Builder
	for _, label := range labels {
		joined.WriteString(strings.ToValidUTF8(label, "\ufffd") + labelEnd)
	}
	s.values[series{m, valueType, joined.String()}] += value
}

func (s sink) flush(out chan<- prometheus.Metric) {
	for series, value := range s.values {
		labels := strings.Split(series.labels, labelEnd)
		out <- prometheus.MustNewConstMetric(series.desc(), series.valueType, value, labels[:len(labels)-1]...)
	}
}

func (s sink) counter(m metric, value float64, labels ...string) {
	s.add(m, prometheus.CounterValue, value, labels)
}

func (s sink) gauge(m metric, value float64, labels ...string) {
	s.add(m, prometheus.GaugeValue, value, labels)
}

func (s sink) histogram(m metric, counts histogram.Counts, labels ...string) {
	buckets := map[float64]uint64{}
	for i, bound := range histogram.Bounds {
		buckets[bound.Seconds()] = counts.AtMost[i]
	}
	s.histograms <- prometheus.MustNewConstHistogram(m.desc(), counts.Count, counts.Sum.Seconds(), buckets, labels...)
}

func (s sink) flag(m metric, set bool) {
	if set {
		s.gauge(m, 1)
	} else {
		s.gauge(m, 0)
	}
}
