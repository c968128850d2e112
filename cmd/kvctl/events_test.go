package main

import (
	"testing"
	"time"
)

func TestSinceIsADurationOrATime(t *testing.T) {
	now := time.Date(2027, 1, 2, 8, 0, 0, 0, time.FixedZone("east", 3600))
	for text, want := range map[string]string{
		"90m": "2027-01-02 06:30:00", "07:15": "2027-01-02 07:15:00", "23:30:05": "2027-01-01 23:30:05", "2026-12-31": "2026-12-31 00:00:00",
		"2027-01-01 23:30": "2027-01-01 23:30:00", "2027-01-01 23:30:05": "2027-01-01 23:30:05", "2027-01-01T22:00:00Z": "2027-01-01 23:00:00",
		"": "", "-5m": "", "2d": "", "yesterday": "", "25:00": "",
	} {
		at, err := parseSince(text, now)
		if (err != nil) != (want == "") || err == nil && at.In(now.Location()).Format(time.DateTime) != want {
			t.Errorf("%q gives %s (error: %v); want %q", text, at, err, want)
		}
	}
}
