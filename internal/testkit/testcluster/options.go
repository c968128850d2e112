package testcluster

import (
	"math/rand/v2"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/internal/node"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Option shapes a cluster.
type Option func(*options)

type options struct {
	settings  []*pb.SetSettingRequest
	tearing   *rand.Rand // used under Machines.mu
	configure []func(int, *node.Config)
}

// Setting is set as soon as the cluster is founded.
func Setting(name, value string) Option {
	return func(o *options) { o.settings = append(o.settings, &pb.SetSettingRequest{Name: name, Value: value}) }
}

// Zones puts the nodes in these zones, in turn.
func Zones(zones ...string) Option {
	return Configure(func(i int, config *node.Config) { config.Zone = zones[i%len(zones)] })
}

// WrapFS puts something between a node and its disk, each time that it starts.
func WrapFS(wrap func(i int, fs vfs.FS) vfs.FS) Option {
	return Configure(func(i int, config *node.Config) { config.Seams.FS = wrap(i, config.Seams.FS) })
}

// Configure changes a node's configuration, each time that it starts.
func Configure(configure func(i int, config *node.Config)) Option {
	return func(o *options) { o.configure = append(o.configure, configure) }
}

// TornWrites makes a power cut keep some of the blocks and directory entries that were not
// synced, in no order, as a real disk may. Without it, a cut loses them all.
func TornWrites(seed uint64) Option {
	return func(o *options) { o.tearing = rand.New(rand.NewPCG(seed, 0)) }
}
