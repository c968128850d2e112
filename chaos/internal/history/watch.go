package history

import (
	"fmt"
	"time"
)

// Watched names the keys of a watch: one key, a prefix, or else a range.
type Watched struct {
	Tenant string `json:"tenant"`
	Key    string `json:"key,omitempty"`
	Prefix string `json:"prefix,omitempty"`
	Start  string `json:"start,omitempty"`
	End    string `json:"end,omitempty"`
}

// Scan returns the scan of the same keys. A prefix is text, so its last byte can be raised.
func (w Watched) Scan() Request {
	scan := Request{Kind: Scan, Tenant: w.Tenant, Key: w.Start, EndKey: w.End}
	switch {
	case w.Key != "":
		scan.Key, scan.EndKey = w.Key, w.Key+"\x00"
	case w.Prefix != "":
		end := []byte(w.Prefix)
		end[len(end)-1]++
		scan.Key, scan.EndKey = w.Prefix, string(end)
	}
	return scan
}

// String shows the keys to people.
func (w Watched) String() string {
	if named := w.Key + w.Prefix; named != "" {
		return fmt.Sprintf("%q", w.Tenant+"/"+named)
	}
	return fmt.Sprintf("%q to %q", w.Tenant+"/"+w.Start, w.End)
}

// Watcher is all that one copy of some keys was told, through any number of calls.
type Watcher struct {
	Watched
	Updates []Update `json:"updates"`
	// Compared says that two scans, one before the last call and one after it, both returned Scanned.
	Compared bool    `json:"compared"`
	Scanned  []State `json:"scanned,omitempty"`
	// Error is set if a call was refused as invalid.
	Error string `json:"error,omitempty"`
}

// Update is one response of a watch.
type Update struct {
	// Called is when its call began, and Read when the watcher read it, which may be long after it was sent.
	Called time.Duration `json:"called_ns"`
	Read   time.Duration `json:"read_ns"`
	// Resumed marks the first update of a call that had a cursor.
	Resumed bool    `json:"resumed,omitempty"`
	Reset   bool    `json:"reset,omitempty"`
	Events  []State `json:"events,omitempty"`
	Synced  bool    `json:"synced,omitempty"`
}

// State is a key as an event or a scan shows it.
type State struct {
	Key     string  `json:"key"`
	Found   bool    `json:"found,omitempty"`
	Value   string  `json:"value,omitempty"`
	Version Version `json:"version,omitempty"`
	Expires bool    `json:"expires,omitempty"`
}

// String shows the state to people.
func (s State) String() string {
	switch {
	case !s.Found:
		return "absent"
	case s.Expires:
		return fmt.Sprintf("%q v%d with an expiry", s.Value, s.Version)
	}
	return fmt.Sprintf("%q v%d", s.Value, s.Version)
}
