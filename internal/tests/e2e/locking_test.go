//go:build system

package e2e

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/testkit/resptest"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// countingLoad increments a key from several callers, watches it, and makes every other kind of call.
type countingLoad struct {
	*checkedLoad
	tenant client.Tenant
	// watched counts the updates of the watch.
	watched atomic.Int64
}

func startCounting(t *testing.T, tenant client.Tenant) *countingLoad {
	l := &countingLoad{checkedLoad: &checkedLoad{t: t, done: map[string]*atomic.Int64{}}, tenant: tenant}
	l.keep("increments", 5*time.Millisecond, 4, func(ctx context.Context, _ int64) error {
		_, err := tenant.Increment(ctx, "sold", 1)
		return err
	})
	l.keep("rounds", 50*time.Millisecond, 1, func(ctx context.Context, done int64) error { return round(ctx, tenant, done+1) })
	l.done["watched updates"] = &l.watched
	l.callers.Go(func() {
		for _, err := range tenant.WatchKey(t.Context(), "sold") {
			if l.watched.Add(1); l.stopping.Load() || t.Context().Err() != nil {
				return
			} else if err != nil {
				t.Errorf("the watch: %v", err)
			}
		}
	})
	t.Cleanup(l.stop)
	l.awaitProgress()
	return l
}

// finish stops the load, and requires that each increment was applied exactly once.
func (l *countingLoad) finish() {
	l.t.Helper()
	l.awaitProgress()
	l.stop()
	want := l.done["increments"].Load()
	if item, err := l.tenant.Get(l.t.Context(), "sold"); err != nil || string(item.Value) != fmt.Sprint(want) {
		l.t.Errorf("the counter is %q after %d increments (error: %v)", item.Value, want, err)
	}
	l.t.Logf("%d increments and %d rounds of other calls", want, l.done["rounds"].Load())
}

type listedEvent struct{ Action, Subject, Reason, Actor string }

func (c locked) wantActor(subject, reason, actor string) {
	c.t.Helper()
	events := decode[[]listedEvent](c.cluster, "events")
	if !slices.ContainsFunc(events, func(e listedEvent) bool {
		return e.Subject == subject && strings.Contains(e.Reason, reason) && strings.HasPrefix(e.Actor, actor) && !strings.Contains(e.Actor, "according to")
	}) {
		c.t.Errorf("no event about %s says %q and names %q: %v", subject, reason, actor, events)
	}
}

func (c locked) metricsOf(node *process, secret string) string {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.ctx(), http.MethodGet, "https://"+node.httpAddress+"/metrics", nil)
	c.check(err)
	request.Header.Set("Authorization", "Bearer "+secret)
	response, err := (&http.Transport{TLSClientConfig: c.bearing("").TLS, DisableKeepAlives: true}).RoundTrip(request)
	c.check(err)
	defer func() { _ = response.Body.Close() }()
	page, err := io.ReadAll(response.Body)
	c.check(err)
	return string(page)
}

func (c locked) redis(address string) *resptest.Conn {
	c.t.Helper()
	conn, err := (&tls.Dialer{Config: c.bearing("").TLS}).DialContext(c.ctx(), "tcp", address)
	c.check(err)
	return resptest.Over(c.t, conn)
}

