package syncx

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestSleepEndsWithItsTimeOrItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		began := time.Now()
		if whole := Sleep(ctx, time.Second); !whole || time.Since(began) != time.Second {
			t.Errorf("a second's sleep reported %t after %s", whole, time.Since(began))
		}
		if whole := Sleep(ctx, time.Hour); whole || time.Since(began) != time.Minute {
			t.Errorf("with a minute to live, an hour's sleep reported %t after %s", whole, time.Since(began))
		}
	})
}
