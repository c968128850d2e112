package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
)

// startEtcd starts three members with etcd's defaults, but for a quota that no run can fill.
// The caller kills them, even if there is an error.
func (s *site) startEtcd(ctx context.Context, program, dir string) (members servers, _ error) {
	var initial []string
	for i := range peerNodes {
		initial = append(initial, fmt.Sprintf("m%d=http://%s", i, s.address(2*i+1)))
	}
	for i := range peerNodes {
		name, clients, peers := fmt.Sprint("m", i), "http://"+s.address(2*i), "http://"+s.address(2*i+1)
		err := s.launch(&members, s.address(2*i), program, "--name", name, "--data-dir", filepath.Join(dir, name),
			"--listen-client-urls", clients, "--advertise-client-urls", clients, "--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers,
			"--initial-cluster", strings.Join(initial, ","), "--quota-backend-bytes", fmt.Sprint(8<<30), "--log-level", "error")
		if err != nil {
			return nil, err
		}
	}
	return members, members.awaitReady(ctx, func(ctx context.Context) error {
		_, err := etcdLeader(ctx, members)
		return err
	})
}

// etcdLeader needs all members to answer.
func etcdLeader(ctx context.Context, members servers) (leader *process, _ error) {
	store, err := newEtcdStore(members.addresses())
	if err != nil {
		return nil, err
	}
	defer func() { _ = store.Close() }()
	for i, conn := range store.Conns {
		status, err := etcdserverpb.NewMaintenanceClient(conn).Status(ctx, &etcdserverpb.StatusRequest{})
		if err != nil {
			return nil, err
		}
		if status.Leader == status.Header.MemberId {
			leader = members[i]
		}
	}
	if leader == nil {
		return nil, errors.New("there is no leader")
	}
	return leader, nil
}

// etcdStore calls each connected member in turn, as etcd's own client does. Its reads are
// linearizable.
type etcdStore struct {
	workload.Conns
	turn atomic.Uint64
}

func etcdDialer(addresses []string) workload.Dialer {
	return func(context.Context, int) (workload.Store, error) { return newEtcdStore(addresses) }
}

