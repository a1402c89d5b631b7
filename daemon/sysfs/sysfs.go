// Package sysfs reads and writes the kernel's attribute files.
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

// Bytes is Dir.Bytes for a whole path.
func Bytes(elem ...string) ([]byte, error) { return anywhere.Bytes(elem...) }

// Read is Dir.Read for a whole path.
func Read(elem ...string) (string, error) { return anywhere.Read(elem...) }

// Text is Dir.Text for a whole path.
func Text(elem ...string) string { return anywhere.Text(elem...) }

// Number is Dir.Number for a whole path.
func Number(elem ...string) uint64 { return anywhere.Number(elem...) }

// Write is Dir.Write for a whole path.
func Write(value string, elem ...string) error { return anywhere.Write(value, elem...) }

// List is Dir.List for a whole path.
func List(elem ...string) ([]string, error) { return anywhere.List(elem...) }

// Inode is Dir.Inode for a whole path.
func Inode(elem ...string) uint64 { return anywhere.Inode(elem...) }

// Close closes a descriptor that holds no unwritten data.
func Close(fd int) { _ = unix.Close(fd) }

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

// ConnectionDir returns the directory of a session's only connection.
func ConnectionDir(sys string, id int) string {
	return filepath.Join(sys, "class/iscsi_connection/connection"+strconv.Itoa(id)+":0")
}

// SessionHost returns the number of the SCSI host that carries a session.
func SessionHost(sys string, id int) (int, bool) {
	link, _ := os.Readlink(SessionDir(sys, id))
	return Numbered(link, "host")
}

// LoggedIn is the state of a session that is up.
const LoggedIn = "LOGGED_IN"

// SessionUp reports whether a session is logged in.
func SessionUp(sys string, id int) bool {
	return Text(SessionDir(sys, id), "state") == LoggedIn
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
