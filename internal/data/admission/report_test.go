package admission

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestTheWaitForACPUIsReportedEvenWithThrottlesOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 1)
		f.nodes[0].mode.Store(int32(Off))
		for _, wait := range []time.Duration{4 * time.Millisecond, 0} {
			f.cpuWait.Store(int64(wait))
			time.Sleep(3 * time.Second)
			if got := time.Duration(f.nodes[0].Report().CpuWait); (got - wait).Abs() > 400*time.Microsecond {
				t.Errorf("after 3 s of waiting %v, the report says %v", wait, got)
			}
		}
	})
}
