package hotspot

import (
	"testing"
	"time"
)

func TestOnlyASharpChangeOfLoadCallsForAReport(t *testing.T) {
	inPartition := func(r *rig) Request {
		request := r.cold()
		request.Partition = 3
		return request
	}
	for name, test := range map[string]struct {
		perSecond int
		next      func(*rig) Request
		changed   bool
	}{
		"steady":                {9000, (*rig).cold, false},
		"a little more":         {10_500, (*rig).cold, false},
		"three times as much":   {27_000, (*rig).cold, true},
		"nearly none":           {10, (*rig).cold, true},
		"in another partition":  {9000, inPartition, true},
		"a third is on one key": {9000, func(r *rig) Request { return r.mixed(0.33, get("viral"))() }, true},
	} {
		r := newRig()
		r.detectors = r.detectors[:1]
		r.run(3*time.Second, 9000, r.cold)
		reported := r.detectors[0].Report(r.now)
		r.run(400*time.Millisecond, test.perSecond, func() Request { return test.next(r) })
		if changed := r.detectors[0].ChangedSince(reported, r.now, 500); changed != test.changed {
			t.Errorf("%s: changed is %t", name, changed)
		}
	}
}
