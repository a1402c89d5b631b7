package multipath

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/atomicfile"
	"github.com/lund-storage/lund/daemon/sysfs"
)

// hostWideKeys are safety settings that multipathd does not offer for one map. lund turns
// each of them on while it has volumes, unless the administrator's files mention it.
var hostWideKeys = []string{
	"queue_without_daemon", // or multipathd fails all held I/O when it stops, as in its package's upgrade
	"recheck_wwid",         // or it reinstates a failed path without asking which disk is there now
}

// The value of flush_on_last_del with which an open map keeps queueing when its last path is
// deleted. multipathd's built-in entry for NetApp arrays has another. Version 0.9.9 renamed it.
const (
	oldKeepQueueing = "no"
	newKeepQueueing = "unused"
)

// dropIn is lund's own file of multipathd's configuration. Nothing else lasts: multipathd
// forgets what it is told at run time whenever it reloads a map.
type dropIn struct {
	path string

	mu           sync.Mutex
	retries      map[string]string // no_path_retry by WWID, as on disk
	found        map[string]string // those of them that were there at the start
	keepQueueing string
	hostWide     []string // those of hostWideKeys that the file sets
	overrides    overrides
	overriding   bool // the file has the overrides section
	outdated     bool // the last write has failed
}

// openDropIn reads the entries of an earlier process, which must outlive a restart.
func openDropIn(path string) (*dropIn, error) {
	data, err := os.ReadFile(path)
	if err != nil && !os.IsNotExist(err) {
		return nil, fmt.Errorf("cannot read the ride-outs in force: %w", err)
	}
	config := ParseConfig(string(data))
	d := &dropIn{path: path, retries: map[string]string{}, keepQueueing: oldKeepQueueing, overriding: hasOverrides(config)}
	d.overrides.otherMaps = map[string]string{}
	if d.overriding {
		d.overrides.keptUntil = time.Now().Add(reviewInterval)
	}
	flushes := config.perMap("flush_on_last_del")
	for wwid, retry := range config.perMap("no_path_retry") {
		isOtherMap := d.overriding && flushes[wwid] == ""
		switch {
		case !sysfs.PlainWord(wwid) || !sysfs.PlainWord(retry):
		case isOtherMap:
			d.overrides.otherMaps[wwid] = retry
		default:
			d.retries[wwid] = retry
		}
	}
	d.found = maps.Clone(d.retries)
	if slices.Contains(slices.Collect(maps.Values(flushes)), newKeepQueueing) {
		d.keepQueueing = newKeepQueueing
	}
	return d, nil
}

// learnVocabulary picks the words that the running multipathd takes without a warning.
func (d *dropIn) learnVocabulary(loaded Config) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch loaded.inSection("defaults", "flush_on_last_del") {
	case "never", "always", newKeepQueueing:
		d.keepQueueing = newKeepQueueing
	default:
		d.keepQueueing = oldKeepQueueing
	}
}

// inherited reports whether an earlier process made the WWID's entry.
func (d *dropIn) inherited(wwid string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.found[wwid] != ""
}

func (d *dropIn) empty() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.retries) == 0
}

func (d *dropIn) hasOverrides() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.overriding
}

// loadedIn returns the WWIDs for which multipathd has read all that the file says.
func (d *dropIn) loadedIn(loaded Config) map[string]bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if slices.ContainsFunc(d.hostWide, func(key string) bool { return loaded.inSection("defaults", key) != "yes" }) {
		return nil
	}
	retries, flushes := loaded.perMap("no_path_retry"), loaded.perMap("flush_on_last_del")
	wwids := map[string]bool{}
	for wwid, retry := range d.retries {
		wwids[wwid] = retries[wwid] == retry && flushes[wwid] != ""
	}
	return wwids
}

