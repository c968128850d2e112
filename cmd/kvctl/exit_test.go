package main

import (
	"context"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// fakeNode points kvctl at a server that leaves every call to answer.
func fakeNode(t *testing.T, answer func(server *grpc.Server, method string) error) shell {
	listener := listen(t)
	var server *grpc.Server
	server = grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		method, _ := grpc.MethodFromServerStream(stream)
		return answer(server, method)
	}))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return shell{t: t, endpoints: []string{listener.Addr().String()}}
}

var errInLobby = status.Error(codes.Unavailable, "no cluster yet")

func TestANodeThatDiesLeavesOnlyAChangeUnknown(t *testing.T) {
	for line, want := range map[string]exitCode{
		"verify --repair": exitUnknown, "config set adaptive off": exitUnknown, "node drain 1": exitUnknown, "init": exitUnknown,
		"verify": exitRefused, "config list": exitRefused,
	} {
		fakeNode(t, func(server *grpc.Server, method string) error {
			switch {
			case method != pb.Routing_Map_FullMethodName:
				server.Stop()
			case line == "init":
				return errInLobby
			}
			return context.Canceled
		}).fails(line, want, "")
	}
}

func TestANodeWithoutAClusterRefusesAChange(t *testing.T) {
	s := fakeNode(t, func(*grpc.Server, string) error { return errInLobby })
	for _, line := range []string{"verify --repair", "config set adaptive off", "node drain 1", "init"} {
		s.fails(line, exitRefused, "no cluster yet")
	}
}
