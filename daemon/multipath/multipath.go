// Package multipath looks at multipath maps through device-mapper, which always answers,
// and changes them through multipathd, which would undo changes made behind its back.
// Only what cannot wait for multipathd goes straight to the kernel: failing a path, and turning queueing on or off.
package multipath

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// mapper is devmapper.Control.
type mapper interface {
	Status(uuid string) (devmapper.Device, error)
	Table(uuid string) (devmapper.Device, error)
	Message(uuid, text string) error
	Swap(uuid string, table devmapper.Device) error
	Remove(uuid string, deferred bool) error
}

// Maps implements driver.Maps. Ride-outs are applied only while Run runs.
type Maps struct {
	sys      string
	wwids    string // multipathd's file
	dm       mapper
	daemon   *client
	rideOuts *rideOuts
	kernel   blocking.Caller
	orders   orders
}

var _ driver.Maps = (*Maps)(nil)

// New returns the machine's maps.
func New(log *slog.Logger) (*Maps, error) {
	return newMaps(log, "/sys", devmapper.System, "@/org/kernel/linux/storage/multipathd", "/etc/multipath/conf.d/lund.conf")
}

func newMaps(log *slog.Logger, sys string, dm mapper, socket, dropInPath string) (*Maps, error) {
	file, err := openDropIn(dropInPath)
	if err != nil {
		return nil, err
	}
	m := &Maps{
		sys: sys, wwids: filepath.Join(dropInPath, "../../wwids"), dm: dm, daemon: newClient(socket),
		orders: orders{failed: map[uint64]host.Disk{}, stopped: map[string]bool{}},
	}
	m.rideOuts = newRideOuts(log, m.daemon, file, m)
	return m, nil
}

// Run applies ride-outs, and keeps failed paths failed, until ctx ends.
func (m *Maps) Run(ctx context.Context, notify func(host.Event)) {
	var group sync.WaitGroup
	group.Go(func() { m.keepPathsFailed(ctx) })
	group.Go(func() { m.keepQueueing(ctx, notify) })
	m.rideOuts.run(ctx, notify)
	group.Wait()
}

// HasRideOut reports whether this WWID's map is lund's, and either queues I/O or has a ride_out of 0.
func (m *Maps) HasRideOut(wwid string) bool { return m.rideOuts.has(wwid) }

// SetRideOut implements driver.Maps.
func (m *Maps) SetRideOut(wwid string, d volume.RideOut) { m.rideOuts.set(wwid, d) }

// ClearRideOut implements driver.Maps.
func (m *Maps) ClearRideOut(wwid string) {
	m.setStopped(wwid, false)
	m.forgetFailedPaths(wwid)
	m.rideOuts.clear(wwid)
}

// MultipathdRunning implements driver.Maps.
func (m *Maps) MultipathdRunning(ctx context.Context) bool { return m.daemon.running(ctx) }

// AwaitMultipathd implements driver.Maps. Unlike "show daemon", this command needs the lock that a reconfigure holds.
func (m *Maps) AwaitMultipathd(ctx context.Context) error {
	_, err := m.daemon.ask(ctx, "show status")
	if errors.Is(err, errAway) {
		return nil
	}
	return err
}

// Map implements driver.Maps.
func (m *Maps) Map(wwid string) (*host.Map, error) {
	status, err := m.dm.Status(devmapper.MapPrefix + wwid)
	var table devmapper.Device
	if err == nil {
		table, err = m.dm.Table(devmapper.MapPrefix + wwid)
	}
	switch {
	case sysfs.Gone(err):
		m.rideOuts.reportGone(wwid)
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("cannot look at the multipath map: %w", err)
	case status.Type == "": // still being made
		return nil, nil
	}
	device := status.KernelName()
	found := &host.Map{
		WWID:     wwid,
		Name:     status.Name,
		Device:   device,
		Instance: sysfs.Inode(filepath.Join(m.sys, "block", device)),
		Size:     status.Sectors * sysfs.SectorSize,
		// The table's flag does not show what SetReadOnly has done.
		ReadOnly: status.ReadOnly || sysfs.Number(m.sys, "block", device, "ro") != 0,
		Queueing: queueing(table),
		Failed:   status.Type == "error",
		Paths:    m.paths(status.Params),
	}
	found.RideOut = m.rideOuts.report(*found)
	return found, nil
}

// MapIsClosed reports whether it is certain that nothing has the WWID's map open.
func (m *Maps) MapIsClosed(wwid string) bool {
	status, err := m.dm.Status(devmapper.MapPrefix + wwid)
	return sysfs.Gone(err) || (err == nil && status.Opens == 0)
}

// AllMaps implements driver.Inventory.
func (m *Maps) AllMaps() (all []host.Map, _ error) {
	names, err := sysfs.List(m.sys, "block")
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if wwid, ok := strings.CutPrefix(sysfs.Text(m.sys, "block", name, "dm/uuid"), devmapper.MapPrefix); ok {
			if found, err := m.Map(wwid); err != nil {
				return nil, err
			} else if found != nil {
				all = append(all, *found)
			}
		}
	}
	return all, nil
}

func queueing(table devmapper.Device) bool {
	return slices.Contains(strings.Fields(table.Params), queueIfNoPath)
}

