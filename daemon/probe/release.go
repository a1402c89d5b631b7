package probe

import (
	"context"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Release frees a parked LUN for other software. One that is free already is success.
func (p *Prober) Release(ctx context.Context, lun volume.Spec, timeout time.Duration) error {
	return p.release(ctx, lun, timeout, func(ctx context.Context, path fencing.Path) error {
		return fencing.Release(ctx, path, nil)
	})
}

// Detached is a volume whose detach is to free its LUN.
type Detached struct {
	Record records.Record
	// CallerLeaves is when the last caller who asked for the release stops waiting. Only such a
	// caller has judged that a reservation which another host has parked may go too.
	CallerLeaves time.Time
	SaveKeys     fencing.KeySaver
}

// ReleaseDetached is Release with the volume's own keys, by which a reservation that was never parked can be released too.
func (p *Prober) ReleaseDetached(ctx context.Context, d Detached, timeout time.Duration) error {
	lun := d.Record.Spec
	lun.WWID = d.Record.LUN.WWID
	return p.release(ctx, lun, timeout, func(ctx context.Context, path fencing.Path) error {
		path.Self = p.lun.Self(d.Record)
		holder, err := path.Holder(ctx)
		if err != nil {
			return err
		}
		isAnothers := holder.Exists() && !path.Self.Owns(holder.LundKey())
		if isAnothers && time.Now().After(d.CallerLeaves) {
			return volume.Errorf(volume.Reserved, "%s has reserved it since", holder.Describe(path.Self))
		}
		return fencing.Release(ctx, path, d.SaveKeys)
	})
}

func (p *Prober) release(ctx context.Context, lun volume.Spec, timeout time.Duration, do func(context.Context, fencing.Path) error) error {
	use := func(ctx context.Context, paths []fencing.Path) error {
		err := do(ctx, paths[0])
		if err == nil {
			p.stacks.Log.Info("released", "target", lun.Target, "lun", lun.LUN)
		}
		return err
	}
	return cannot("release", lun, p.run(ctx, task{lun: lun, operation: "released", timeout: timeout, use: use}))
}
