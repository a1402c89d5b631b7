package upper

import (
	"context"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
)

// VolumeUnit is an active lund-volume@ unit.
type VolumeUnit struct {
	StopTime  time.Duration // that the services which require it need
	MountUnit bool          // a .mount unit requires it
	Stopped   func()        // is called when those services have stopped, unless it is nil
}

// StartUnit makes a volume's unit active.
func (f *Fake) StartUnit(name string, unit VolumeUnit) { f.do(func() { f.units[name] = unit }) }

// UnitActive reports whether a volume's unit has been started, and has not finished stopping.
func (f *Fake) UnitActive(name string) (active bool) {
	f.do(func() { _, active = f.units[name] })
	return active
}

func (p *process) StopVolumeUnit(ctx context.Context, name string) error {
	return p.stopUsers(ctx, "StopVolumeUnit", name, func(f *Fake) { delete(f.units, name) })
}

func (p *process) RestartVolumeUnit(ctx context.Context, name string) error {
	return p.stopUsers(ctx, "RestartVolumeUnit", name, func(*Fake) {})
}

func (p *process) stopUsers(ctx context.Context, change, name string, then func(*Fake)) error {
	var unit VolumeUnit
	var active bool
	p.f.do(func() { unit, active = p.f.units[name] })
	if !active {
		return nil
	}
	err := blocking.Sleep(ctx, unit.StopTime)
	if err == nil {
		err = p.change(ctx, change, func(f *Fake) error {
			then(f)
			return nil
		})
	}
	if err == nil && unit.Stopped != nil {
		unit.Stopped()
	}
	return err
}

func (p *process) StartFailedUsers(ctx context.Context, _ string) ([]string, error) {
	return nil, p.change(ctx, "StartFailedUsers", func(*Fake) error { return nil })
}

func (*process) AwaitVolumeUnit(context.Context, string) error { return nil }

func (p *process) MountUnitRequires(_ context.Context, name string) (required bool, _ error) {
	p.f.do(func() { required = p.f.units[name].MountUnit })
	return required, nil
}

// The fake's fstrim takes TrimTime, and discards TrimmedBytes.
const (
	TrimTime     = 10 * time.Minute
	TrimmedBytes = 1 << 20
)

func (p *process) Trim(ctx context.Context, _ host.Mounted) (uint64, error) {
	err := blocking.Sleep(ctx, TrimTime)
	if err != nil {
		return 0, err
	}
	return TrimmedBytes, p.change(ctx, "Trim", func(*Fake) error { return nil })
}
