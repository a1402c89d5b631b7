package units

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
)

const (
	mountInterface = busName + ".Mount"
	mountSuffix    = ".mount"
	// reconnectPause is the time between attempts to reach a bus that is down.
	reconnectPause = 5 * time.Second
)

// MountUnitRequires reports whether a .mount unit requires a volume's unit, as one made from
// an fstab line with x-systemd.requires does.
func (s Systemd) MountUnitRequires(ctx context.Context, volume string) (required bool, err error) {
	err = s.ifPresent(ctx, func(conn *dbus.Conn) error {
		required, err = mountUnitRequires(ctx, conn, volume)
		return err
	})
	return required, err
}

func mountUnitRequires(ctx context.Context, conn *dbus.Conn, volume string) (bool, error) {
	loaded, err := volumeUnits(ctx, conn, volume)
	if err != nil {
		return false, err
	}
	for _, u := range loaded {
		requiredBy, err := property[[]string](ctx, conn.Object(busName, u.Path), unitInterface, "RequiredBy")
		if err != nil {
			return false, fmt.Errorf("%s: %w", u.Name, err)
		}
		if slices.ContainsFunc(requiredBy, func(name string) bool { return strings.HasSuffix(name, mountSuffix) }) {
			return true, nil
		}
	}
	return false, nil
}

// NetworkMountUnits lists the mounts of fstab and of unit files that name a volume, or wait for the network.
func (s Systemd) NetworkMountUnits(ctx context.Context) (found []host.MountUnit, err error) {
	err = s.ifPresent(ctx, func(conn *dbus.Conn) error {
		found, err = networkMountUnits(ctx, conn)
		return err
	})
	return found, err
}

func networkMountUnits(ctx context.Context, conn *dbus.Conn) ([]host.MountUnit, error) {
	// The files are listed and not the loaded units, which lack a noauto line and include lund's own mounts.
	var files []struct{ Path, State string }
	anyState, patterns := []string{}, []string{"*" + mountSuffix}
	err := conn.Object(busName, managerPath).CallWithContext(ctx, managerInterface+".ListUnitFilesByPatterns", 0, anyState, patterns).Store(&files)
	if err != nil {
		return nil, fmt.Errorf("cannot list unit files: %w", err)
	}
	var found []host.MountUnit
	for _, file := range files {
		if file.State == "transient" {
			continue // such a unit ends without a reload, so lund would not notice its end
		}
		mount, err := networkMount(ctx, conn, filepath.Base(file.Path))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file.Path, err)
		}
		if mount.Directory != "" {
			found = append(found, mount)
		}
	}
	return found, nil
}

// networkMount returns no directory for a local mount.
func networkMount(ctx context.Context, conn *dbus.Conn, name string) (mount host.MountUnit, _ error) {
	var path dbus.ObjectPath
	err := conn.Object(busName, managerPath).CallWithContext(ctx, managerInterface+".LoadUnit", 0, name).Store(&path)
	if err != nil {
		return mount, err
	}
	object := conn.Object(busName, path)
	after, err := property[[]string](ctx, object, unitInterface, "After")
	mount.NamesVolume = slices.ContainsFunc(after, isUnitOfVolume)
	hasNetdev := slices.Contains(after, "remote-fs-pre.target")
	if mount.NamesVolume || hasNetdev {
		mount.Directory, err = property[string](ctx, object, mountInterface, "Where")
	}
	return mount, err
}

func isUnitOfVolume(name string) bool {
	return strings.HasPrefix(name, "dev-lund-") || strings.HasPrefix(name, unitPrefix)
}

func property[T bool | string | []string](ctx context.Context, object dbus.BusObject, iface, name string) (value T, _ error) {
	err := object.CallWithContext(ctx, getProperty, 0, iface, name).Store(&value)
	if err != nil {
		return value, fmt.Errorf("cannot read %s: %w", name, err)
	}
	return value, nil
}

// WatchReloads calls reloaded after each reload of systemd, until ctx ends. It uses the system bus, since
// on its private socket systemd sends every signal about every unit.
func WatchReloads(ctx context.Context, reloaded func()) {
	for {
		_ = followReloads(ctx, reloaded) // the D-Bus service reports a bus that is down
		if blocking.Sleep(ctx, reconnectPause) != nil {
			return
		}
	}
}

// followReloads returns when its connection ends.
func followReloads(ctx context.Context, reloaded func()) error {
	conn, err := dbus.ConnectSystemBus(dbus.WithContext(ctx))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	signals := make(chan *dbus.Signal, 1)
	conn.Signal(signals)
	err = conn.AddMatchSignalContext(ctx, dbus.WithMatchSender(busName), dbus.WithMatchInterface(managerInterface), dbus.WithMatchMember("Reloading"))
	if err == nil {
		err = conn.Object(busName, managerPath).CallWithContext(ctx, managerInterface+".Subscribe", 0).Err
	}
	if err != nil {
		return err
	}
	reloaded() // it may have happened while nobody listened
	for signal := range signals {
		// The argument is true as a reload begins, and false as it ends.
		hasEnded := signal.Name == managerInterface+".Reloading" && len(signal.Body) == 1 && signal.Body[0] == false
		if hasEnded {
			reloaded()
		}
	}
	return nil
}
