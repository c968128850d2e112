package shared

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/script"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/testkit/resptest"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestEvaluatedScriptsLeaveRoomForLoadedOnes(t *testing.T) {
	cluster, ctx := new(resptest.Memory), t.Context()
	here, there := NewScripts(cluster, 1<<30), NewScripts(cluster, 1<<30)
	large := func(i int) *script.Script {
		source := fmt.Appendf(nil, "--%s%d", strings.Repeat("x", 120<<10), i)
		return &script.Script{SHA: script.Digest(source), Source: source}
	}
	for i := range 80 {
		here.Offer(ctx, "shop", large(i))
	}
	if there.Find(ctx, "shop:1", large(0).SHA) == nil {
		t.Error("another node does not know the first script")
	}
	if there.Find(ctx, "other", large(0).SHA) != nil {
		t.Error("another tenant knows it")
	}
	loaded, err := 0, error(nil)
	for ; err == nil && loaded < 100; loaded++ {
		err = here.Load(ctx, "shop", large(100+loaded))
	}
	if !errors.Is(err, ErrFull) || loaded < 40 {
		t.Errorf("load %d gave %v", loaded, err)
	}
	if err := errors.Join(here.Delete(ctx, "shop"), here.Load(ctx, "shop", large(999))); err != nil {
		t.Errorf("after a flush: %v", err)
	}
}

func TestWithoutTheSystemPartitionACursorWorksOnItsOwnNode(t *testing.T) {
	cluster := &resptest.Memory{Before: func(*peerpb.Op) *pb.Result { return &pb.Result{Code: pb.Code_CODE_UNKNOWN} }}
	here, there := NewCursors(cluster).Of(t.Context(), "shop"), NewCursors(cluster).Of(t.Context(), "shop")
	cursor, err := here.Save([]byte("m"))
	if position, loadErr := here.Load(cursor); errors.Join(err, loadErr) != nil || string(position) != "m" || cursor >= 1<<53 {
		t.Errorf("cursor %d gave %q (%v, %v)", cursor, position, err, loadErr)
	}
	if position, err := there.Load(cursor); err == nil {
		t.Errorf("another node gave %q", position)
	}
}

func TestWithoutTheSystemPartitionAScriptIsUnknownUntilItIsSent(t *testing.T) {
	cluster := &resptest.Memory{Before: func(*peerpb.Op) *pb.Result { return &pb.Result{Code: pb.Code_CODE_UNREACHABLE} }}
	scripts, source := NewScripts(cluster, 1<<30), []byte("return 1")
	if scripts.Find(t.Context(), "shop", script.Digest(source)) != nil {
		t.Error("it was found before it was sent")
	}
	compiled, _, err := scripts.Compile("shop", source)
	if err := errors.Join(err, scripts.Load(t.Context(), "shop", compiled)); err != nil || scripts.Find(t.Context(), "shop", compiled.SHA) == nil {
		t.Errorf("it is not known after it was loaded (%v)", err)
	}
}