func newEtcdStore(addresses []string) (*etcdStore, error) {
	conns, err := workload.DialAll(addresses, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	return &etcdStore{Conns: conns}, err
}

func (s *etcdStore) next() etcdserverpb.KVClient { return etcdserverpb.NewKVClient(s.nextConn()) }

func (s *etcdStore) nextConn() (conn *grpc.ClientConn) {
	for range s.Conns {
		if conn = s.Conns[s.turn.Add(1)%uint64(len(s.Conns))]; conn.GetState() == connectivity.Ready {
			break
		}
	}
	return conn
}

func etcdKey(tenant, key string) []byte { return []byte(tenant + "/" + key) }

func (s *etcdStore) Get(ctx context.Context, tenant, key string) ([]byte, bool, error) {
	reply, err := s.next().Range(ctx, &etcdserverpb.RangeRequest{Key: etcdKey(tenant, key)})
	if err != nil || len(reply.Kvs) == 0 {
		return nil, false, err
	}
	return reply.Kvs[0].Value, true, nil
}

func (s *etcdStore) Put(ctx context.Context, tenant, key string, value []byte) error {
	_, err := s.Publish(ctx, tenant, key, value)
	return err
}

func (s *etcdStore) Publish(ctx context.Context, tenant, key string, value []byte) (uint64, error) {
	reply, err := s.next().Put(ctx, &etcdserverpb.PutRequest{Key: etcdKey(tenant, key), Value: value})
	return uint64(reply.GetHeader().GetRevision()), err
}

// Watch follows only single keys. Each watch has a stream of its own, as Heatsink's have.
func (s *etcdStore) Watch(ctx context.Context, tenant, key string, o workload.Observer) error {
	stream, err := etcdserverpb.NewWatchClient(s.nextConn()).Watch(ctx)
	if err != nil {
		return err
	}
	create := &etcdserverpb.WatchRequest_CreateRequest{CreateRequest: &etcdserverpb.WatchCreateRequest{Key: etcdKey(tenant, key)}}
	for err = stream.Send(&etcdserverpb.WatchRequest{RequestUnion: create}); err == nil; {
		var response *etcdserverpb.WatchResponse
		if response, err = stream.Recv(); response.GetCanceled() {
			return fmt.Errorf("etcd ended the watch: %s", response.CancelReason)
		}
		if response.GetCreated() {
			o.Synced()
		}
		for _, e := range response.GetEvents() {
			o.Event(key, e.Kv.Value, uint64(e.Kv.ModRevision))
		}
	}
	return err
}

func (s *etcdStore) PutBulk(ctx context.Context, tenant, key string, value []byte) error {
	return s.Put(ctx, tenant, key, value)
}

// Scan only reads forward, and takes all its keys in one reply.
func (s *etcdStore) Scan(ctx context.Context, tenant string, r workload.Range, visit func(string, []byte)) error {
	if r.Reverse {
		return errors.ErrUnsupported
	}
	reply, err := s.next().Range(ctx, &etcdserverpb.RangeRequest{Key: etcdKey(tenant, r.Start), RangeEnd: etcdKey(tenant, cmp.Or(r.End, "\xff")), Limit: int64(r.Limit)})
	for _, kv := range reply.GetKvs() {
		visit(string(kv.Key[len(tenant)+1:]), kv.Value)
	}
	return err
}

// Commit reads the counters, and writes if they have not changed since. A comparison that fails brings
// their new values with it, so each further attempt is one round trip.
func (s *etcdStore) Commit(ctx context.Context, tenant string, txn workload.Txn) (int64, bool, error) {
	keys := [][]byte{etcdKey(tenant, txn.From), etcdKey(tenant, txn.To)}
	reads := []*etcdserverpb.RequestOp{etcdRead(keys[0])}
	if txn.Order == nil {
		reads = append(reads, etcdRead(keys[1]))
	}
	reply, err := s.next().Txn(ctx, &etcdserverpb.TxnRequest{Success: reads})
	for err == nil {
		var counts []int64
		swap := &etcdserverpb.TxnRequest{Failure: reads}
		if counts, swap.Compare, err = etcdCounters(reply); err != nil || counts[0] < txn.Amount {
			break
		}
		left, second := counts[0]-txn.Amount, txn.Order
		if second == nil {
			second = strconv.AppendInt(nil, counts[1]+txn.Amount, 10)
		}
		swap.Success = []*etcdserverpb.RequestOp{etcdWrite(keys[0], strconv.AppendInt(nil, left, 10)), etcdWrite(keys[1], second)}
		if reply, err = s.next().Txn(ctx, swap); reply.GetSucceeded() {
			return left, true, nil
		}
		if err == nil && workload.RunIsOver(ctx) {
			err = workload.ErrGaveUp
		}
	}
	return 0, false, err
}

// etcdCounters returns the counters that a transaction read, and the comparisons that hold until they change.
func etcdCounters(reply *etcdserverpb.TxnResponse) (counts []int64, unchanged []*etcdserverpb.Compare, _ error) {
	for _, response := range reply.Responses {
		found := response.GetResponseRange().GetKvs()
		if len(found) == 0 {
			return nil, nil, errors.New("a counter is missing")
		}
		count, err := strconv.ParseInt(string(found[0].Value), 10, 64)
		if err != nil {
			return nil, nil, err
		}
		revision := &etcdserverpb.Compare_ModRevision{ModRevision: found[0].ModRevision}
		counts, unchanged = append(counts, count), append(unchanged, &etcdserverpb.Compare{Key: found[0].Key, Target: etcdserverpb.Compare_MOD, TargetUnion: revision})
	}
	return counts, unchanged, nil
}

func etcdRead(key []byte) *etcdserverpb.RequestOp {
	return &etcdserverpb.RequestOp{Request: &etcdserverpb.RequestOp_RequestRange{RequestRange: &etcdserverpb.RangeRequest{Key: key}}}
}

func etcdWrite(key, value []byte) *etcdserverpb.RequestOp {
	return &etcdserverpb.RequestOp{Request: &etcdserverpb.RequestOp_RequestPut{RequestPut: &etcdserverpb.PutRequest{Key: key, Value: value}}}
}

// No workload that is run on etcd makes these calls.

func (*etcdStore) Delete(context.Context, string, string) error     { return errors.ErrUnsupported }
func (*etcdStore) Add(context.Context, string, string, int64) error { return errors.ErrUnsupported }
func (*etcdStore) Increment(context.Context, string, string, int64) (int64, bool, error) {
	return 0, false, errors.ErrUnsupported
}
