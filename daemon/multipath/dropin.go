package multipath

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/lund-storage/lund/daemon/sysfs"
)

// dropIn is lund's own file of multipathd's configuration. Nothing else lasts: multipathd
// forgets what it is told at run time whenever it reloads a map.
type dropIn struct {
	path string

	mu      sync.Mutex
	retries map[string]string // no_path_retry by WWID, as on disk
}

var dropInEntry = regexp.MustCompile(`wwid\s+"([^"]+)"\s+no_path_retry\s+(queue|fail|[0-9]+)\s`)

// openDropIn reads the entries of an earlier process, which must outlive a restart.
func openDropIn(path string) (*dropIn, error) {
	data, err := os.ReadFile(path)
	if err != nil && !os.IsNotExist(err) {
		return nil, fmt.Errorf("cannot read the ride-outs in force: %w", err)
	}
	d := &dropIn{path: path, retries: map[string]string{}}
	for _, match := range dropInEntry.FindAllStringSubmatch(string(data), -1) {
		if sysfs.PlainWord(match[1]) {
			d.retries[match[1]] = match[2]
		}
	}
	return d, nil
}

// edit changes the entries, and the file if they then differ.
func (d *dropIn) edit(change func(retries map[string]string)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	retries := maps.Clone(d.retries)
	change(retries)
	// The file may have been deleted by hand.
	if maps.Equal(retries, d.retries) && (len(retries) == 0) == (sysfs.Inode(d.path) == 0) {
		return nil
	}
	if err := d.write(retries); err != nil {
		return fmt.Errorf("cannot write multipathd's drop-in: %w", err)
	}
	d.retries = retries
	return nil
}

func (d *dropIn) write(retries map[string]string) error {
	temporary := d.path + ".new" // multipathd reads whatever ends in .conf
	if len(retries) == 0 {
		_ = os.Remove(temporary) // a crash may have left one
		if err := os.Remove(d.path); !os.IsNotExist(err) {
			return err
		}
		return nil
	}
	var b strings.Builder
	b.WriteString("# The ride_out of lund's volumes. lund rewrites this file; use lunctl update.\nmultipaths {\n")
	for _, wwid := range slices.Sorted(maps.Keys(retries)) {
		// In quotes, since a # would begin a comment.
		fmt.Fprintf(&b, "\tmultipath {\n\t\twwid \"%s\"\n\t\tno_path_retry %s\n\t}\n", wwid, retries[wwid])
	}
	b.WriteString("}\n")

	if err := os.MkdirAll(filepath.Dir(d.path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(b.String())
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(temporary, d.path)
	}
	if err != nil {
		_ = os.Remove(temporary)
	}
	return err
}