// edit changes the entries, and rewrites the file if it does not say what it should.
func (d *dropIn) edit(change func(retries map[string]string, o *overrides)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	retries := maps.Clone(d.retries)
	change(retries, &d.overrides)
	theirs := d.readAdministratorFiles()
	hostWide := slices.DeleteFunc(slices.Clone(hostWideKeys), theirs.set)
	overriding := len(retries) > 0 && d.overrides.areDue(theirs)
	var text string
	if overriding {
		text = d.render(retries, d.overrides.otherMaps, hostWide) + d.renderOverrides(theirs)
	} else {
		text = d.render(retries, nil, hostWide)
	}
	err := d.write(text)
	// An entry that is no longer wanted is forgotten even so, and the next write drops it.
	unwanted := func(wwid, _ string) bool { return retries[wwid] == "" }
	maps.DeleteFunc(d.retries, unwanted)
	maps.DeleteFunc(d.found, unwanted)
	d.outdated = err != nil
	if err != nil {
		return fmt.Errorf("cannot write multipathd's drop-in: %w", err)
	}
	d.retries, d.hostWide, d.overriding = retries, hostWide, overriding
	return nil
}

// catchUp repeats a write that has failed.
func (d *dropIn) catchUp() error {
	d.mu.Lock()
	outdated := d.outdated
	d.mu.Unlock()
	if !outdated {
		return nil
	}
	return d.edit(func(map[string]string, *overrides) {})
}

// administratorFiles is the text of multipathd's other files. The drop-in is read after multipath.conf, and would override it.
type administratorFiles []byte

func (f administratorFiles) set(key string) bool {
	return regexp.MustCompile(`(?m)^\s*` + key + `\s`).Match(f)
}

func (d *dropIn) readAdministratorFiles() administratorFiles {
	dir := filepath.Dir(d.path)
	paths, _ := filepath.Glob(filepath.Join(dir, "*.conf"))
	var theirs []byte
	for _, path := range append(paths, filepath.Join(dir, "../../multipath.conf")) {
		if path != d.path {
			data, _ := os.ReadFile(path) // multipathd does without a file that it cannot read
			theirs = slices.Concat(theirs, data, []byte("\n"))
		}
	}
	return theirs
}

// render returns the file's text, or "" if there is no need for the file.
func (d *dropIn) render(retries, otherMaps map[string]string, hostWide []string) string {
	if len(retries) == 0 {
		return ""
	}
	var b strings.Builder
	b.WriteString("# The ride_out of lund's volumes. lund rewrites this file; use lunctl update.\n")
	b.WriteString("# To choose another value for one of the defaults, set it in /etc/multipath.conf.\n")
	b.WriteString("defaults {\n")
	for _, key := range hostWide {
		fmt.Fprintf(&b, "\t%s yes\n", key)
	}
	b.WriteString("}\nmultipaths {\n")
	for _, wwid := range slices.Sorted(maps.Keys(retries)) {
		b.WriteString(renderEntry(wwid, "no_path_retry "+retries[wwid], "flush_on_last_del "+d.keepQueueing))
	}
	for _, wwid := range slices.Sorted(maps.Keys(otherMaps)) {
		if retries[wwid] == "" {
			b.WriteString(renderEntry(wwid, "no_path_retry "+otherMaps[wwid]))
		}
	}
	b.WriteString("}\n")
	return b.String()
}

// renderEntry puts the WWID in quotes, since a # would begin a comment.
func renderEntry(wwid string, settings ...string) string {
	return fmt.Sprintf("\tmultipath {\n\t\twwid \"%s\"\n\t\t%s\n\t}\n", wwid, strings.Join(settings, "\n\t\t"))
}

// write compares with the disk, since the file may have been changed or deleted by hand.
func (d *dropIn) write(text string) error {
	if text == "" {
		_ = os.Remove(d.path + atomicfile.Partial) // a crash may have left one
		if sysfs.Inode(d.path) == 0 {
			return nil
		}
		return os.Remove(d.path)
	}
	old, _ := os.ReadFile(d.path)
	if string(old) == text {
		return nil
	}
	err := os.MkdirAll(filepath.Dir(d.path), 0o700)
	if err != nil {
		return err
	}
	return atomicfile.WriteSynced(d.path, []byte(text), 0o600) // multipathd reads only names that end in .conf
}
