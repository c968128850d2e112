package history

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

const (
	recordFile   = "run.json"
	callsFile    = "history.jsonl"
	watchersFile = "watchers.jsonl"
	format       = 1
)

type savedRecord struct {
	Format int `json:"format"`
	// The counts let Load notice a file that was cut short.
	CallCount    int `json:"calls"`
	WatcherCount int `json:"watchers,omitempty"`
	*Record
}

// Save writes the record into a directory.
func (r *Record) Save(dir string) error {
	if err := errors.Join(saveLines(filepath.Join(dir, callsFile), r.Calls), saveLines(filepath.Join(dir, watchersFile), r.Watchers)); err != nil {
		return err
	}
	text, err := json.MarshalIndent(savedRecord{Format: format, CallCount: len(r.Calls), WatcherCount: len(r.Watchers), Record: r}, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, recordFile), append(text, '\n'), 0o600)
}

func saveLines[T any](path string, items []T) error {
	var lines bytes.Buffer
	encoder := json.NewEncoder(&lines)
	for _, item := range items {
		if err := encoder.Encode(item); err != nil {
			return err
		}
	}
	return os.WriteFile(path, lines.Bytes(), 0o600)
}

// Load reads what Save wrote.
func Load(dir string) (*Record, error) {
	path := filepath.Join(dir, recordFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%q holds no chaos run: it has no %s", dir, recordFile)
	} else if err != nil {
		return nil, err
	}
	saved := savedRecord{Record: &Record{}}
	if err := json.Unmarshal(text, &saved); err != nil {
		return nil, fmt.Errorf("%q is damaged: %w", path, err)
	}
	if saved.Format != format {
		return nil, fmt.Errorf("%q has format %d; this program reads format %d", path, saved.Format, format)
	}
	if saved.Calls, err = loadLines(filepath.Join(dir, callsFile), "call", saved.CallCount, Call.validate); err != nil {
		return nil, err
	}
	if saved.WatcherCount == 0 { // older runs lack the file
		return saved.Record, nil
	}
	if saved.Watchers, err = loadLines(filepath.Join(dir, watchersFile), "watcher", saved.WatcherCount, func(Watcher) error { return nil }); err != nil {
		return nil, err
	}
	return saved.Record, nil
}

// loadLines reads a file that must have count items. noun is what errors call one.
func loadLines[T any](path, noun string, count int, validate func(T) error) ([]T, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	var items []T
	for decoder := json.NewDecoder(bufio.NewReader(file)); ; {
		var item T
		err := decoder.Decode(&item)
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			err = validate(item)
		}
		if err != nil {
			return nil, fmt.Errorf("%q is damaged at %s %d: %w", path, noun, len(items)+1, err)
		}
		items = append(items, item)
	}
	if len(items) != count {
		return nil, fmt.Errorf("%q has %d %ss, but the run made %d", path, len(items), noun, count)
	}
	return items, nil
}

func (c Call) validate() error {
	switch {
	case !slices.Contains([]Kind{Get, Put, Delete, Expire, Increment, Add, Scan, Txn}, c.Request.Kind):
		return fmt.Errorf("%q is no kind of call", c.Request.Kind)
	case !slices.Contains([]Outcome{Done, Refused, Unknown}, c.Reply.Outcome):
		return fmt.Errorf("%q is no outcome", c.Reply.Outcome)
	case slices.ContainsFunc(c.Request.Calls, func(r Request) bool { return r.Kind == Txn }):
		return errors.New("it has a transaction inside")
	case c.Reply.Outcome == Done && len(c.Reply.Results) != len(c.Request.Calls):
		return fmt.Errorf("it has %d calls and %d results", len(c.Request.Calls), len(c.Reply.Results))
	case c.End < c.Start:
		return errors.New("it ends before it starts")
	}
	return nil
}
