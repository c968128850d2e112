package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var errNoSettings = errors.New("settings cannot be changed now")

type refusingAdmin struct{ pb.AdminClient }

func (refusingAdmin) SetSetting(context.Context, *pb.SetSettingRequest, ...grpc.CallOption) (*pb.Setting, error) {
	return nil, errNoSettings
}

func TestAFloodThatCannotBeSetUpLeavesNoCapOn(t *testing.T) {
	dir := t.TempDir()
	l := &cappedRig{site: site{caps: &caps{v2: true, dirs: []string{dir}}}, options: cappedOptions{cpuPercent: 10}}

	_, err := l.flood(t.Context(), &cluster{admin: refusingAdmin{}}, nil, side{adaptive: true}, 0)
	if !errors.Is(err, errNoSettings) {
		t.Fatalf("got %v, want the setting's error", err)
	}
	if quota, err := os.ReadFile(filepath.Join(dir, "cpu.max")); err != nil || !strings.HasPrefix(string(quota), "max ") {
		t.Fatalf("the quota is %q (%v), want none", quota, err)
	}
}
