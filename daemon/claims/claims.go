// Package claims keeps one LUN from being attached under two names, and two volumes from one directory.
package claims

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Key names a LUN by its address or by its WWID, or else a directory.
type Key struct {
	target    string // in lower case
	lun       uint64
	wwid      string
	directory string
}

// Address is the key of a LUN by where it is.
func Address(target string, lun uint64) Key { return Key{target: strings.ToLower(target), lun: lun} }

// WWID is the key of a LUN by what it is.
func WWID(wwid string) Key { return Key{wwid: wwid} }

// Directory is the key of a mount point.
func Directory(directory string) Key { return Key{directory: directory} }

// Owner is a volume, or an operation that has a LUN for a short time.
type Owner struct {
	Name string
	// Operation is empty for a volume. Otherwise it completes the sentence "the disk is being ...".
	Operation string
}

// ErrOperationUnderWay is wrapped by a refusal that will end by itself, since an operation has the LUN and not a volume.
var ErrOperationUnderWay = errors.New("repeat the call")

// holding is all that one owner has claimed.
type holding struct {
	keys []Key
	// wwid is claimed as soon as a disk shows it, which is before the record has it.
	wwid string
	// offHost marks a volume that has no paths. It keeps other volumes from its LUN, but not an operation.
	offHost bool
}

func (h holding) all() []Key {
	if h.wwid == "" {
		return h.keys
	}
	return volume.Unique(slices.Concat(h.keys, []Key{WWID(h.wwid)}))
}

// Registry is all the claims of a host.
type Registry struct {
	mu       sync.Mutex
	owners   map[Key][]Owner
	holdings map[Owner]holding
}

// NewRegistry returns one with no claims.
func NewRegistry() *Registry {
	return &Registry{owners: map[Key][]Owner{}, holdings: map[Owner]holding{}}
}

// Account is one owner's view of the registry. A claim that is refused changes nothing.
type Account struct {
	registry *Registry
	owner    Owner
}

// Account returns the account of an owner.
func (r *Registry) Account(owner Owner) Account { return Account{r, owner} }

// ClaimRecord claims what a record names, in place of what an earlier one did.
func (a Account) ClaimRecord(rec records.Record) error {
	return a.edit(func(h *holding) {
		h.keys = keysOf(rec)
		h.offHost = isOffHost(rec)
		if rec.Phase == records.Releasing || rec.Phase == records.Gone {
			h.wwid = ""
		}
	})
}

// Claim claims these keys, in place of the earlier ones.
func (a Account) Claim(keys ...Key) error {
	return a.edit(func(h *holding) { h.keys = keys })
}

// ClaimWWID claims a WWID that the record does not have yet.
func (a Account) ClaimWWID(wwid string) error {
	return a.edit(func(h *holding) { h.wwid = wwid })
}

// DropWWID undoes ClaimWWID.
func (a Account) DropWWID() {
	_ = a.edit(func(h *holding) { h.wwid = "" }) // giving up a claim cannot fail
}

// Close gives up every claim.
func (a Account) Close() {
	_ = a.edit(func(h *holding) { *h = holding{} }) // giving up a claim cannot fail
}

func (a Account) edit(change func(*holding)) error {
	r := a.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.holdings[a.owner]
	next := old
	change(&next)
	for _, key := range next.all() {
		err := r.checkFree(key, a.owner, next)
		if err != nil {
			return err
		}
	}
	for _, key := range old.all() {
		r.owners[key] = slices.DeleteFunc(r.owners[key], func(o Owner) bool { return o == a.owner })
		if len(r.owners[key]) == 0 {
			delete(r.owners, key)
		}
	}
	delete(r.holdings, a.owner)
	for _, key := range next.all() {
		r.owners[key] = append(r.owners[key], a.owner)
		r.holdings[a.owner] = next
	}
	return nil
}

func (r *Registry) checkFree(key Key, owner Owner, wanted holding) error {
	for _, other := range r.owners[key] {
		mayShare := (owner.Operation != "" && r.holdings[other].offHost) || (other.Operation != "" && wanted.offHost)
		if other != owner && !mayShare {
			return refusal(key, other)
		}
	}
	return nil
}

func refusal(key Key, other Owner) error {
	name := volume.Quote(other.Name)
	switch {
	case other.Operation != "":
		return volume.Errorf(volume.Busy, "the disk is being %s; %w", other.Operation, ErrOperationUnderWay)
	case key.directory != "":
		return volume.Errorf(volume.Conflict, "volume %s is mounted on %s", name, volume.Quote(key.directory))
	case key.wwid != "":
		return volume.Errorf(volume.Conflict, "disk %s is already volume %s: either this is the same LUN, or two targets claim one WWID", key.wwid, name)
	}
	return volume.Errorf(volume.Conflict, "LUN %d of %s is already volume %s", key.lun, key.target, name)
}

// isOffHost reports whether the volume has no paths, and is not about to get any.
func isOffHost(rec records.Record) bool {
	return !rec.Probe && !rec.Phase.GoingUp() && len(rec.Presence.Paths) == 0
}

// keysOf leaves out the address of a volume that is off the host, since the array may have given that
// LUN number to another disk. A volume that is being released claims nothing, so that the release can.
func keysOf(rec records.Record) []Key {
	if rec.Phase == records.Releasing || rec.Phase == records.Gone {
		return nil
	}
	var keys []Key
	if rec.LUN.WWID != "" {
		keys = append(keys, WWID(rec.LUN.WWID))
	}
	if isOffHost(rec) {
		return keys
	}
	for _, p := range rec.Spec.Paths() {
		keys = append(keys, Address(p.Target, p.LUN))
	}
	for _, p := range rec.Presence.Paths {
		keys = append(keys, Address(p.Target, p.LUN))
	}
	for _, m := range rec.Mounts {
		if !m.Dormant {
			keys = append(keys, Directory(m.Directory))
		}
	}
	return volume.Unique(keys)
}

// OwnerOf returns who has claimed any of the keys. A volume comes before an operation.
func (r *Registry) OwnerOf(keys ...Key) (owner Owner, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range keys {
		for _, owner = range r.owners[key] {
			if owner.Operation == "" {
				return owner, true
			}
			found = true
		}
	}
	return owner, found
}

// IsClaimed reports whether anyone has claimed the key.
func (r *Registry) IsClaimed(key Key) bool {
	_, found := r.OwnerOf(key)
	return found
}

// DirectoriesAbove lists the claimed directories that this one lies in.
func (r *Registry) DirectoriesAbove(directory string) []string {
	var outer []string
	for directory != "/" {
		directory = filepath.Dir(directory)
		if r.IsClaimed(Directory(directory)) {
			outer = append(outer, directory)
		}
	}
	return outer
}