// The test follows "Locking a running cluster" in docs/guides/security.md.
func TestAClusterUnderLoadGoesFromOpenToLocked(t *testing.T) {
	t.Parallel()
	open, redis := locked{newCluster(t, 3), createCertificates(t)}, freeAddress(t)
	first, files := open.nodes[0], open.folder.Admin()
	first.flags = append(first.flags, "--resp", redis)
	open.start()
	admin := open.withEnv("HEATSINK_TLS_CA="+files.CA, "HEATSINK_TLS_CERT="+files.Cert, "HEATSINK_TLS_KEY="+files.Key)
	roll := func(operator locked, load *countingLoad, mode string) {
		for _, node := range open.nodes {
			node.stop()
			node.flags = slices.Concat(node.flags, tlsFlags(open.folder.Node(loopback)), []string{"--tls-mode", mode})
			node.start()
			operator.awaitHealthy()
			eventually(t, "the node is ready", func() bool {
				return open.page(open.bearing(""), "https://"+node.httpAddress+"/readyz") == http.StatusOK
			})
			load.awaitProgress()
		}
	}
	plainClient, err := client.Dial(open.ctx(), open.endpoints())
	open.check(err)
	defer func() { _ = plainClient.Close() }()
	before := startCounting(t, plainClient.Tenant("before"))

	for _, mode := range []string{"allow", "prefer"} {
		roll(open, before, mode)
		resptest.Dial(t, redis).Want("AUTH shop ignored", "+OK", "SET k v", "+OK")
		if got := open.page(rpc.Credentials{}, "http://"+first.httpAddress+"/metrics"); got != http.StatusOK {
			t.Errorf("in the mode %s, /metrics without TLS gives %d", mode, got)
		}
		awaitText(t, func() string { return open.ok("status") }, "STILL OPEN", mode+" on nodes", loopback+" (grpc) without TLS", "(resp) without TLS", "(http) without TLS")
	}
	open.refuses(3, "without TLS", "token", "create", "early", "--admin")
	open.withEnv("HEATSINK_TLS_CA="+files.CA).refuses(3, "without credentials", "token", "create", "early", "--admin")
	app, monitor := admin.token("app", "--write", "after"), admin.token("monitor", "--monitor")
	open.withToken("mistyped").refuses(3, "not one of this cluster's", "get", "k")
	resptest.Dial(t, redis).Want("AUTH "+admin.token("careless", "--monitor"), "-WRONGPASS the token was sent without TLS...")
	open.redis(redis).Want("SET k v", "+OK", "AUTH mistyped", "-WRONGPASS...", "AUTH "+app, "+OK", "SET k v", "+OK")
	awaitText(t, func() string { return open.metricsOf(first, monitor) }, `heatsink_tls_mode{mode="prefer"} 1`,
		`heatsink_open_calls_total{host="127.0.0.1",lacks="token",protocol="resp"} 1`, `heatsink_open_streams{host="127.0.0.1",lacks="token",protocol="resp"} 0`,
		`heatsink_open_streams{host="127.0.0.1",lacks="tls",protocol="resp"} 1`)

	after := startCounting(t, open.client(app).Tenant("after"))
	before.finish()
	open.check(plainClient.Close())
	roll(admin, after, "require")
	after.finish()

	if state := decode[struct{ Locked bool }](admin.cluster, "status"); !state.Locked || strings.Contains(admin.ok("status"), "OPEN") {
		t.Errorf("the status says:\n%s", admin.ok("status"))
	}
	open.refuses(3, "uses TLS", "get", "k")
	for _, node := range open.nodes {
		for want, credentials := range map[codes.Code]rpc.Credentials{codes.Unavailable: {}, codes.Unauthenticated: open.bearing("")} {
			if _, err := pb.NewKVClient(open.connect(node, credentials)).Get(open.ctx(), &pb.GetRequest{Key: []byte("k")}); status.Code(err) != want {
				t.Errorf("a get gives %v; want %s", err, want)
			}
		}
		if plain, bare := open.page(rpc.Credentials{}, "http://"+node.httpAddress+"/metrics"), open.page(open.bearing(""), "https://"+node.httpAddress+"/metrics"); plain == http.StatusOK || bare != http.StatusUnauthorized {
			t.Errorf("/metrics gives %d without TLS, and %d without a token", plain, bare)
		}
	}
	open.redis(redis).Want("GET k", "-NOAUTH...", "AUTH "+app, "+OK", "GET k", "v")
	plain := resptest.Dial(t, redis)
	_, _ = io.WriteString(plain, "PING\r\n")
	plain.WantClosed()
	admin.wantActor("cluster", "founded", loopback+":")
	admin.wantActor("token app", "created", "cert:")
}

type listedToken struct {
	Name             string
	Expired          bool
	LastUseTime      time.Time `json:"last_use_time"`
	OverlapEndTime   time.Time `json:"overlap_end_time"`
	OldSecretUseTime time.Time `json:"old_secret_use_time"`
}

func (c locked) listed(name string) listedToken {
	c.t.Helper()
	tokens := decode[[]listedToken](c.cluster, "token", "list")
	return tokens[slices.IndexFunc(tokens, func(t listedToken) bool { return t.Name == name })]
}

