package rpc

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/internal/syncx"
)

func TestATokenFileKeepsItsLastGoodSecret(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	write := func(text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("\n")
	if _, err := NewTokenSource(t.Context(), TokenFile(path)); err == nil || !strings.Contains(err.Error(), "is empty") {
		t.Errorf("an empty file gives %v", err)
	}
	write("first\n")
	source, err := NewTokenSource(t.Context(), TokenFile(path))
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct{ text, want string }{{"", "first"}, {"two words", "first"}, {"\ufeffsecond\r\n", "second"}} {
		if write(step.text); source.Refresh(t.Context(), 0) != step.want {
			t.Errorf("after %q the secret is %q", step.text, source.Secret())
		}
	}
}

// slowSource takes a second to give each secret, which is the number of its call.
func slowSource(t *testing.T) *TokenSource {
	calls := 0
	source, err := NewTokenSource(t.Context(), func(ctx context.Context) (string, error) {
		calls++
		syncx.Sleep(ctx, time.Second)
		return fmt.Sprint(calls), ctx.Err()
	})
	if err != nil {
		t.Fatal(err)
	}
	return source
}

func TestThoseWhoseSecretEndsTogetherShareOneNewAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := slowSource(t)
		var callers sync.WaitGroup
		defer callers.Wait()
		callers.Go(func() { source.Refresh(t.Context(), 0) })
		synctest.Wait()
		for range 100 {
			callers.Go(func() {
				if got := source.Refresh(t.Context(), 0); got != "3" {
					t.Errorf("a caller that came during call 2 got the answer of call %s", got)
				}
			})
		}
	})
}

func TestACallerThatLeavesTakesNoAnswerFromOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := slowSource(t)
		time.Sleep(time.Hour)
		hasty, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if first, second := source.Refresh(hasty, time.Minute), source.Refresh(t.Context(), time.Minute); first != "1" || second != "3" {
			t.Errorf("the callers got the answers of calls %s and %s", first, second)
		}
	})
}
