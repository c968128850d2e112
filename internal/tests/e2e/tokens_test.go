//go:build system

package e2e

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// streamOps sends operations in one request, and returns their results in order.
func (c locked) streamOps(conn *grpc.ClientConn, ops ...*pb.Op) []*pb.Result {
	c.t.Helper()
	routing := pb.NewRoutingClient(conn)
	known, err := routing.Map(c.ctx(), new(pb.MapRequest))
	c.check(err)
	for i, op := range ops {
		op.Writer, op.Sequence, op.OpenBehind, op.Stamp = uint64(known.Time), uint64(i+1), uint64(i), known.Time
	}
	stream, err := routing.Stream(c.ctx())
	c.check(err)
	c.check(stream.Send(&pb.StreamRequest{Ops: ops}))
	results := make([]*pb.Result, len(ops))
	for slices.Contains(results, nil) {
		response, err := stream.Recv()
		c.check(err)
		for i, id := range response.Ids {
			results[id] = response.Results[i]
		}
	}
	return results
}

func eachOperationIsChecked(t *testing.T, c locked) {
	secret, key := c.token("till", "--write", "sales", "--read", "prices"), []byte("state")
	c.ok("put", "--tenant", "prices", "state", "7")
	c.ok("put", "--tenant", "wages", "state", "7")
	conn := c.connect(c.nodes[2], c.bearing(secret))
	kv := pb.NewKVClient(conn)

	for _, method := range c.servedMethods() {
		if method.Parent().Name() != "KV" || method.Name() == "Batch" || method.Name() == "Txn" {
			continue
		}
		reads := method.Name() == "Get" || method.Name() == "Scan" || method.Name() == "Watch"
		for tenant, allowed := range map[string]bool{"sales": true, "prices": reads, "wages": false, "": false} {
			if err := c.callMethod(conn, method, naming(method.Input(), tenant, 0)); (status.Code(err) == codes.PermissionDenied) == allowed {
				t.Errorf("%s on %q gives %v", method.Name(), tenant, err)
			}
		}
	}

	get, remove := &pb.Call{Request: &pb.Call_Get{Get: &pb.GetRequest{Key: key}}}, &pb.Call{Request: &pb.Call_Delete{Delete: &pb.DeleteRequest{Key: key}}}
	for request, want := range map[*pb.TxnRequest]codes.Code{
		{Tenant: "sales", Calls: []*pb.Call{get, remove}}:                                                             codes.OK,
		{Tenant: "prices", Calls: []*pb.Call{get}}:                                                                    codes.OK,
		{Tenant: "prices", Calls: []*pb.Call{get, remove}}:                                                            codes.PermissionDenied,
		{Tenant: "wages", Calls: []*pb.Call{get}}:                                                                     codes.PermissionDenied,
		{Tenant: "sales", Calls: []*pb.Call{{Request: &pb.Call_Get{Get: &pb.GetRequest{Tenant: "wages", Key: key}}}}}: codes.InvalidArgument,
	} {
		if _, err := kv.Txn(c.ctx(), request); status.Code(err) != want {
			t.Errorf("the transaction %v gives %v", request, err)
		}
	}

	batch, err := kv.Batch(c.ctx(), &pb.BatchRequest{Tenant: "prices", Calls: []*pb.Call{
		{Request: &pb.Call_Get{Get: &pb.GetRequest{Key: key}}},
		{Request: &pb.Call_Delete{Delete: &pb.DeleteRequest{Key: key}}},
		{Request: &pb.Call_Get{Get: &pb.GetRequest{Tenant: "wages", Key: key}}},
	}})
	c.check(err)
	if r := batch.Results; !r[0].GetGet().GetFound() || codes.Code(r[1].GetStatus().GetCode()) != codes.PermissionDenied || r[2].GetStatus() == nil {
		t.Errorf("a batch gives %v", batch)
	}

	var ops []*pb.Op
	var want []pb.Code
	for kind := pb.Kind_KIND_GET; kind <= pb.Kind_KIND_SCAN; kind++ {
		for _, tenant := range []string{"prices", "wages"} {
			op, code := &pb.Op{Kind: kind, Tenant: tenant, Key: key}, pb.Code_CODE_DENIED
			if kind == pb.Kind_KIND_SCAN {
				op.Scan = &pb.ScanOp{Limit: 1}
			}
			if tenant == "prices" && !operation.Writes.Of(kind) {
				code = pb.Code_CODE_OK
			}
			ops, want = append(ops, op), append(want, code)
		}
	}
	for i, result := range c.streamOps(conn, ops...) {
		if (result.Code == pb.Code_CODE_DENIED) != (want[i] == pb.Code_CODE_DENIED) {
			t.Errorf("in a stream, %v gives %v", ops[i], result)
		}
	}
	if result := c.streamOps(c.connect(c.nodes[2], c.holding(c.folder.Admin())), &pb.Op{Kind: pb.Kind_KIND_GET, Tenant: "_system", Key: key})[0]; result.Code != pb.Code_CODE_INVALID {
		t.Errorf("in an admin's stream, a get of the system tenant gives %v", result)
	}

	till := c.client(secret)
	_, err = till.Tenant("sales").Put(c.ctx(), "receipt", []byte("3 melons"))
	c.check(err)
	if _, err := till.Tenant("prices").Increment(c.ctx(), "state", 1); !errors.Is(err, client.ErrDenied) {
		t.Errorf("the Go client's write gives %v", err)
	}
	c.withToken(secret).refuses(3, "wages", "get", "--tenant", "wages", "state")
	for _, tenant := range []string{"prices", "wages"} {
		if got := strings.TrimSpace(c.ok("get", "--tenant", tenant, "state")); got != "7" {
			t.Errorf("the key of %s has become %q", tenant, got)
		}
	}
}

