package engine

import (
	"path/filepath"
	"strings"
	"sync"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// diskKey names a disk by where it is or by what it is, or else a directory.
type diskKey struct {
	target    string // in lower case
	lun       uint64
	wwid      string
	directory string
}

// registry keeps one disk from being attached under two names, and two volumes from one directory.
type registry struct {
	mu     sync.Mutex
	holder map[diskKey]string
	held   map[string][]diskKey
}

func newRegistry() *registry {
	return &registry{holder: map[diskKey]string{}, held: map[string][]diskKey{}}
}

// disksOf lists what a volume lays claim to. A dormant one claims only its WWID, because the
// array may have given its LUN number to another disk since.
func disksOf(rec records.Record, wwid string) []diskKey {
	if rec.Phase == records.Releasing {
		return nil
	}
	var keys []diskKey
	if wwid != "" {
		keys = append(keys, diskKey{wwid: wwid})
	}
	if rec.Phase == records.Dormant {
		return keys
	}
	for _, p := range rec.Spec.Paths() {
		keys = append(keys, diskKey{target: strings.ToLower(p.Target), lun: p.LUN})
	}
	for _, r := range rec.Presence.Paths {
		keys = append(keys, diskKey{target: strings.ToLower(r.Target), lun: r.LUN})
	}
	for _, m := range rec.Mounts {
		if !m.Dormant {
			keys = append(keys, diskKey{directory: m.Directory})
		}
	}
	return volume.Unique(keys)
}

// claim replaces name's claims with keys, or changes nothing and returns Conflict.
func (r *registry) claim(name string, keys []diskKey) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range keys {
		other, taken := r.holder[key]
		switch {
		case !taken || other == name:
		case other == clearer:
			return volume.Errorf(volume.Busy, "the disk is being removed as a leak; repeat the call")
		case key.directory != "":
			return volume.Errorf(volume.Conflict, "volume %s is mounted on %s", volume.Quote(other), volume.Quote(key.directory))
		case key.wwid != "":
			return volume.Errorf(volume.Conflict, "disk %s is already volume %s: either this is the same LUN, or two targets claim one WWID", key.wwid, volume.Quote(other))
		default:
			return volume.Errorf(volume.Conflict, "LUN %d of %s is already volume %s", key.lun, key.target, volume.Quote(other))
		}
	}
	for _, key := range r.held[name] {
		delete(r.holder, key)
	}
	for _, key := range keys {
		r.holder[key] = name
	}
	if r.held[name] = keys; len(keys) == 0 {
		delete(r.held, name)
	}
	return nil
}

// holds reports whether a WWID is some volume's.
func (r *registry) holds(wwid string) bool { return r.holderOf(diskKey{wwid: wwid}) != "" }

// holderOf returns the volume that has claimed any of the keys, or "".
func (r *registry) holderOf(keys ...diskKey) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range keys {
		if name, taken := r.holder[key]; taken {
			return name
		}
	}
	return ""
}

// around lists the volumes' directories that this one lies in.
func (r *registry) around(directory string) (outer []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for directory != "/" {
		directory = filepath.Dir(directory)
		if _, taken := r.holder[diskKey{directory: directory}]; taken {
			outer = append(outer, directory)
		}
	}
	return outer
}
