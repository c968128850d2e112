//go:build unix

package storage

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/storage/internal/files"
)

func eachFile(t *testing.T, dir string, visit func(path string, info fs.FileInfo)) {
	t.Helper()
	check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			visit(path, info)
		}
		return err
	}))
}

func TestADataDirectoryIsPrivateWhateverTheUmask(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	dir, options := filepath.Join(t.TempDir(), "data"), optionsOn(nil)
	options.Dir = dir + "-link"
	check(t, os.Mkdir(dir, 0o777))
	check(t, os.Symlink(dir, options.Dir))
	wantPrivate := func(when string) {
		eachFile(t, dir, func(path string, info fs.FileInfo) {
			if info.Mode().Perm()&0o077 != 0 {
				t.Errorf("%s, %s has the mode %s", when, path, info.Mode())
			}
		})
	}

	s, err := Open(options)
	check(t, err)
	setValue(s, "k", "value")
	check(t, s.data.Flush())
	check(t, files.Dir{FS: s.options.FS, Path: options.Dir}.Write(MemberFile, []byte("label")))
	intake := s.NewIntake(keyspace.UserRange)
	intake.roomBytes = 0 // so that it writes files
	check(t, intake.Add(rowsChunk(addressKey(recordPrefix, "k"), pendingRecord{Record: Record{Version: 1}}.appendTo(nil))))
	check(t, intake.Finish())
	check(t, s.Close())
	wantPrivate("in a directory that existed")

	check(t, os.MkdirAll(filepath.Join(dir, "damaged-1", files.DataDir), 0o777))
	eachFile(t, dir, func(path string, info fs.FileInfo) { check(t, os.Chmod(path, info.Mode()|0o066)) })
	s, err = Open(options)
	check(t, err)
	check(t, s.Close())
	wantPrivate("after a start on readable files")
}
