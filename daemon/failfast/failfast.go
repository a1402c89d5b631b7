// Package failfast has iSCSI sessions fail their I/O back to the multipath map as soon as they lose their connection.
//
// The kernel otherwise keeps that I/O for the session's recovery_tmo, and sends it when the session
// is back, to whatever disk the LUN is by then. In the map it waits until lund has confirmed the WWID.
// multipathd has no such setting for iSCSI, and it writes its fast_io_fail_tmo to the session at
// every reload and reconfigure. So the timer's file is made read-only, which sysfs enforces for root too.
package failfast

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
)

// checkInterval is how soon a failed pass is repeated if no event comes.
const checkInterval = 10 * time.Second

const (
	timerFile = "recovery_tmo"
	atOnce    = "0"

	locked, unlocked os.FileMode = 0o444, 0o644
)

// Machine is what a Keeper needs to know of the host.
type Machine interface {
	// LUNsOf lists the LUNs at which a session has devices.
	LUNsOf(session int) ([]uint64, error)
	// DeviceAtLUN returns a session's disk, or reports a device of another kind.
	DeviceAtLUN(session int, lun uint64) (_ *host.Disk, isOther bool, _ error)
	// HasRideOut reports whether this is a map of lund's that holds I/O as its volume asks.
	HasRideOut(wwid string) bool
	// IsPath reports whether lund scanned the disk to be a path of a map.
	IsPath(disk host.Disk) bool
}

// Keeper sets the timer of each session that serves only lund's maps. Any other disk on a
// session, such as an administrator's, would fail its I/O at the briefest reconnection.
type Keeper struct {
	machine Machine
	log     *slog.Logger
	sys     string
	// saved has the earlier timer of each session that was changed, also by an earlier process.
	saved  string
	wakeUp chan struct{}

	contents *contents
}

// New returns the keeper of this machine's sessions.
func New(machine Machine, log *slog.Logger) *Keeper {
	return newKeeper(machine, log, "/sys", "/run/lund/timers")
}

func newKeeper(machine Machine, log *slog.Logger, sys, saved string) *Keeper {
	return &Keeper{machine: machine, log: log, sys: sys, saved: saved, wakeUp: make(chan struct{}, 1), contents: newContents(machine)}
}

// Notify takes note of an event. It does not wait.
func (k *Keeper) Notify(event host.Event) {
	k.contents.outdate(event)
	select {
	case k.wakeUp <- struct{}{}:
	default:
	}
}

// Run keeps the timers until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	// rest makes a storm of events cost a few passes a second.
	const rest = 100 * time.Millisecond
	complaint := ""
	var nextCheck time.Time
	for {
		sessions, all := k.contents.takeOutdated()
		var err error
		if all || !time.Now().Before(nextCheck) {
			nextCheck = blocking.LastBeat(time.Now().Add(checkInterval))
			err = k.check()
		} else {
			err = k.checkSessions(sessions)
		}
		if err != nil && err.Error() != complaint {
			complaint = err.Error()
			k.log.Warn("cannot set a session's recovery_tmo", "error", err)
		}
		if blocking.Sleep(ctx, rest) != nil {
			return
		}
		select {
		case <-k.wakeUp:
		case <-time.After(time.Until(nextCheck)):
		case <-ctx.Done():
		}
	}
}

// check looks at every session, and at those that have gone since their timer was changed.
func (k *Keeper) check() error {
	names, err := sysfs.List(k.sys, "class/iscsi_session")
	changed, _ := sysfs.List(k.saved) // absent until a session is changed
	sessions := map[int]bool{}
	for _, name := range slices.Concat(names, changed) {
		id, ok := sysfs.Numbered(name, "session")
		if ok {
			sessions[id] = true
		}
	}
	return errors.Join(err, k.checkSessions(sessions))
}

func (k *Keeper) checkSessions(sessions map[int]bool) (err error) {
	for _, id := range slices.Sorted(maps.Keys(sessions)) {
		err = errors.Join(err, k.checkSession(id))
	}
	return err
}

func (k *Keeper) checkSession(id int) error {
	dir := sysfs.SessionDir(k.sys, id)
	name := filepath.Base(dir)
	changed := sysfs.Inode(k.saved, name) != 0
	timer := sysfs.Text(dir, timerFile)
	if timer == "" && changed && sysfs.Inode(dir) == 0 {
		return os.Remove(filepath.Join(k.saved, name))
	}
	if timer == "" {
		return nil
	}
	wanted := k.servesOnlyMaps(id)
	switch {
	case !wanted && changed:
		return k.restore(dir, name, timer)
	case !wanted, timer == atOnce && isLocked(dir):
		return nil
	}
	if timer != atOnce || !changed {
		err := errors.Join(os.MkdirAll(k.saved, 0o755), os.WriteFile(filepath.Join(k.saved, name), []byte(timer), 0o644))
		if err != nil {
			return err
		}
	}
	_, err := setTimer(dir, atOnce, locked)
	return err
}

// restore gives a session its timer back, unless someone has set another meanwhile.
func (k *Keeper) restore(dir, name, timer string) error {
	if timer == atOnce {
		timer = sysfs.Text(k.saved, name)
	}
	done, err := setTimer(dir, timer, unlocked)
	if !done {
		return err
	}
	return os.Remove(filepath.Join(k.saved, name))
}

// RestoreAll gives every session its timer back. It is for when no Keeper will follow this one.
func (k *Keeper) RestoreAll() (err error) {
	changed, _ := sysfs.List(k.saved) // absent until a session is changed
	for _, name := range changed {
		dir := filepath.Join(k.sys, "class/iscsi_session", name)
		err = errors.Join(err, k.restore(dir, name, sysfs.Text(dir, timerFile)))
	}
	return err
}

// FailsFast reports whether the session's timer is 0 now.
func (k *Keeper) FailsFast(session int) bool {
	return sysfs.Text(sysfs.SessionDir(k.sys, session), timerFile) == atOnce
}

func isLocked(dir string) bool {
	info, err := os.Stat(filepath.Join(dir, timerFile))
	return err == nil && info.Mode() == locked
}

// setTimer reports false, with no error, for a session that is down or gone. The kernel takes no timer then.
func setTimer(dir, value string, mode os.FileMode) (done bool, _ error) {
	err := writeAs(filepath.Join(dir, timerFile), value, mode)
	if errors.Is(err, unix.EBUSY) || sysfs.Gone(err) {
		return false, nil
	}
	return err == nil, err
}

// writeAs sets the mode before the value, so that no other writer can come in between.
func writeAs(path, value string, mode os.FileMode) error {
	err := os.Chmod(path, unlocked)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	err = file.Chmod(mode)
	if err == nil {
		_, err = file.WriteString(value)
	}
	return errors.Join(err, file.Close())
}

func (k *Keeper) servesOnlyMaps(id int) bool {
	disks, others := k.contents.of(id)
	protected := func(d host.Disk) bool { return d.MapWWID != "" && k.machine.HasRideOut(d.MapWWID) }
	foreign := func(d host.Disk) bool { return !protected(d) && !k.machine.IsPath(d) }
	return !others && slices.ContainsFunc(disks, protected) && !slices.ContainsFunc(disks, foreign)
}