func routesNameNoOtherTenantsKeys(t *testing.T, c locked) {
	c.ok("partition", "split", "--tenant", "clinic", "patient/ada")
	c.ok("partition", "split", "--tenant", "library", "m")
	c.ok("partition", "split", "--tenant", "museum", "patient/zoe")
	secret := c.token("reader", "--write", "library")
	told := func(credentials rpc.Credentials) (maps, hints []byte) {
		for _, node := range c.nodes {
			conn := c.connect(node, credentials)
			known, err := pb.NewRoutingClient(conn).Map(c.ctx(), new(pb.MapRequest))
			c.check(err)
			maps, _ = proto.MarshalOptions{}.MarshalAppend(maps, known)
			for _, result := range c.streamOps(conn, &pb.Op{Kind: pb.Kind_KIND_GET, Tenant: "library", Key: []byte("a")}, &pb.Op{Kind: pb.Kind_KIND_GET, Tenant: "library", Key: []byte("z")}) {
				hints, _ = proto.MarshalOptions{}.MarshalAppend(hints, result)
			}
		}
		return maps, hints
	}
	if maps, hints := told(c.holding(c.folder.Admin())); !bytes.Contains(maps, []byte("patient")) || !bytes.Contains(hints, []byte("patient")) {
		t.Fatalf("an admin is not told the bounds: %q and %q", maps, hints)
	}
	maps, hints := told(c.bearing(secret))
	for _, text := range []string{string(maps), string(hints)} {
		if strings.Contains(text, "patient") || strings.Contains(text, "clinic") || strings.Contains(text, "museum") || !strings.Contains(text, "library") {
			t.Errorf("a tenant is told %q", text)
		}
	}

	library := c.client(secret).Tenant("library")
	for _, key := range []string{"atlas", "novel"} {
		_, err := library.Put(c.ctx(), key, nil)
		c.check(err)
	}
	if keys := c.withToken(secret).ok("scan", "--tenant", "library", "--reverse", "--keys-only"); !slices.Equal(strings.Fields(keys), []string{"novel", "atlas"}) {
		t.Errorf("a scan over the trimmed map gives %q", keys)
	}
}

