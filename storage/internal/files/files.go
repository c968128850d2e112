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

// Dir is a directory on a file system.
type Dir struct {
	FS   vfs.FS
	Path string
}

// Join returns the path of a name in the directory.
func (d Dir) Join(name string) string { return d.FS.PathJoin(d.Path, name) }

// Sub returns a subdirectory, which need not exist.
func (d Dir) Sub(name string) Dir { return Dir{d.FS, d.Join(name)} }

// Read returns the content of a small file, or nil if there is no such file.
func (d Dir) Read(name string) ([]byte, error) {
	file, err := d.FS.Open(d.Join(name))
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

// Write replaces a small file, durably and atomically.
func (d Dir) Write(name string, content []byte) error {
	file, err := d.FS.Create(d.Join(name+".new"), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = file.Write(bytes.Clone(content)) // a vfs.File may change what it is given
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := d.FS.Rename(d.Join(name+".new"), d.Join(name)); err != nil {
		return err
	}
	return d.Sync()
}

// Bytes adds up the sizes of all files under the path. It skips those that vanish meanwhile.
func (d Dir) Bytes() (total uint64) {
	info, err := d.FS.Stat(d.Path)
	if err != nil {
		return 0
	}
	if !info.IsDir() {
		return uint64(info.Size())
	}
	names, _ := d.FS.List(d.Path)
	for _, name := range names {
		total += d.Sub(name).Bytes()
	}
	return total
}

// Sync makes the names in the directory durable.
func (d Dir) Sync() error {
	file, err := d.FS.OpenDir(d.Path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
