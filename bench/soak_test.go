package main

import "testing"

func TestOnlyALevelThatHasStoppedRisingMeetsItsTarget(t *testing.T) {
	var samples []levels
	for i := range 30 {
		at := float64(i)
		samples = append(samples, levels{100, min(at, 10), 100 + 2*at, 5 + float64(i%2)})
	}
	for i, r := range levelRows(samples, "") {
		if leaks := i == 2; *r.Met == leaks {
			t.Errorf("%s is %v, and met is %t", r.Name, *r.Figure, *r.Met)
		}
	}
	if r := levelRows(samples, "1 errors")[0]; *r.Met {
		t.Errorf("a run with failed calls counts: %+v", r)
	}
}