// A member's CreateToken carries the hash and gets no secret, which shows whom a
// node takes its caller for.
func onlyANodeIsBelievedToBeOne(t *testing.T, c locked) {
	controller, others := c.roles()
	cluster := decode[struct {
		ID string `json:"cluster_id"`
	}](c.cluster, "status").ID
	ctx := metadata.AppendToOutgoingContext(c.ctx(), rpc.ClusterHeader, cluster, "heatsink-build", version.This.Header(),
		"heatsink-from", fmt.Sprint(c.liveID(others[0])), "heatsink-to", fmt.Sprint(c.liveID(controller)))
	for name, credentials := range map[string]rpc.Credentials{"admin": c.holding(c.folder.Admin()), "node": c.holding(c.folder.Node(loopback))} {
		hash := sha256.Sum256([]byte(name))
		created, err := pb.NewAdminClient(c.connect(controller, credentials)).CreateToken(ctx,
			&pb.CreateTokenRequest{Token: &pb.Token{Name: "from-" + name, Monitor: true}, SecretSha256: hash[:]})
		c.check(err)
		if believed := created.Secret == ""; believed != (name == "node") {
			t.Errorf("the certificate of the %s is believed to be a member's: %v", name, believed)
		}
	}
	passedOn := c.token("passed-on", "--admin", "--endpoints", others[0].address)
	c.withToken(passedOn).ok("token", "revoke", "from-node", "--endpoints", others[1].address)
}

func (c locked) page(credentials rpc.Credentials, url string) int {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.ctx(), http.MethodGet, url, nil)
	c.check(err)
	if credentials.Token != "" {
		request.Header.Set("Authorization", "Bearer "+credentials.Token)
	}
	response, err := (&http.Transport{TLSClientConfig: credentials.TLS, DisableKeepAlives: true}).RoundTrip(request)
	c.check(err)
	_, _ = io.Copy(io.Discard, response.Body) // only the status matters
	c.check(response.Body.Close())
	return response.StatusCode
}

func pagesAreGuarded(t *testing.T, c locked) {
	callers := []rpc.Credentials{
		c.bearing(""), c.bearing("mistyped"), c.holding(createCertificates(t).Admin()), c.bearing(c.token("page-tenant", "--write", "shop")),
		c.bearing(c.token("page-monitor", "--monitor")), c.bearing(c.token("page-admin", "--admin")), c.holding(c.folder.Admin()),
	}
	for path, want := range map[string][]int{
		"/healthz":          {200, 200, 200, 200, 200, 200, 200},
		"/":                 {200, 200, 200, 200, 200, 200, 200},
		"/metrics":          {401, 401, 401, 403, 200, 200, 200},
		"/api/summary":      {401, 401, 401, 403, 200, 200, 200},
		"/debug/pprof/heap": {401, 401, 401, 403, 403, 200, 200},
		"/no-such-page":     {401, 401, 401, 403, 403, 404, 404},
	} {
		var got []int
		for _, caller := range callers {
			got = append(got, c.page(caller, "https://"+c.nodes[1].httpAddress+path))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s gives %v, want %v", path, got, want)
		}
	}
	if got := c.page(rpc.Credentials{}, "http://"+c.nodes[1].httpAddress+"/healthz"); got != http.StatusBadRequest {
		t.Errorf("without TLS, /healthz gives %d", got)
	}
}

func secretsAreKeptNowhere(t *testing.T, c locked) {
	secret := c.token("hashed", "--admin")
	kept := []byte(c.withToken(secret).ok("token", "list", "-o", "json") + c.ok("events") + c.withToken(secret).ok("--help"))
	for _, node := range c.nodes {
		c.check(filepath.WalkDir(node.dataDir, func(path string, _ fs.DirEntry, _ error) error {
			data, _ := os.ReadFile(path) // it may be a directory, or have been compacted away
			kept = append(kept, data...)
			return nil
		}))
		kept = append(kept, node.log()...)
	}
	if hash := sha256.Sum256([]byte(secret)); bytes.Contains(kept, []byte(secret)) || !bytes.Contains(kept, hash[:]) {
		t.Error("the disks, logs and listings should have the secret's hash, and not the secret")
	}
	c.refuses(3, "already a token hashed", "token", "create", "hashed", "--monitor")
}

// drain returns the error that ends a stream.
func drain[T any](stream interface{ Recv() (*T, error) }) error {
	for {
		if _, err := stream.Recv(); err != nil {
			return err
		}
	}
}

