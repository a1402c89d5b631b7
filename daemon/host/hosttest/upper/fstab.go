package upper

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/lund-storage/lund/daemon/host"
)

// fstab is the mounts that systemd makes.
type fstab struct {
	units    []host.MountUnit
	err      error
	reloaded func() // nil while nobody watches
}

// SetFstab changes the mounts and reloads systemd.
func (f *Fake) SetFstab(units ...host.MountUnit) {
	var reloaded func()
	f.do(func() { f.fstab.units, reloaded = units, f.fstab.reloaded })
	if reloaded != nil {
		reloaded()
	}
}

// FailSystemd makes questions about the mounts fail with err, until it is nil.
func (f *Fake) FailSystemd(err error) { f.do(func() { f.fstab.err = err }) }

func (p *process) NetworkMountUnits(context.Context) (units []host.MountUnit, err error) {
	p.f.do(func() { units, err = p.f.fstab.units, p.f.fstab.err })
	return units, err
}

func (p *process) WatchUnitFiles(ctx context.Context, reloaded func()) {
	p.f.do(func() { p.f.fstab.reloaded = reloaded })
	<-ctx.Done()
	p.f.do(func() { p.f.fstab.reloaded = nil })
}

// BackingOf takes a device-mapper device that is no volume for what a forced detach has left.
func (p *process) BackingOf(device string) (backing host.Backing) {
	p.f.do(func() {
		switch {
		case slices.Contains(slices.Collect(maps.Values(p.f.names)), device):
			backing = host.OnVolume
		case strings.HasPrefix(device, "dm-"):
			backing = host.OnNothing
		}
	})
	return backing
}
