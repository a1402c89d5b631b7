package records

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/lund-storage/lund/daemon/atomicfile"
)

const partial = atomicfile.Partial

// WriteDurably replaces a file, and returns once that would survive a power cut.
func WriteDurably(path string, data []byte) error {
	err := atomicfile.WriteSynced(path, data, 0o600)
	if err != nil {
		return err
	}
	err = syncDir(path)
	if err != nil {
		return fmt.Errorf("%w: %w", errUnsynced, err)
	}
	return nil
}

// errUnsynced says that the new content can be read, but may not survive a power cut.
var errUnsynced = errors.New("cannot sync the directory")

// RemoveDurably is the same for the removal of a file, which need not exist.
func RemoveDurably(path string) error {
	// A read-only filesystem refuses to remove even what is not there.
	if isAbsent(path) {
		return nil
	}
	err := os.Remove(path)
	if err != nil {
		return err
	}
	return syncDir(path)
}

func isAbsent(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// syncDir is a variable so that tests can make it fail.
var syncDir = func(of string) error {
	dir, err := os.Open(filepath.Dir(of))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