func revokingEndsOpenStreams(t *testing.T, c locked) {
	secret := c.token("leaked", "--admin")
	bystander, victim := c.client(c.token("bystander", "--write", "shop")).Tenant("shop"), c.client(secret).Tenant("shop")
	c.check(errors.Join(bystander.Add(c.ctx(), "visits", 1), victim.Add(c.ctx(), "visits", 1)))
	var ends []func() error
	for _, node := range c.nodes {
		conn := c.connect(node, c.bearing(secret))
		events, err := pb.NewAdminClient(conn).Events(c.ctx(), &pb.EventsRequest{Follow: true})
		c.check(err)
		ops, err := pb.NewRoutingClient(conn).Stream(c.ctx())
		c.check(err)
		c.check(ops.Send(new(pb.StreamRequest)))
		_, noEvent := events.Recv()
		_, noPong := ops.Recv()
		c.check(errors.Join(noEvent, noPong))
		restore, err := pb.NewAdminClient(conn).Restore(c.ctx())
		c.check(err)
		c.check(restore.Send(&pb.RestoreRequest{Step: &pb.RestoreRequest_Begin{Begin: new(pb.RestoreBegin)}}))
		_, err = restore.Recv()
		c.check(err)
		watch, err := pb.NewKVClient(conn).Watch(c.ctx(), &pb.WatchRequest{Tenant: "shop"})
		c.check(err)
		_, err = watch.Recv()
		c.check(err)
		ends = append(ends, func() error { return drain(watch) }, func() error { return drain(restore) }, func() error { return drain(events) }, func() error { return drain(ops) })
	}

	c.ok("token", "revoke", "leaked")
	for _, end := range ends {
		if err := end(); status.Code(err) != codes.Unauthenticated {
			t.Errorf("an open stream ends with %v", err)
		}
	}
	if _, err := victim.Get(c.ctx(), "visits"); !errors.Is(err, client.ErrDenied) {
		t.Errorf("the Go client's next call gives %v", err)
	}
	c.check(bystander.Add(c.ctx(), "visits", 1))
	c.refuses(3, "there is no token leaked", "token", "revoke", "leaked")
	if events := c.ok("events"); !strings.Contains(events, "revoked") {
		t.Errorf("no event tells of it:\n%s", events)
	}
}

func benchWorksWithAToken(_ *testing.T, c locked) {
	c = c.withToken(c.token("bench", "--admin"))
	c.ok("bench", "ycsb-a", "--keys", "100", "--callers", "2", "--rate", "100", "--duration", "300ms")
	c.ok("bench", "ycsb-a", "--keys", "100", "--callers", "2", "--rate", "100", "--duration", "300ms", "--unary")
}

func tokensHoldWithoutAController(t *testing.T, c locked) {
	kept, revoked := c.token("kept", "--read", "shop"), c.token("revoked", "--read", "shop")
	controller, others := c.roles()
	survivor, absent := others[0], others[1]
	absentID := c.liveID(absent)
	absent.kill()
	eventually(t, "the node is seen to be down", func() bool { return c.liveID(absent) == 0 })
	told := decode[struct {
		Unconfirmed []uint64 `json:"unconfirmed_nodes"`
	}](c.cluster, "token", "revoke", "revoked")
	if !slices.Equal(told.Unconfirmed, []uint64{absentID}) {
		t.Errorf("the unconfirmed nodes are %v, want %d", told.Unconfirmed, absentID)
	}

	// One node of three, started anew, has only its own disk to go by.
	controller.kill()
	survivor.kill()
	survivor.start()
	mapOf := func(node *process, secret string) error {
		_, err := pb.NewRoutingClient(c.connect(node, c.bearing(secret))).Map(c.ctx(), new(pb.MapRequest), grpc.WaitForReady(true))
		return err
	}
	c.check(mapOf(survivor, kept))
	if err := mapOf(survivor, revoked); status.Code(err) != codes.Unauthenticated {
		t.Errorf("the revoked token gives %v", err)
	}
	c.withToken(kept).refuses(3, "shop", "put", "--tenant", "shop", "melon", "ripe")

	absent.start()
	eventually(t, "the node that was away refuses the token", func() bool { return status.Code(mapOf(absent, revoked)) == codes.Unauthenticated })
}
