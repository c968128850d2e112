package route

import (
	"context"
	"hash/maphash"
	"time"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/rpc"
)

// ClientConfig makes the router of a client.
type ClientConfig struct {
	Endpoints []string
	// Name, if set, is what the cluster calls this client when it names busy callers.
	Name        string
	DialOptions []grpc.DialOption
	// Token, if set, is the changing token that DialOptions send. Streams move to each new secret.
	Token *rpc.TokenSource
	// CacheBytes bounds the values of hot keys that are kept.
	CacheBytes int
}

// Dial returns a client's router, once one of the endpoints has answered.
func Dial(ctx context.Context, config ClientConfig) (*Router, error) {
	e := &endpoints{
		config: config, started: time.Now(),
		addresses: map[keyspace.NodeID]string{}, given: map[keyspace.NodeID]string{}, conns: map[string]*grpc.ClientConn{},
	}
	response, err := e.connect(ctx)
	if err != nil {
		e.close()
		return nil, err
	}
	r := newRouter(e, 0)
	c := &chooser{life: r.life, locator: r.Locator, links: r.links, endpoints: e, hotWrites: &r.hotWrites, seed: maphash.MakeSeed()}
	c.hot = NewHotKeys(HotKeysConfig{Fetch: c.fetch, Now: e.now, CacheBytes: config.CacheBytes, followHints: true})
	r.attempt, r.hot, r.inClient = c.attempt, c.hot, true
	r.hotWrites.found = r.discoverNodes
	if r.links.token = config.Token; config.Token != nil {
		r.life.workers.Go(r.links.followToken)
	}
	r.learnProtos(response.Routes)
	close(r.life.wired)
	return r, nil
}
