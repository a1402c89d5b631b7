// Package atomicfile replaces a file or a symbolic link in one rename, so that a reader sees the old
// content or the new. Each path has one fixed temporary name, so crashes cannot pile temporary files
// up, and the caller must not replace one path from two goroutines at once.
package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Partial is added to the name of a file while it is being written.
const Partial = ".partial"

// Write replaces a file, and does not wait for the disk. It suits files in /run.
func Write(path string, data []byte, mode fs.FileMode) error {
	return write(path, data, mode, false)
}

// WriteSynced syncs the new content before the rename, so that a power cut leaves the old file or the
// new one. It does not sync the directory.
func WriteSynced(path string, data []byte, mode fs.FileMode) error {
	return write(path, data, mode, true)
}

func write(path string, data []byte, mode fs.FileMode, sync bool) error {
	file, err := os.OpenFile(path+Partial, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err == nil && sync {
		err = file.Sync()
	}
	err = errors.Join(err, file.Close())
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name()) // the first error is the one that matters
	}
	return err
}

// Symlink makes or replaces a symbolic link. Its temporary name is its own with a dot in front,
// which keeps it out of listings of the directory.
func Symlink(target, path string) error {
	temporary := temporaryLink(path)
	_ = os.Remove(temporary) // a crash may have left one
	err := os.Symlink(target, temporary)
	if err != nil {
		return err
	}
	return os.Rename(temporary, path)
}

// RemoveSymlink removes a link, if it exists, and whatever a crash in Symlink has left.
func RemoveSymlink(path string) error {
	_ = os.Remove(temporaryLink(path))
	err := os.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func temporaryLink(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path))
}
