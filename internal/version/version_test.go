package version

import (
	"errors"
	"testing"

	"pgregory.net/rapid"
)

func TestBuildsWorkTogetherExactlyIfTheyShareAProtocol(t *testing.T) {
	build := rapid.Custom(func(t *rapid.T) Build {
		return Build{rapid.String().Draw(t, "version"), Protocol(rapid.IntRange(1, 4).Draw(t, "oldest")), Protocol(rapid.IntRange(1, 4).Draw(t, "newest"))}
	})
	rapid.Check(t, func(t *rapid.T) {
		a, b, shared := build.Draw(t, "a"), build.Draw(t, "b"), false
		for protocol := a.Oldest; protocol <= a.Newest; protocol++ {
			shared = shared || b.Oldest <= protocol && protocol <= b.Newest
		}
		if err := Check("a", Parse(a.Header()), "b", From(b.Proto())); (err == nil) != shared || IsMismatch(err) == shared {
			t.Fatalf("they share a protocol: %t; the check gives %v", shared, err)
		}
	})
}

func TestABuildThatSaysNothingClearIsRefused(t *testing.T) {
	for _, header := range []string{"", "v1.0.0", "1 v1.0.0", "0-0 v1.0.0", "1-99999999999 v1.0.0"} {
		if This.worksWith(Parse(header)) {
			t.Errorf("%q is accepted", header)
		}
	}
	if !This.worksWith(This) || IsMismatch(errors.New("no protocol in common")) {
		t.Error("this build is refused, or a mismatch is told by its text")
	}
}
