package settings

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/input"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
)

func set(t *testing.T, overrides Overrides, name, text string) (Overrides, error) {
	t.Helper()
	setting, err := Lookup(name)
	if err != nil {
		t.Fatal(err)
	}
	return setting.Set(overrides, text)
}

func TestEachSettingChangesItsOwnField(t *testing.T) {
	for _, test := range []struct {
		name, text, shown string
		change            func(*Settings)
	}{
		{"adaptive", "off", "off", func(s *Settings) { s.Adaptive = placement.Off }},
		{"remedy.spread-reads", "observe", "observe", func(s *Settings) { s.Remedies[placement.SpreadReads] = placement.Observe }},
		{"hot-floor", "50", "50", func(s *Settings) { s.HotFloor = 50 }},
		{"cool-down", "90s", "1m30s", func(s *Settings) { s.CoolDown = 90 * time.Second }},
		{"dead-after", "60m", "1h", func(s *Settings) { s.DeadAfter = time.Hour }},
		{"split-size", "1.5GiB", "1536MiB", func(s *Settings) { s.SplitBytes = 1536 << 20 }},
		{"log-limit", "65536", "64KiB", func(s *Settings) { s.LogLimitBytes = 64 << 10 }},
		{"snapshot-rate", "1MB", "1000000B", func(s *Settings) { s.SnapshotBytesPerSecond = 1e6 }},
		{"replicas", "5", "5", func(s *Settings) { s.Replicas = 5 }},
		{"max-copies", "4", "4", func(s *Settings) { s.MaxCopies = 4 }},
	} {
		overrides, err := set(t, nil, test.name, test.text)
		want := defaults()
		test.change(&want)
		if got := overrides.Resolve(); err != nil || overrides[test.name] != test.shown || !reflect.DeepEqual(got, want) {
			t.Errorf("%s = %s gives %v and %+v (error: %v); want %s and %+v", test.name, test.text, overrides, got, err, test.shown, want)
		}
		if reset, err := set(t, overrides, test.name, Reset); err != nil || len(reset) != 0 || len(overrides) != 1 {
			t.Errorf("resetting %s gives %v (error: %v), and leaves the original as %v", test.name, reset, err, overrides)
		}
	}
}

func TestBadValuesAreRefusedWithTheLimit(t *testing.T) {
	for _, test := range []struct{ name, text, want string }{
		{"adaptive", "", "on, observe or off"},
		{"remedy.split", "ON", "on, observe or off"},
		{"replicas", "4", "3 or 5"},
		{"replicas", "five", "3 or 5"},
		{"hot-floor", "0", "from 1 to"},
		{"hot-floor", "NaN", "whole number"},
		{"cool-down", "5", "such as 90s"},
		{"dead-after", "-1m", "from 1s to 720h"},
		{"split-size", "1", "from 16KiB to 64GiB"},
		{"split-size", "99999999EiB", "from 16KiB"},
		{"max-copies", "\x1b[2J", `"\x1b[2J"`},
	} {
		if _, err := set(t, nil, test.name, test.text); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s = %q gives error %v; want one with %q", test.name, test.text, err, test.want)
		}
	}
	if _, err := Lookup("cooldown"); err == nil || !strings.Contains(err.Error(), "cool-down") {
		t.Errorf("an unknown name gives error %v; want one that lists the names", err)
	}
}

func TestWhatALaterVersionWroteKeepsItsDefault(t *testing.T) {
	if got := (Overrides{"unheard-of": "1", "hot-floor": "auto", "adaptive": "eager"}).Resolve(); !reflect.DeepEqual(got, defaults()) {
		t.Errorf("got %+v; want the defaults", got)
	}
}

func TestFormatsReadBackExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		bytes := rapid.Int64Range(0, 1<<20).Draw(t, "count") << rapid.IntRange(0, 30).Draw(t, "shift")
		if got, err := input.Size(FormatBytes(bytes)); got != bytes || err != nil {
			t.Fatalf("%d is written %s and read as %d (error: %v)", bytes, FormatBytes(bytes), got, err)
		}
		d := time.Duration(rapid.IntRange(0, 7200).Draw(t, "units")) * rapid.SampledFrom([]time.Duration{time.Millisecond, time.Second, time.Minute}).Draw(t, "unit")
		if got, err := input.Duration(FormatDuration(d)); got != d || err != nil {
			t.Fatalf("%s is written %s and read as %s (error: %v)", d, FormatDuration(d), got, err)
		}
	})
}

func TestValuesAreReadAsPeopleMeanThem(t *testing.T) {
	for _, test := range []struct{ name, text, want string }{
		{"split-size", "1,5GiB", "comma"},
		{"cool-down", "1,5h", "comma"},
		{"split-size", "20000.5", "no point"},
		{"max-copies", "0x10", "decimal"},
		{"max-copies", "010", "is 10"},
		{"split-size", " 1.5 GiB\r", "is 1536MiB"},
		{"adaptive", "off\r", "is off"},
	} {
		d, _ := Lookup(test.name)
		set, err := d.Set(nil, test.text)
		got := "is " + d.In(set)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("%s %q: %s; want %q", test.name, test.text, got, test.want)
		}
	}
}

// The controller stores a value as text, and every node reads that again.
func FuzzSetting(f *testing.F) {
	for i, d := range Definitions() {
		f.Add(uint8(i), d.Default())
		f.Add(uint8(i), "1.5GB")
		f.Add(uint8(i), "1h0.5s")
	}
	f.Fuzz(func(t *testing.T, which uint8, text string) {
		all := Definitions()
		d := all[int(which)%len(all)]
		set, err := d.Set(nil, text)
		if stored, differs := set[d.Name]; err == nil && differs && d.In(set) != stored {
			t.Fatalf("%s %q is stored as %q, and read as %q", d.Name, text, stored, d.In(set))
		}
	})
}

func TestOnlyFiveReplicasNeedsANewerVersion(t *testing.T) {
	for _, test := range []struct {
		name, text string
		want       version.Protocol
	}{
		{Replicas, " 5", version.FiveReplicas},
		{Replicas, "3", version.First},
		{Replicas, Reset, version.First},
		{"max-copies", "5", version.First},
	} {
		if setting, _ := Lookup(test.name); setting.Needs(test.text) != test.want {
			t.Errorf("%s = %q needs version %d, want %d", test.name, test.text, setting.Needs(test.text), test.want)
		}
	}
}