func TestATokenIsRotatedUnderLoadAndExpires(t *testing.T) {
	t.Parallel()
	c, redis := locked{newCluster(t, 3), createCertificates(t)}, freeAddress(t)
	for _, node := range c.nodes {
		node.flags = append(node.flags, tlsFlags(c.folder.Node(loopback))...)
	}
	survivor, files := c.nodes[2], c.folder.Admin()
	survivor.flags = append(survivor.flags, "--resp", redis)
	c.kvctlEnv = []string{"HEATSINK_TLS_CA=" + files.CA, "HEATSINK_TLS_CERT=" + files.Cert, "HEATSINK_TLS_KEY=" + files.Key}
	c.start()
	opsSecret, path := c.token("ops", "--admin"), filepath.Join(t.TempDir(), "app.token")
	ops := c.withToken(opsSecret)
	save := func(secret string) { c.check(os.WriteFile(path, []byte(secret+"\n"), 0o600)) }
	rotate := func(name, overlap string, through *process) string {
		return strings.TrimSpace(ops.ok("token", "rotate", name, "--overlap", overlap, "--endpoints", through.address))
	}
	original, brief := ops.token("app", "--write", "shop", "--valid-for", "24h"), ops.token("brief", "--read", "shop", "--valid-for", "1s")
	if token := c.listed("app"); !token.LastUseTime.IsZero() {
		t.Errorf("a new token is listed as %+v", token)
	}
	save(original)
	var rotating sync.Mutex
	read := rpc.TokenFile(path)
	load := startCounting(t, c.dial(client.WithTLS(c.bearing("").TLS), client.WithTokenFunc(func(ctx context.Context) (string, error) {
		rotating.Lock()
		defer rotating.Unlock()
		return read(ctx)
	})).Tenant("shop"))
	stuck := c.redis(redis)
	stuck.Want("AUTH "+original, "+OK")

	// The client leaves the old secret long before the overlap is over.
	controller, others := c.roles()
	second := rotate("app", "1h", others[0])
	stuck.Want("SET k v", "+OK")
	save(second)
	eventually(t, "only the new secret is used", func() bool {
		token := c.listed("app")
		return !token.OldSecretUseTime.IsZero() && token.LastUseTime.Sub(token.OldSecretUseTime) > 1500*time.Millisecond
	})
	// Without an overlap the streams end first, and the client then finds the new secret.
	func() {
		rotating.Lock()
		defer rotating.Unlock()
		save(rotate("app", "0", controller))
	}()
	stuck.WantClosed()
	c.withToken(second).refuses(3, "replaced", "get", "--tenant", "shop", "k")
	load.finish()
	c.wantActor("token app", "another 1h. The token expires in 24h.", "ops")
	c.wantActor("token app", "no longer works", "ops")

	eventually(t, "the brief token has expired", func() bool { return c.listed("brief").Expired })
	awaitText(t, func() string { return c.metricsOf(survivor, opsSecret) }, `heatsink_token_expiry_timestamp_seconds{token="app"}`, "heatsink_tokens_expired 1")
	if _, err := client.Dial(c.ctx(), c.endpoints(), client.WithTLS(c.bearing("").TLS), client.WithToken(brief)); !errors.Is(err, client.ErrDenied) || !strings.Contains(err.Error(), "expired") {
		t.Errorf("an expired token gives %v", err)
	}

	var used time.Time
	eventually(t, "a node has reported the newest secret's use", func() bool {
		used = c.listed("app").LastUseTime
		return !used.IsZero()
	})
	controller.stop()
	controller.start()
	c.awaitHealthy()
	eventually(t, "the next controller knows of that use", func() bool { return used.Sub(c.listed("app").LastUseTime) <= time.Minute })
	ops.ok("token", "revoke", "app")
	c.wantActor("token app", "revoked", "ops")

	// A secret ends on time while there is no controller.
	lazy, session := c.token("lazy", "--read", "shop"), c.redis(redis)
	session.Want("AUTH "+lazy, "+OK")
	save(lazy)
	watch, err := pb.NewKVClient(c.connect(survivor, c.bearing(lazy))).Watch(c.ctx(), &pb.WatchRequest{Tenant: "shop"})
	c.check(err)
	_, err = watch.Recv()
	c.check(err)
	c.dial(client.WithTLS(c.bearing("").TLS), client.WithTokenFile(path))
	rotate("lazy", "1s", survivor)
	c.nodes[0].kill()
	c.nodes[1].kill()
	if err := drain(watch); status.Code(err) != codes.Unauthenticated {
		t.Errorf("the watch ends with %v", err)
	}
	session.WantClosed()
}
