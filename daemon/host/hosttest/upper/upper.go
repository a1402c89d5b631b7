// Package upper is for tests only. It adds fake LUKS, LVM, fstrim and systemd to the fake machine.
//
// A decrypted device has the name of the device below it, so that the machine's fake filesystems work on it unchanged.
// What is particular to a second device, such as the order of a teardown, is checked by Contents and left to the lab.
package upper

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/volume"
)

// commandTime is how long each half of a change takes. A process can die in between.
const commandTime = time.Second

// Fake is the state of one machine and of one encrypted disk. The zero value is ready for use.
type Fake struct {
	mu       sync.Mutex
	header   *host.LUKSHeader
	keyslots map[int]volume.Secret
	files    map[string]volume.Secret
	mappings map[string]*host.Mapping // by volume
	names    map[string]string        // the device, by volume
	groups   []*Group
	fstab    fstab
	units    map[string]VolumeUnit // the active ones, by volume
	counts   map[string]int
	harm     []string
}

// Group is a volume group with one logical volume, which has the group's name.
type Group struct {
	Name    string
	Devices []string
	Active  bool
	InUse   bool
}

func (f *Fake) do(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.counts == nil {
		f.keyslots, f.files, f.counts = map[int]volume.Secret{}, map[string]volume.Secret{}, map[string]int{}
		f.mappings, f.names = map[string]*host.Mapping{}, map[string]string{}
		f.units = map[string]VolumeUnit{}
	}
	change()
}

// Reboot forgets all that a real machine would.
func (f *Fake) Reboot() {
	f.do(func() {
		clear(f.mappings)
		clear(f.names)
		for _, g := range f.groups {
			g.Active, g.InUse = false, false
		}
	})
}

// SetFile writes a passphrase file, or removes it if the passphrase is empty.
func (f *Fake) SetFile(path string, passphrase volume.Secret) {
	f.do(func() { f.files[path] = passphrase })
}

// SetHeader gives the disk a header with one keyslot. An empty UUID wipes it.
func (f *Fake) SetHeader(uuid string, passphrase volume.Secret) {
	f.do(func() {
		f.header, f.keyslots = nil, map[int]volume.Secret{}
		if uuid != "" {
			f.header, f.keyslots[0] = &host.LUKSHeader{Version: 2, UUID: uuid}, passphrase
		}
	})
}

// Passphrases lists those that open the disk.
func (f *Fake) Passphrases() (all []volume.Secret) {
	f.do(func() { all = slices.Sorted(maps.Values(f.keyslots)) })
	return all
}

// SetGroup adds or replaces a volume group.
func (f *Fake) SetGroup(g Group) {
	f.do(func() {
		f.groups = append(slices.DeleteFunc(f.groups, func(old *Group) bool { return old.Name == g.Name }), &g)
	})
}

// Count is how often lund has made one kind of change.
func (f *Fake) Count(change string) (n int) {
	f.do(func() { n = f.counts[change] })
	return n
}

// Harm lists what lund did that it has promised never to do.
func (f *Fake) Harm() (harm []string) {
	f.do(func() { harm = slices.Clone(f.harm) })
	return harm
}

// Contents lists what is on the machine.
func (f *Fake) Contents() (things []string) {
	f.do(func() {
		for name := range f.mappings {
			things = append(things, "mapping "+name)
		}
		for name := range f.names {
			things = append(things, "unit "+name)
		}
		for _, g := range f.groups {
			if g.Active {
				things = append(things, "group "+g.Name)
			}
		}
	})
	slices.Sort(things)
	return things
}

// process is the fake as one run of lund sees it.
type process struct {
	driver.Links
	f     *Fake
	alive func(change string) bool
	maps  driver.Inventory
}

