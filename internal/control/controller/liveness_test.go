package controller

import (
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

func TestThePlannerIsToldHowLongANodeWaitsForACPU(t *testing.T) {
	now := time.Now()
	r := newNodeReports(now)
	r.take(now, 1, &peerpb.ReportRequest{Admission: &peerpb.AdmissionReport{CpuWait: int64(3 * time.Millisecond)}})
	if got := r.node(now, &peerpb.Member{Id: 1}, true).CPUWait; got != 3*time.Millisecond {
		t.Errorf("got %v, want 3ms", got)
	}
}
