package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
)

const (
	soakNodes   = 6
	soakSamples = 180
)

// levels is one reading of what must not grow for ever, in the order of levelNames.
type levels [4]float64

var (
	levelNames = [...]string{"MiB resident", "MiB on disk", "goroutines", "partitions"}
	// A level has stopped rising if its last third is at most this many times its second.
	mostGrowth = levels{1.02, 1.1, 1.1, 1.1}
)

func (l levels) String() string {
	return fmt.Sprintf("%.0f MiB resident, %.0f MiB on disk, %.0f goroutines, %.0f partitions", l[0], l[1], l[2], l[3])
}

var soaking = side{name: "long run"}

type soak struct {
	site
	duration time.Duration
	rate     float64
}

func soakCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "soak",
		Short: "See whether memory, disk, goroutines and partitions level off",
		Long: `Run moving-hotspot at a fixed rate on six uncapped nodes, and compare the means of
the last third of the run with those of the second. Each is a sum over the nodes.
It needs Linux.`,
		Example: "  go -C bench run . soak",
	}
	s := &soak{}
	s.addFlags(cmd)
	cmd.Flags().DurationVar(&s.duration, "duration", 30*time.Minute, "how long to run")
	cmd.Flags().Float64Var(&s.rate, "rate", 5000, "operations a second to offer")
	return (&table{incidents: []incident{{name: "soak", checks: levelChecks()}}, pairs: 1}).command(cmd, s)
}

func levelChecks() (checks []check) {
	for level, name := range levelNames {
		growth := func(t trial) float64 { return t.levels[2][level] / t.levels[1][level] }
		checks = append(checks, reading("growth", name+": the last third ÷ the second", soaking, atMost, mostGrowth[level], growth))
	}
	partitions := func(t trial) float64 { return max(t.levels[0][3], t.levels[1][3], t.levels[2][3]) }
	return append(checks, reading("partitions", "partitions, in the third with the most", soaking, atMost, 50, partitions))
}

func (s *soak) use(ctx context.Context, work func() error) error {
	if s.duration < time.Minute || !(s.rate > 0) {
		return errors.New("--duration must be at least 1m, and --rate above zero")
	}
	return s.site.use(ctx, work)
}

func (s *soak) runTrial(ctx context.Context, _ incident, _ side) (t trial, err error) {
	defer func() { err = errors.Join(err, os.RemoveAll(s.dataDir())) }()
	c, err := s.startCluster(heatsink, s.dataDir(), soakNodes)
	if err != nil {
		return t, err
	}
	defer func() { err = errors.Join(c.explain(err), c.stop()) }()
	w, err := workload.New("moving-hotspot", workload.DefaultKeys)
	if err = errors.Join(err, c.await(ctx, anyLayout)); err != nil {
		return t, err
	}
	if _, err := load(ctx, c.dialer(), w); err != nil {
		return t, err
	}
	clients, err := w.Connect(ctx, c.dialer(), 16)
	if err != nil {
		return t, err
	}
	defer func() { _ = clients.Close() }()
	d := &driver{workload: w, clients: clients}
	d.start(ctx, workload.Options{Callers: peerCallers, Rate: s.rate})
	defer func() { t.failure = d.finish(ctx) }()
	began := time.Now()
	for n := range soakSamples {
		due := s.duration / soakSamples * time.Duration(n+1)
		syncx.Sleep(ctx, due-time.Since(began)) // reading fails if the context has ended
		now, err := s.read(ctx, c)
		if err != nil {
			return t, err
		}
		for level := range now {
			t.levels[3*n/soakSamples][level] += now[level] / (soakSamples / 3)
		}
		if n%6 == 5 {
			progressf("%8s  %d calls; %s", due.Round(time.Second), d.run.Completed(), now)
		}
	}
	t.detail = fmt.Sprintf("by thirds: %s; %s; %s", t.levels[0], t.levels[1], t.levels[2])
	return t, nil
}

func (s *soak) dataDir() string { return filepath.Join(s.dir, "data") }

func (s *soak) read(ctx context.Context, c *cluster) (levels, error) {
	var memory, goroutines float64
	for i, p := range c.servers {
		bytes, memoryErr := servers{p}.mostMemory(resident)
		count, err := countGoroutines(s.address(2*i + 1))
		if err = errors.Join(memoryErr, err); err != nil {
			return levels{}, err
		}
		memory, goroutines = memory+float64(bytes), goroutines+count
	}
	status, err := c.status(ctx)
	return levels{memory / mebibyte, float64(treeBytes(s.dataDir())) / mebibyte, goroutines, float64(status.GetPartitions())}, err
}

func countGoroutines(address string) (float64, error) {
	response, err := (&http.Client{Timeout: adminTimeout}).Get("http://" + address + "/metrics")
	if err != nil {
		return 0, err
	}
	defer func() { _ = response.Body.Close() }()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	for _, metric := range families["go_goroutines"].GetMetric() {
		return metric.GetGauge().GetValue(), nil
	}
	return 0, errors.Join(fmt.Errorf("%s reports no goroutines", address), err)
}

// treeBytes adds up the files under a directory, but for those that vanish meanwhile.
func treeBytes(dir string) (total int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			total += info.Size()
		}
		return nil
	})
	return total
}
