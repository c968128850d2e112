package main

import "testing"

func TestOnlyALevelThatHasStoppedRisingMeetsItsTarget(t *testing.T) {
	run := trial{levels: [3]levels{{100, 5, 110, 5}, {100, 10, 130, 6}, {100, 10, 150, 5}}}
	for i, c := range levelChecks() {
		if r, leaks := c.row([]pair{{soaking: run}}), i == 2; *r.Met == leaks {
			t.Errorf("%s is %v, and met is %t", c.title, *r.Figure, *r.Met)
		}
	}
	run.failure = "1 errors"
	if r := levelChecks()[0].row([]pair{{soaking: run}}); *r.Met {
		t.Errorf("a run with failed calls counts: %+v", r)
	}
}
