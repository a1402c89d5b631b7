package engine

import (
	"errors"
	"fmt"
	"net/url"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// placeholder lists a volume whose record cannot be read, since its device may well be in use.
func placeholder(u records.Unreadable) volume.Status {
	name, err := url.PathUnescape(u.File)
	if err != nil || volume.FileName(name) != u.File {
		name = u.File // a long name was shortened
	}
	status := volume.Status{Name: name, State: volume.Dormant, Health: volume.HealthFailed}
	if u.Newer {
		status.Reason = fmt.Sprintf("record %s is left alone: %v; install that lund again", u.Path, u.Err)
		return status
	}
	if u.ReadFailed {
		status.Reason = fmt.Sprintf("record %s is not loaded: %v; lund keeps trying, and a detach with force forgets the record", u.Path, u.Err)
		return status
	}
	why := ""
	if u.Err != nil {
		why = fmt.Sprintf(" (%v)", u.Err)
	}
	status.Reason = fmt.Sprintf("its record is damaged%s and is kept at %s; attach it again to take its device "+
		"back under care, or detach with force to forget the record", why, u.Path)
	return status
}

// findUnreadable needs e.mu held.
func (e *Engine) findUnreadable(name string) (records.Unreadable, bool) {
	if u, ok := e.unreadable[volume.FileName(name)]; ok {
		return u, true
	}
	u, ok := e.unreadable[name]
	return u, ok && placeholder(u).Name == name
}

func (e *Engine) hasUnreadableRecords() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.unreadable) > 0
}

// errRecordUnread refuses a call that would replace a record which may be whole.
var errRecordUnread = errors.New("its record could not be read")

// checkRecord refuses a name whose record is from a newer lund or cannot be read, and reports a damaged one.
func (e *Engine) checkRecord(name string) (damage, refusal error) {
	e.reread(volume.FileName(name))
	e.mu.Lock()
	defer e.mu.Unlock()
	switch u, ok := e.findUnreadable(name); {
	case !ok:
		return nil, nil
	case u.Newer:
		return nil, volume.Errorf(volume.Unsupported, "%s", placeholder(u).Reason)
	case u.ReadFailed:
		return nil, volume.Errorf(volume.Failed, "%w: %s", errRecordUnread, placeholder(u).Reason)
	default:
		return volume.Errorf(volume.Failed, "%s", placeholder(u).Reason), nil
	}
}

// forgetDamage drops the damaged record of a name, once it has been replaced or given up.
func (e *Engine) forgetDamage(name string) error {
	e.mu.Lock()
	u, ok := e.findUnreadable(name)
	e.mu.Unlock()
	if !ok {
		u.File = volume.FileName(name) // a crash may have left one behind a good record
	}
	err := e.store.Forget(u.File)
	if err == nil && ok && u.ReadFailed {
		err = e.store.Delete(name)
	}
	if err != nil || !ok {
		return err
	}
	e.mu.Lock()
	delete(e.unreadable, u.File)
	e.mu.Unlock()
	e.changed(placeholder(u).Name)
	return nil
}
