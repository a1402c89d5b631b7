package volume

import "strings"

// LeakKind is the layer that a leak is in.
type LeakKind string

// The kinds of leak, in the order in which they can be removed.
const (
	LeakedMap     LeakKind = "map"
	LeakedDisk    LeakKind = "disk"
	LeakedSession LeakKind = "session"
	LeakedNode    LeakKind = "node"
)

// Leak is something of iSCSI's on the host that no volume has and nothing uses.
type Leak struct {
	ID     string // KIND:NAME
	Target string // empty for a map with no path
	Portal string // empty for a map
	WWID   string // empty for a session or a node record
	Detail string // for a person
}

// ID names one thing of this kind.
func (k LeakKind) ID(name string) string { return string(k) + ":" + name }

// Kind returns the first part of the leak's ID.
func (l Leak) Kind() LeakKind {
	kind, _, _ := strings.Cut(l.ID, ":")
	return LeakKind(kind)
}

// CheckLeakID refuses text that no leak could have for its ID.
func CheckLeakID(id string) error {
	if kind, name, _ := strings.Cut(id, ":"); name != "" {
		switch LeakKind(kind) {
		case LeakedMap, LeakedDisk, LeakedSession, LeakedNode:
			return nil
		}
	}
	return Errorf(InvalidArgs, "%s is not the id of a leak, such as session:3 or disk:sdc", Quote(id))
}
