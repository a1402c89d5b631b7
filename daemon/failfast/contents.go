package failfast

import (
	"sync"

	"github.com/lund-storage/lund/daemon/host"
)

// contents remembers the devices of each session, and reads again only those that an event is about.
type contents struct {
	machine Machine

	mu          sync.Mutex
	sessions    map[int]map[uint64]device // absent until the session has been listed
	outdated    map[int]bool              // the sessions that have had an event since takeOutdated
	allOutdated bool
}

// device is what a session has at a LUN. The zero value has yet to be read.
type device struct {
	disk    *host.Disk
	isOther bool
}

func newContents(machine Machine) *contents {
	return &contents{machine: machine, sessions: map[int]map[uint64]device{}, outdated: map[int]bool{}}
}

func (c *contents) outdate(event host.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch event.Kind {
	case host.Lost:
		clear(c.sessions)
		c.allOutdated = true
	case host.SessionChanged:
		delete(c.sessions, event.Session)
		c.outdated[event.Session] = true
	case host.DiskChanged:
		c.outdateDevice(event.Session, event.LUN)
	case host.MapChanged:
		for session, devices := range c.sessions {
			for lun, d := range devices {
				if d.disk != nil && (d.disk.WWID == event.WWID || d.disk.MapWWID == event.WWID) {
					c.outdateDevice(session, lun)
				}
			}
		}
	}
}

func (c *contents) outdateDevice(session int, lun uint64) {
	c.outdated[session] = true
	if c.sessions[session] != nil {
		c.sessions[session][lun] = device{}
	}
}

func (c *contents) takeOutdated() (sessions map[int]bool, all bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	sessions, all = c.outdated, c.allOutdated
	c.outdated, c.allOutdated = map[int]bool{}, false
	return sessions, all
}

// of returns a session's disks, and reports whether it has other devices too, or any that cannot be read.
func (c *contents) of(session int) (disks []host.Disk, others bool) {
	// The lock is held throughout, so that no event falls between a look and the note of it.
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sessions[session] == nil && c.list(session) != nil {
		return nil, true
	}
	devices := c.sessions[session]
	for lun, d := range devices {
		var err error
		if d == (device{}) {
			d.disk, d.isOther, err = c.machine.DeviceAtLUN(session, lun)
			devices[lun] = d
		}
		switch {
		case err != nil || d.isOther:
			others = true
		case d.disk != nil:
			disks = append(disks, *d.disk)
		default:
			delete(devices, lun)
		}
	}
	return disks, others
}

func (c *contents) list(session int) error {
	luns, err := c.machine.LUNsOf(session)
	if err != nil {
		return err
	}
	c.sessions[session] = map[uint64]device{}
	for _, lun := range luns {
		c.sessions[session][lun] = device{}
	}
	return nil
}
