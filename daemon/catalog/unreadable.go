package catalog

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// ErrNotRead is wrapped by the refusal of a call that would replace a record which may be whole.
var ErrNotRead = errors.New("its record could not be read")

// Placeholder is the status of a volume whose record cannot be loaded. It is listed since its device may well be in use.
func Placeholder(u records.Unreadable) volume.Status {
	name, err := url.PathUnescape(u.File)
	if err != nil || volume.FileName(name) != u.File {
		name = u.File // a long name was shortened
	}
	return volume.Status{Name: name, State: volume.Dormant, Health: volume.HealthFailed, Reason: explain(u)}
}

func explain(u records.Unreadable) string {
	why := ""
	switch {
	case u.Newer:
		return fmt.Sprintf("record %s is left alone: %v; install that lund again", u.Path, u.Err)
	case u.ReadFailed:
		return fmt.Sprintf("record %s is not loaded: %v; lund keeps trying, and a detach with force forgets the record", u.Path, u.Err)
	case u.Err != nil:
		why = fmt.Sprintf(" (%v)", u.Err)
	}
	return fmt.Sprintf("its record is damaged%s and is kept at %s; attach it again to take its device "+
		"back under care, or detach with force to forget the record", why, u.Path)
}

// SetUnreadable lists a record that could not be loaded, or gives it a new reason.
func (c *Catalog) SetUnreadable(u records.Unreadable) {
	c.mu.Lock()
	old := c.unreadable[u.File]
	c.unreadable[u.File] = u
	c.mu.Unlock()
	if old.File != "" && explain(old) != explain(u) {
		c.changed(Placeholder(u).Name)
	}
}

// RemoveUnreadable follows the loading of a record, or its deletion.
func (c *Catalog) RemoveUnreadable(file string) {
	c.mu.Lock()
	u, found := c.unreadable[file]
	delete(c.unreadable, file)
	c.mu.Unlock()
	if found {
		c.changed(Placeholder(u).Name)
	}
}

func (c *Catalog) findUnreadable(name string) (records.Unreadable, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	u, found := c.unreadable[volume.FileName(name)]
	if found {
		return u, true
	}
	u, found = c.unreadable[name]
	return u, found && Placeholder(u).Name == name
}

// HasUnreadable reports whether any record could not be loaded, for whatever reason.
func (c *Catalog) HasUnreadable() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.unreadable) > 0
}

// NotRead lists the files that could not be read at all, and so may be whole.
func (c *Catalog) NotRead() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	files := slices.Sorted(maps.Keys(c.unreadable))
	return slices.DeleteFunc(files, func(file string) bool { return !c.unreadable[file].ReadFailed })
}

// CheckUnowned refuses a map that is there already, since it may be that of a record which could not be read.
func (c *Catalog) CheckUnowned(mp *host.Map) error {
	files := c.NotRead()
	if mp == nil || len(files) == 0 {
		return nil
	}
	return volume.Errorf(volume.Busy, "the disk is already on this host as %s, and may belong to %s, whose record is not loaded; "+
		"see lunctl status", mp.Device, volume.Quote(files[0]))
}

// CheckRecord refuses a name whose record is from a newer lund or could not be read, and reports a damaged one.
func (c *Catalog) CheckRecord(name string) (damage, refusal error) {
	switch u, found := c.findUnreadable(name); {
	case !found:
		return nil, nil
	case u.Newer:
		return nil, volume.Errorf(volume.Unsupported, "%s", explain(u))
	case u.ReadFailed:
		return nil, volume.Errorf(volume.Failed, "%w: %s", ErrNotRead, explain(u))
	default:
		return volume.Errorf(volume.Failed, "%s", explain(u)), nil
	}
}

// ForgetDamage deletes the damaged record of a name, once it has been replaced or given up.
func (c *Catalog) ForgetDamage(name string) error {
	u, found := c.findUnreadable(name)
	if !found {
		return c.store.Forget(volume.FileName(name)) // a crash may have left one behind a good record
	}
	err := c.store.Forget(u.File)
	if err == nil && u.ReadFailed {
		err = c.store.Delete(name)
	}
	if err == nil {
		c.RemoveUnreadable(u.File)
	}
	return err
}