// paths finds each "MAJOR:MINOR A|F FAILURES" in a map's status; nothing else there has a
// colon. A disk that has been deleted has no name, and is left out.
func (m *Maps) paths(status string) map[string]host.MapPath {
	paths := map[string]host.MapPath{}
	words := strings.Fields(status)
	for n := 0; n+2 < len(words); n++ {
		if !strings.Contains(words[n], ":") {
			continue
		}
		if link, err := os.Readlink(filepath.Join(m.sys, "dev/block", words[n])); err == nil {
			failures, _ := strconv.Atoi(words[n+2])
			paths[filepath.Base(link)] = host.MapPath{Active: words[n+1] == "A", Failures: failures}
		}
	}
	return paths
}

// present reports whether a disk's name, which is all that multipathd goes by, is still its own.
func (m *Maps) present(disk host.Disk) bool {
	return disk.Name != "" && disk.Instance != 0 && sysfs.Inode(m.sys, "block", disk.Name, "device") == disk.Instance
}

// AddPaths implements driver.Maps.
func (m *Maps) AddPaths(ctx context.Context, wwid string, disks []host.Disk) error {
	if found, err := m.Map(wwid); err != nil {
		return err
	} else if found != nil && found.Failed {
		// multipathd would load a working table into it, under the feet of its old users.
		return volume.Errorf(volume.Busy, "the map of an earlier, forced detach is still open as %s; end what uses it", found.Device)
	}
	m.endWWIDsLine()
	var first error
	var added host.Disk // the last disk that multipathd took
	for _, disk := range disks {
		if !m.present(disk) {
			continue
		}
		err := m.addPath(ctx, disk)
		switch {
		case errors.Is(err, errBlacklisted) && !disk.Settled:
			// multipathd also says so of a disk that lacks the properties that udev gives it.
			err = errors.New("udev has not finished with the disk")
		case errors.Is(err, errBlacklisted):
			err = m.explainBlacklist(ctx, wwid, disk)
		}
		if err == nil {
			added = disk
		} else if first == nil {
			first = err
		}
	}
	if found, err := m.Map(wwid); err != nil || found != nil || added.Name == "" {
		return errors.Join(first, err)
	}
	m.setStopped(wwid, false)
	return cmp.Or(m.addMap(ctx, wwid, added), first)
}

// addMap makes the map of a disk that multipathd has taken. find_multipaths may have left the
// paths alone, but has no say over this command.
func (m *Maps) addMap(ctx context.Context, wwid string, disk host.Disk) error {
	err := m.daemon.do(ctx, "add map", wwid)
	made, _ := m.Map(wwid)
	switch {
	case made != nil: // up to 0.9.9, multipathd answers "fail" for a map that it has given a friendly name
		return nil
	case errors.Is(err, errBlacklisted):
		return m.explainBlacklist(ctx, wwid, disk)
	case errors.Is(err, errFail):
		return cmp.Or(m.checkWWID(ctx, wwid, disk.Name), err)
	}
	return err
}

// addPath has multipathd start afresh with a disk that it refuses. It keeps one that was offline when it
// started without a WWID, and "add path" does not make it look again.
func (m *Maps) addPath(ctx context.Context, disk host.Disk) error {
	err := m.daemon.do(ctx, "add path", disk.Name)
	if !errors.Is(err, errFail) || !m.outsideMaps(disk) {
		return err
	}
	if m.daemon.do(ctx, "del path", disk.Name) != nil || !m.present(disk) {
		return err
	}
	return m.daemon.do(ctx, "add path", disk.Name)
}

func (m *Maps) inMap(disk host.Disk) bool {
	holders, err := sysfs.List(m.sys, "block", disk.Name, "holders")
	return m.present(disk) && (err != nil || len(holders) > 0)
}

// outsideMaps reports whether "del path" would take nothing out of use.
func (m *Maps) outsideMaps(disk host.Disk) bool { return m.present(disk) && !m.inMap(disk) }

// ForgetPath implements driver.Maps.
func (m *Maps) ForgetPath(ctx context.Context, disk host.Disk) error {
	if !m.outsideMaps(disk) {
		return nil
	}
	// "fail" is its answer for a disk that it does not know.
	if err := m.daemon.do(ctx, "del path", disk.Name); !errors.Is(err, errFail) && !errors.Is(err, errAway) {
		return err
	}
	return nil
}

// DropPath tells multipathd, if it listens, that a disk is about to be deleted. Otherwise it
// learns of that from udev.
func (m *Maps) DropPath(ctx context.Context, disk host.Disk) {
	m.setFailed(disk, false)
	if m.present(disk) {
		m.daemon.try(ctx, "del path", disk.Name)
	}
}

// ResizeMap implements driver.Maps.
func (m *Maps) ResizeMap(ctx context.Context, old host.Map, size uint64) error {
	found, err := m.Map(old.WWID)
	if found == nil || found.Failed {
		return err
	}
	// multipathd (0.9.4) looks at the first path only.
	for name := range found.Paths {
		if sysfs.Number(m.sys, "block", name, "size")*sysfs.SectorSize != size {
			return errors.New("the paths do not agree on the disk's size yet")
		}
	}
	if len(found.Paths) > 0 {
		return m.daemon.do(ctx, "resize map", found.Device)
	}
	// It cannot resize a map with no path, nor give it a path of another size.
	uuid := devmapper.MapPrefix + old.WWID
	err = m.kernel.Do(ctx, "resize "+uuid, func() error {
		table, err := m.dm.Table(uuid)
		if err == nil {
			table.Sectors = size / sysfs.SectorSize
			err = m.dm.Swap(uuid, table)
		}
		return unlessGone("resize", err)
	})
	// A listing makes multipathd read the table again.
	m.daemon.try(ctx, "show maps", "status")
	return err
}
