package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	soakNodes   = 6
	soakSamples = 180
	// A level has stopped rising if its last third is at most this much above its second.
	soakGrowth = 1.1
)

// levels is one reading of what must not grow for ever, in the order of levelNames.
type levels [4]float64

var levelNames = [...]string{"MiB resident", "MiB on disk", "goroutines", "partitions"}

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
		Args:    cobra.NoArgs,
	}
	s := &soak{}
	s.addFlags(cmd)
	cmd.Flags().DurationVar(&s.duration, "duration", 30*time.Minute, "how long to run")
	cmd.Flags().Float64Var(&s.rate, "rate", 5000, "operations a second to offer")
	output := cmd.Flags().StringP("output", "o", "table", "table or json")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if s.duration < time.Minute || !(s.rate > 0) {
			return errors.New("--duration must be at least 1m, and --rate above zero")
		}
		if err := checkOutput(*output); err != nil {
			return err
		}
		return s.use(cmd.Context(), func() error {
			samples, failure, err := s.run(cmd.Context())
			if err != nil {
				return err
			}
			return printRows(cmd.OutOrStdout(), levelRows(samples, failure), *output == "json")
		})
	}
	return cmd
}

// run also says what went wrong with the calls, if anything did.
func (s *soak) run(ctx context.Context) (samples []levels, failure string, err error) {
	c, err := s.startCluster(heatsink, s.dir, soakNodes)
	if err != nil {
		return nil, "", err
	}
	defer func() { err = errors.Join(c.explain(err), c.stop()) }()
	w, err := workload.New("moving-hotspot", workload.DefaultKeys)
	if err = errors.Join(err, c.await(ctx, anyLayout)); err != nil {
		return nil, "", err
	}
	if _, err := load(ctx, workload.Stream(c.addresses()), w); err != nil {
		return nil, "", err
	}
	clients, err := w.Connect(ctx, workload.Stream(c.addresses()), 16)
	if err != nil {
		return nil, "", err
	}
	defer func() { _ = clients.Close() }()
	d := &driver{workload: w, clients: clients}
	d.start(ctx, workload.Options{Callers: peerCallers, Rate: s.rate})
	defer func() { failure = d.finish(ctx) }()
	for began := time.Now(); len(samples) < soakSamples; {
		due := s.duration / soakSamples * time.Duration(len(samples)+1)
		if !syncx.Sleep(ctx, due-time.Since(began)) {
			return nil, "", ctx.Err()
		}
		now, err := s.read(ctx, c)
		if err != nil {
			return nil, "", err
		}
		if samples = append(samples, now); len(samples)%6 == 0 {
			progressf("%8s  %d calls; %.0f MiB resident, %.0f MiB on disk, %.0f goroutines, %.0f partitions",
				due.Round(time.Second), d.run.Completed(), now[0], now[1], now[2], now[3])
		}
	}
	return samples, "", nil
}

func (s *soak) read(ctx context.Context, c *cluster) (levels, error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	var memory, disk, goroutines float64
	for i, p := range c.servers {
		bytes, memoryErr := servers{p}.mostMemory(resident)
		count, err := countGoroutines(ctx, s.address(2*i+1))
		if err = errors.Join(memoryErr, err); err != nil {
			return levels{}, err
		}
		memory, goroutines = memory+float64(bytes), goroutines+count
		disk += float64(treeBytes(nodeDir(s.dir, i)))
	}
	status, err := c.admin.Status(ctx, &pb.StatusRequest{})
	return levels{memory / mebibyte, disk / mebibyte, goroutines, float64(status.GetPartitions())}, err
}

func countGoroutines(ctx context.Context, address string) (float64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/metrics", nil)
	if err != nil {
		return 0, err
	}
	response, err := http.DefaultClient.Do(request)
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

func levelRows(samples []levels, failure string) (rows []row) {
	third := len(samples) / 3
	for level, name := range levelNames {
		var means [3]float64
		for i, sample := range samples[:3*third] {
			means[i/third] += sample[level] / float64(third)
		}
		growth := finite(means[2] / means[1])
		r := row{
			Name: name + ": the last third ÷ the second", Figure: growth, Min: growth, Max: growth, Bound: atMost, Target: new(soakGrowth),
			Counted: 1, Note: fmt.Sprintf("%.0f, %.0f and %.0f", means[0], means[1], means[2]),
		}
		if failure != "" {
			r.Counted, r.Note = 0, r.Note+" (not counted: "+failure+")"
		}
		r.Met = new(r.Counted > 0 && growth != nil && *growth <= soakGrowth)
		rows = append(rows, r)
	}
	return rows
}
