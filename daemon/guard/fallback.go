package guard

import (
	"context"
	"slices"

	"github.com/lund-storage/lund/daemon/host"
)

// fallBack sets the offline disks running once no other path is left. Those are the disks of drained paths.
// They stay failed in the map until the next check has confirmed their WWID.
func (v *guarded) fallBack(ctx context.Context, paths []path) {
	mayServe := func(p path) bool { return p.answers() && p.mayWrite }
	if slices.ContainsFunc(paths, mayServe) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, commandLimit)
	defer cancel()
	for _, p := range paths {
		isSpare := p.session.Up && p.disk.State == host.DiskOffline && p.mayWrite && !v.wrong[p.disk.Instance]
		if !isSpare {
			continue
		}
		err := v.host.SetRunning(ctx, p.disk)
		if err != nil {
			v.log.Warn("cannot set a disk running", "disk", p.disk.Name, "error", err)
		}
	}
}
