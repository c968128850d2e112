package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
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
	conns, err := workload.DialAll(addresses, grpc.WithTransportCredentials(insecure.NewCredentials()))
	return &etcdStore{Conns: conns}, err
}

func (s *etcdStore) next() etcdserverpb.KVClient {
	var conn *grpc.ClientConn
	for range s.Conns {
		if conn = s.Conns[s.turn.Add(1)%uint64(len(s.Conns))]; conn.GetState() == connectivity.Ready {
			break
		}
	}
	return etcdserverpb.NewKVClient(conn)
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
	_, err := s.next().Put(ctx, &etcdserverpb.PutRequest{Key: etcdKey(tenant, key), Value: value})
	return err
}

func (s *etcdStore) PutBulk(ctx context.Context, tenant, key string, value []byte) error {
	return s.Put(ctx, tenant, key, value)
}

// Scan is only for the search for missing keys, which reads forward and with a limit.
func (s *etcdStore) Scan(ctx context.Context, tenant string, r workload.Range, visit func(string, []byte)) error {
	if r.Reverse || r.End != "" {
		return errors.ErrUnsupported
	}
	reply, err := s.next().Range(ctx, &etcdserverpb.RangeRequest{Key: etcdKey(tenant, r.Start), RangeEnd: []byte(tenant + "0"), Limit: int64(r.Limit)})
	for _, kv := range reply.GetKvs() {
		visit(string(kv.Key[len(tenant)+1:]), kv.Value)
	}
	return err
}

// No workload that is run on etcd makes these calls.

func (*etcdStore) Delete(context.Context, string, string) error     { return errors.ErrUnsupported }
func (*etcdStore) Add(context.Context, string, string, int64) error { return errors.ErrUnsupported }
func (*etcdStore) Increment(context.Context, string, string, int64) (int64, bool, error) {
	return 0, false, errors.ErrUnsupported
}
