package sysfs

import (
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Dir is an open directory. Most of the cost of reading an attribute is the way to it, which a Dir
// goes only once; and what is read through it is never a successor's of the same name.
type Dir struct{ fd int }

// anywhere is for whole paths.
var anywhere = Dir{unix.AT_FDCWD}

// Open returns a directory, which the caller closes.
func Open(elem ...string) (Dir, error) { return anywhere.Open(elem...) }

// Open returns a directory below d.
func (d Dir) Open(elem ...string) (Dir, error) {
	fd, err := d.open(unix.O_PATH|unix.O_DIRECTORY, elem)
	return Dir{fd}, err
}

// Close closes d.
func (d Dir) Close() { Close(d.fd) }

// open avoids package os, which would register every file with the poller.
func (d Dir) open(flags int, elem []string) (int, error) {
	path := filepath.Join(elem...)
	fd, err := unix.Openat(d.fd, path, flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return fd, nil
}

// Bytes reads an attribute, which is a page at most.
func (d Dir) Bytes(elem ...string) ([]byte, error) {
	fd, err := d.open(unix.O_RDONLY, elem)
	if err != nil {
		return nil, err
	}
	defer Close(fd)
	var page [4096]byte
	n, err := unix.Read(fd, page[:])
	if err != nil {
		return nil, &fs.PathError{Op: "read", Path: filepath.Join(elem...), Err: err}
	}
	return append([]byte(nil), page[:n]...), nil
}

// Read returns an attribute's text, and "" for the kernel's spellings of an unset string.
func (d Dir) Read(elem ...string) (string, error) {
	data, err := d.Bytes(elem...)
	text := strings.TrimSpace(string(data))
	if text == "(null)" || text == "<NULL>" {
		text = ""
	}
	return text, err
}

// Text is Read for attributes whose absence means the same as an empty value.
func (d Dir) Text(elem ...string) string {
	text, _ := d.Read(elem...)
	return text
}

// Number returns an attribute's value, or 0.
func (d Dir) Number(elem ...string) uint64 {
	n, _ := strconv.ParseUint(d.Text(elem...), 10, 64)
	return n
}

// Write sets an attribute. It never creates a file.
func (d Dir) Write(value string, elem ...string) error {
	fd, err := d.open(unix.O_WRONLY|unix.O_TRUNC, elem)
	if err != nil {
		return err
	}
	defer Close(fd)
	if _, err := unix.Write(fd, []byte(value)); err != nil {
		return &fs.PathError{Op: "write", Path: filepath.Join(elem...), Err: err}
	}
	return nil
}

// List returns the names in a directory, in no order, and none if it is gone.
func (d Dir) List(elem ...string) (names []string, _ error) {
	fd, err := d.open(unix.O_RDONLY|unix.O_DIRECTORY, elem)
	if err == nil {
		defer Close(fd)
		var page [4096]byte
		for {
			var n int
			n, err = unix.ReadDirent(fd, page[:])
			if err != nil {
				err = &fs.PathError{Op: "list", Path: filepath.Join(elem...), Err: err}
			}
			if n <= 0 {
				break
			}
			_, _, names = unix.ParseDirent(page[:n], -1, names)
		}
	}
	if Gone(err) {
		return nil, nil
	}
	return names, err
}

// Inode returns a file's inode number, or 0 if it is gone. sysfs counts them upwards, so
// the number tells an object from a later one of the same name. With no elem it is d's own.
func (d Dir) Inode(elem ...string) uint64 {
	var stat unix.Stat_t
	flags := 0
	if len(elem) == 0 {
		flags = unix.AT_EMPTY_PATH
	}
	if unix.Fstatat(d.fd, filepath.Join(elem...), &stat, flags) != nil {
		return 0
	}
	return stat.Ino
}
