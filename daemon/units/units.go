// Package units talks to systemd about the host's state, about lund-volume@NAME.service,
// the unit by which services depend on a volume, and about the mounts that it makes on volumes.
//
// It uses systemd's private socket, since the bus may have stopped already. It does without
// go-systemd (22.7), which leaks a goroutine if the context ends while it connects.
package units

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"
)

const (
	busName          = "org.freedesktop.systemd1"
	managerPath      = "/org/freedesktop/systemd1"
	managerInterface = busName + ".Manager"
	unitInterface    = busName + ".Unit"
	getProperty      = "org.freedesktop.DBus.Properties.Get"

	unitPrefix = "lund-volume@"
	unitSuffix = ".service"

	jobPollInterval = 200 * time.Millisecond
)

// Systemd is the service manager behind a socket.
type Systemd struct {
	socket string
}

// System returns the host's service manager. Only root may talk to it.
func System() Systemd {
	return Systemd{socket: "/run/systemd/private"}
}

// connect returns a connection that also closes when ctx ends.
func (s Systemd) connect(ctx context.Context) (*dbus.Conn, error) {
	conn, err := dbus.Dial("unix:path="+dbus.EscapeBusAddressValue(s.socket), dbus.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	err = conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Getuid()))})
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// ifPresent runs use with a connection. On a host without systemd it does nothing, since there are no units.
func (s Systemd) ifPresent(ctx context.Context, use func(*dbus.Conn) error) error {
	conn, err := s.connect(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	return use(conn)
}

// State returns what "systemctl is-system-running" prints, such as "stopping".
func (s Systemd) State(ctx context.Context) (string, error) {
	conn, err := s.connect(ctx)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	var state string
	err = conn.Object(busName, managerPath).CallWithContext(ctx, getProperty, 0, managerInterface, "SystemState").Store(&state)
	return state, err
}

// StopVolumeUnit stops a volume's unit, and returns once that and the units that require it have stopped.
func (s Systemd) StopVolumeUnit(ctx context.Context, volume string) error {
	return s.ifPresent(ctx, func(conn *dbus.Conn) error { return stopVolumeUnit(ctx, conn, volume) })
}

func stopVolumeUnit(ctx context.Context, conn *dbus.Conn, volume string) error {
	loaded, err := volumeUnits(ctx, conn, volume)
	if err != nil {
		return err
	}
	var jobs []dbus.ObjectPath
	for _, u := range loaded {
		if u.idle() {
			continue
		}
		var job dbus.ObjectPath
		err = conn.Object(busName, managerPath).CallWithContext(ctx, managerInterface+".StopUnit", 0, u.Name, "replace").Store(&job)
		if err != nil {
			return fmt.Errorf("cannot stop %s: %w", u.Name, err)
		}
		jobs = append(jobs, job)
	}
	if len(jobs) == 0 {
		return nil
	}
	return awaitJobs(ctx, conn, volume, jobs)
}

// awaitJobs returns once none of the volume's units has one of these jobs.
func awaitJobs(ctx context.Context, conn *dbus.Conn, volume string, jobs []dbus.ObjectPath) error {
	for {
		loaded, err := volumeUnits(ctx, conn, volume)
		if err != nil {
			return err
		}
		pending := slices.ContainsFunc(loaded, func(u unit) bool { return slices.Contains(jobs, u.JobPath) })
		if !pending {
			return nil
		}
		select {
		case <-time.After(jobPollInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// unit is a row of ListUnitsByPatterns. Its fields mirror a D-Bus struct, in order.
type unit struct {
	Name        string
	Description string
	LoadState   string
	ActiveState string
	SubState    string
	Following   string
	Path        dbus.ObjectPath
	JobID       uint32
	JobType     string
	JobPath     dbus.ObjectPath
}

// idle reports whether the unit has nothing to stop. One whose start is only queued will
// look at the volume when its turn comes.
func (u unit) idle() bool {
	return u.ActiveState == "inactive" || u.ActiveState == "failed"
}

// volumeUnits lists the loaded units of a volume. There can be several, because any character
// of an instance name may be written as an escape.
func volumeUnits(ctx context.Context, conn *dbus.Conn, volume string) ([]unit, error) {
	var all []unit
	anyState := []string{}
	patterns := []string{unitPrefix + "*" + unitSuffix}
	err := conn.Object(busName, managerPath).CallWithContext(ctx, managerInterface+".ListUnitsByPatterns", 0, anyState, patterns).Store(&all)
	if err != nil {
		return nil, fmt.Errorf("cannot list units: %w", err)
	}
	return slices.DeleteFunc(all, func(u unit) bool {
		instance := strings.TrimSuffix(strings.TrimPrefix(u.Name, unitPrefix), unitSuffix)
		return VolumeOf(instance) != volume
	}), nil
}

var escapedByte = regexp.MustCompile(`\\x[0-9a-fA-F]{2}`)

// VolumeOf returns the volume that an instance name stands for. It leaves dashes alone, where
// systemd's %I would make slashes of them: whoever types lund-volume@my-db means my-db.
func VolumeOf(instance string) string {
	return escapedByte.ReplaceAllStringFunc(instance, func(escape string) string {
		value, _ := strconv.ParseUint(escape[len(`\x`):], 16, 8)
		return string([]byte{byte(value)})
	})
}