// Add completes a machine's drivers. alive is asked before each change, as by hosttest.Process, and may be nil.
func (f *Fake) Add(h driver.Host, alive func(change string) bool) driver.Host {
	p := &process{Links: h.Links, f: f, alive: alive, maps: h.Inventory}
	h.Encryption, h.LVM, h.Stacked, h.DeviceUnits, h.Links = p, p, p, p, p
	h.MountUnits, h.VolumeUnits, h.Trimmer = p, p, p
	return h
}

func (p *process) change(ctx context.Context, name string, do func(f *Fake) error) (err error) {
	err = blocking.Sleep(ctx, commandTime)
	if err != nil {
		return err
	}
	if p.alive != nil && !p.alive(name) {
		return volume.Errorf(volume.Failed, "the process is dead")
	}
	p.f.do(func() {
		p.f.counts[name]++
		err = do(p.f)
	})
	return err
}

// mapOf finds the multipath map with a name. The fake encrypts only those.
func (p *process) mapOf(device string) host.Map {
	all, _ := p.maps.AllMaps()
	for _, m := range all {
		if m.Device == device {
			return m
		}
	}
	return host.Map{}
}

// Link has a decrypted device's link lead to the map, whose name it shares.
func (p *process) Link(name, id string, kind host.DeviceKind) error {
	if kind == host.DecryptedDevice {
		return p.Links.Link(name, id, host.MultipathMap)
	}
	return p.Links.Link(name, id, kind)
}

func (p *process) NameDevice(name, device string) error {
	if p.alive == nil || p.alive("NameDevice") {
		p.f.do(func() { p.f.names[name] = device })
	}
	return nil
}

func (p *process) UdevKnowsName(name, device string) (knows bool) {
	p.f.do(func() { knows = p.f.names[name] == device })
	return knows
}

func (*process) AnnounceDevice(string) error { return nil }

func (p *process) ForgetName(name string) error {
	if p.alive != nil && !p.alive("ForgetName") {
		return volume.Errorf(volume.Failed, "the process is dead")
	}
	p.f.do(func() { delete(p.f.names, name) })
	return nil
}

func (p *process) Activate(ctx context.Context, device string, peers []string, _ bool) (found []host.VolumeGroup, _ error) {
	err := p.change(ctx, "Activate", func(f *Fake) error {
		for _, g := range f.groups {
			if !slices.Contains(g.Devices, device) {
				continue
			}
			missing := slices.DeleteFunc(slices.Clone(g.Devices), func(d string) bool { return d == device || slices.Contains(peers, d) })
			found = append(found, host.VolumeGroup{Name: g.Name, Missing: len(missing)})
			g.Active = g.Active || len(missing) == 0
		}
		return nil
	})
	return found, err
}

func (p *process) InActiveGroup(_ context.Context, device string) (bool, error) {
	return len(p.LogicalVolumesOn(device)) > 0, nil
}

func (p *process) LogicalVolumesOn(device string) (found []host.MappedDevice) {
	p.f.do(func() {
		for _, g := range p.f.groups {
			if g.Active && slices.Contains(g.Devices, device) {
				found = append(found, host.MappedDevice{Name: g.Name})
			}
		}
	})
	return found
}

func (p *process) VolumeGroupsOn(device string) []host.MappedDevice {
	return p.LogicalVolumesOn(device)
}

func (*process) StillExists(host.MappedDevice) bool { return true }

func (p *process) RemoveStacked(ctx context.Context, targets []host.MappedDevice, force bool) error {
	devices := host.NamesOf(targets)
	return p.change(ctx, "RemoveStacked", func(f *Fake) error {
		for _, g := range f.groups {
			if slices.Contains(devices, g.Name) && g.InUse && !force {
				return volume.Errorf(volume.Busy, "%s is open", g.Name)
			}
			g.Active = g.Active && !slices.Contains(devices, g.Name)
		}
		maps.DeleteFunc(f.mappings, func(_ string, m *host.Mapping) bool { return slices.Contains(devices, m.Device) })
		return nil
	})
}
