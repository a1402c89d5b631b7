package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/contrib/lab/wire"
)

// Edit changes files.
func (*Agent) Edit(edits wire.Edits, _ *wire.None) error {
	all := func() error {
		for _, e := range edits.List {
			if err := edit(e); err != nil {
				return err
			}
		}
		return nil
	}
	if edits.InArray {
		return inArray(all)
	}
	return all()
}

func edit(e wire.Edit) error {
	switch e.Verb {
	case wire.Mkdir:
		return os.MkdirAll(e.Path, 0o755)
	case wire.Write:
		return os.WriteFile(e.Path, e.Data, fs.FileMode(e.Mode))
	case wire.Symlink:
		return os.Symlink(string(e.Data), e.Path)
	case wire.Truncate:
		return os.Truncate(e.Path, e.Size)
	case wire.Remove:
		if err := os.Remove(e.Path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	return fmt.Errorf("unknown verb %q", e.Verb)
}

// Glob returns the files that match. In sysfs anything may vanish or refuse to be read, so neither is an error.
func (*Agent) Glob(patterns []string, files *[]wire.File) error {
	for _, pattern := range patterns {
		paths, err := filepath.Glob(pattern)
		if err != nil {
			return err
		}
		for _, path := range paths {
			info, err := os.Lstat(path)
			if err != nil {
				continue
			}
			file := wire.File{Path: path}
			switch {
			case info.Mode().IsRegular():
				data, _ := os.ReadFile(path)
				file.Data = string(data)
			case info.Mode()&fs.ModeSymlink != 0:
				file.Real, _ = filepath.EvalSymlinks(path)
			}
			*files = append(*files, file)
		}
	}
	return nil
}

// ReadFile returns one file's content.
func (*Agent) ReadFile(path string, data *[]byte) (err error) {
	*data, err = os.ReadFile(path)
	return err
}

// inArray runs f in the array's network namespace.
func inArray(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so that the thread ends with the goroutine
		result <- func() error {
			ns, err := os.Open(wire.ArrayNamespace)
			if err != nil {
				return err
			}
			defer ns.Close()
			if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err != nil {
				return fmt.Errorf("cannot enter the array's namespace: %w", err)
			}
			return f()
		}()
	}()
	return <-result
}
