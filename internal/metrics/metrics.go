// Package metrics is what a node tells Prometheus. Apart from Requests, all of it is read
// from other packages when it is asked for, so the data path pays nothing. No label takes
// more values as keys, tenants, callers or partitions grow in number.
package metrics

import "github.com/prometheus/client_golang/prometheus"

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
