// Package files has the small operations on files that the parts of a store share.
package files

import (
	"bytes"
	"errors"
	"io"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// These are the subdirectories of a store's two Pebble instances.
const (
	DataDir = "data"
	LogsDir = "logs"
)

// Read returns the content of a small file, or nil if there is no such file.
func Read(fsys vfs.FS, dir, name string) ([]byte, error) {
	file, err := fsys.Open(fsys.PathJoin(dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	content, err := io.ReadAll(file)
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	return content, nil
}

// Write replaces a small file, durably and all at once.
func Write(fsys vfs.FS, dir, name string, content []byte) error {
	path := fsys.PathJoin(dir, name+".new")
	file, err := fsys.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = file.Write(bytes.Clone(content)) // a vfs.File may change what it is given
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := fsys.Rename(path, fsys.PathJoin(dir, name)); err != nil {
		return err
	}
	return SyncDirectory(fsys, dir)
}

// TreeBytes adds up the files under a path, except for those that vanish meanwhile.
func TreeBytes(fsys vfs.FS, path string) (total uint64) {
	info, err := fsys.Stat(path)
	if err != nil {
		return 0
	}
	if !info.IsDir() {
		return uint64(info.Size())
	}
	names, _ := fsys.List(path)
	for _, name := range names {
		total += TreeBytes(fsys, fsys.PathJoin(path, name))
	}
	return total
}

// SyncDirectory makes the names in a directory durable.
func SyncDirectory(fsys vfs.FS, dir string) error {
	file, err := fsys.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
