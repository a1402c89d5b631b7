// Package sysfs reads and writes the kernel's attribute files, and bounds calls into the
// kernel that may never return.
package sysfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"
)

// SectorSize is the unit of the kernel's sizes, whatever a disk's own block size.
const SectorSize = 512

// Gone reports whether err says that its object does not exist, or is being removed.
func Gone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ENXIO)
}

// Bytes reads an attribute, which is a page at most. It avoids package os, which would
// register every file with the poller.
func Bytes(elem ...string) ([]byte, error) {
	path := filepath.Join(elem...)
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer Close(fd)
	var page [4096]byte
	n, err := unix.Read(fd, page[:])
	if err != nil {
		return nil, &fs.PathError{Op: "read", Path: path, Err: err}
	}
	return append([]byte(nil), page[:n]...), nil
}

// Read returns an attribute's text, and "" for the kernel's spellings of an unset string.
func Read(elem ...string) (string, error) {
	data, err := Bytes(elem...)
	text := strings.TrimSpace(string(data))
	if text == "(null)" || text == "<NULL>" {
		text = ""
	}
	return text, err
}

// Text is Read for attributes whose absence means the same as an empty value.
func Text(elem ...string) string {
	text, _ := Read(elem...)
	return text
}

// Number returns an attribute's value, or 0.
func Number(elem ...string) uint64 {
	n, _ := strconv.ParseUint(Text(elem...), 10, 64)
	return n
}

// Write sets an attribute. It never creates a file.
func Write(value string, elem ...string) error {
	return WriteAt(unix.AT_FDCWD, filepath.Join(elem...), value)
}

// WriteAt is Write within an open directory, which cannot have been replaced meanwhile.
func WriteAt(dir int, name, value string) error {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_TRUNC|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: name, Err: err}
	}
	defer Close(fd)
	if _, err := unix.Write(fd, []byte(value)); err != nil {
		return &fs.PathError{Op: "write", Path: name, Err: err}
	}
	return nil
}

// Close closes a descriptor that holds no unwritten data.
func Close(fd int) { _ = unix.Close(fd) }

// List returns the names in a directory, in no order, and none if it is gone.
func List(elem ...string) ([]string, error) {
	dir, err := os.Open(filepath.Join(elem...))
	var names []string
	if err == nil {
		defer dir.Close()
		names, err = dir.Readdirnames(0)
	}
	if Gone(err) {
		return nil, nil
	}
	return names, err
}

// Inode returns a file's inode number, or 0 if it is gone. sysfs counts them upwards, so
// the number tells an object from a later one of the same name.
func Inode(elem ...string) uint64 {
	var stat unix.Stat_t
	if unix.Stat(filepath.Join(elem...), &stat) != nil {
		return 0
	}
	return stat.Ino
}

// Numbered returns N from the first element of path that reads prefix + N, such as "host3".
func Numbered(path, prefix string) (int, bool) {
	for elem := range strings.SplitSeq(path, "/") {
		if rest, ok := strings.CutPrefix(elem, prefix); ok {
			if n, err := strconv.ParseUint(rest, 10, 31); err == nil {
				return int(n), true
			}
		}
	}
	return 0, false
}

// SessionDir is the directory of an iSCSI session's attributes.
func SessionDir(sys string, id int) string {
	return filepath.Join(sys, "class/iscsi_session/session"+strconv.Itoa(id))
}

// SessionHost returns the number of the SCSI host that carries a session.
func SessionHost(sys string, id int) (int, bool) {
	link, _ := os.Readlink(SessionDir(sys, id))
	return Numbered(link, "host")
}

// SessionUp reports whether a session is logged in.
func SessionUp(sys string, id int) bool {
	return Text(SessionDir(sys, id), "state") == "LOGGED_IN"
}

// Tidy makes text from another program fit for one line of an error message.
func Tidy(text string) string {
	const most = 300
	text = strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
	if len(text) > most {
		text = text[:most] + "..."
	}
	return strings.ToValidUTF8(text, "?")
}

// PlainWord reports whether text consists of the characters that udev and device-mapper
// leave unescaped. Such a word is also safe in a multipathd command and as a file name.
func PlainWord(text string) bool {
	const most = 127 // device-mapper's names and multipath's WWIDs
	return text != "" && len(text) <= most && text[0] != '.' &&
		!strings.ContainsFunc(text, func(r rune) bool { return !PlainRune(r) })
}

// PlainRune reports whether r may be part of a PlainWord.
func PlainRune(r rune) bool {
	return r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("#+-.:=@_", r))
}
