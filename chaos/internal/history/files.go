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
	recordFile = "run.json"
	callsFile  = "history.jsonl"
	format     = 1
)

type savedRecord struct {
	Format int `json:"format"`
	// CallCount lets Load notice a history that was cut short.
	CallCount int `json:"calls"`
	*Record
}

// Save writes the record into a directory.
func (r *Record) Save(dir string) error {
	var calls bytes.Buffer
	encoder := json.NewEncoder(&calls)
	for _, call := range r.Calls {
		if err := encoder.Encode(call); err != nil {
			return err
		}
	}
	if err := os.WriteFile(filepath.Join(dir, callsFile), calls.Bytes(), 0o600); err != nil {
		return err
	}
	text, err := json.MarshalIndent(savedRecord{Format: format, CallCount: len(r.Calls), Record: r}, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, recordFile), append(text, '\n'), 0o600)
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
	path = filepath.Join(dir, callsFile)
	if saved.Calls, err = loadCalls(path); err != nil {
		return nil, err
	}
	if len(saved.Calls) != saved.CallCount {
		return nil, fmt.Errorf("%q has %d calls, but the run made %d", path, len(saved.Calls), saved.CallCount)
	}
	return saved.Record, nil
}

func loadCalls(path string) ([]Call, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	var calls []Call
	for decoder := json.NewDecoder(bufio.NewReader(file)); ; {
		var call Call
		err := decoder.Decode(&call)
		if errors.Is(err, io.EOF) {
			return calls, nil
		}
		if err == nil {
			err = call.validate()
		}
		if err != nil {
			return nil, fmt.Errorf("%q is damaged at call %d: %w", path, len(calls)+1, err)
		}
		calls = append(calls, call)
	}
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
