package process

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
)

// copyAttempts bounds the copies that are thrown away because the node was still writing.
const copyAttempts = 20

// CopyDisk implements run.Processes. It holds mu throughout, so that no other fault starts or
// resumes the node meanwhile.
func (m *Machines) CopyDisk(i int) (putBack func() error, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.machines[i].process; p != nil && !p.paused {
		if err := p.cmd.Process.Signal(pauseSignal); err != nil {
			return nil, err
		}
		defer func() { _ = p.cmd.Process.Signal(resumeSignal) }() // it may have ended just before the pause
	}
	copyDir := m.dataDir(i) + ".copy"
	for range copyAttempts {
		if err = copyUnchanged(m.dataDir(i), copyDir); err == nil {
			m.machines[i].note("disk copied")
			swap := func(dir string) error { return errors.Join(os.RemoveAll(dir), os.Rename(copyDir, dir)) }
			return func() error { return m.changeDisk(i, "disk rolled back to the copy", swap) }, nil
		}
	}
	return nil, err
}

// copyUnchanged fails if the directory changes while it is copied. A process goes on for a
// moment after it is told to pause, and a copy from that time would be of no single moment.
func copyUnchanged(dir, copyDir string) error {
	before, err := listFiles(dir)
	if err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(copyDir), os.CopyFS(copyDir, os.DirFS(dir))); err != nil {
		return err
	}
	after, err := listFiles(dir)
	if err == nil && !maps.Equal(before, after) {
		err = fmt.Errorf("%s changed while it was copied", dir)
	}
	return err
}

type fileState struct{ sizeBytes, modifiedUnixNano int64 }

func listFiles(dir string) (map[string]fileState, error) {
	files := map[string]fileState{}
	return files, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			files[path] = fileState{info.Size(), info.ModTime().UnixNano()}
		}
		return err
	})
}
