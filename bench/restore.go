package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
)

// restore fills some tenants of a new cluster, backs them up, and times kvctl restore --replace.
func (r *scaleRig) restore(ctx context.Context, tenants int) (t trial, err error) {
	if r.kvctl == "" {
		if r.kvctl, err = r.build(ctx, "kvctl", ".", "./cmd/kvctl"); err != nil {
			return t, err
		}
	}
	e, err := r.start(ctx, storeSpec{})
	if err != nil {
		return t, err
	}
	w, file := workload.OfTenants(tenants, max(tenants, r.usualKeys())), filepath.Join(e.dir, "all.backup")
	kvctl := func(args ...string) error {
		output, err := exec.CommandContext(ctx, r.kvctl, append(args, "--endpoints", e.addresses()[0])...).CombinedOutput()
		if err != nil {
			return fmt.Errorf("kvctl %s: %w\n%s", args[0], err, output)
		}
		return nil
	}
	if _, err := load(ctx, e.dialer(side{}), w); err != nil {
		return t, e.explain(err)
	}
	if err := errors.Join(kvctl("backup", file), r.awaitQuiet(ctx)); err != nil {
		return t, e.explain(err)
	}
	began := time.Now()
	if err := kvctl("restore", file, "--replace"); err != nil {
		return t, e.explain(err)
	}
	t.took, t.detail = time.Since(began), fmt.Sprintf("%d keys in %d tenants", len(w.Keys()), tenants)
	missing, err := load(ctx, e.dialer(side{}), w)
	if missing > 0 {
		t.failure = fmt.Sprintf("%d keys were not restored", missing)
	}
	return t, e.explain(err)
}
