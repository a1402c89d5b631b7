package units

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/blocking"
)

// A restart of a volume's unit is how lund stops the volume's users and has them started again. The unit does not finish
// starting until the volume is mounted and works, and systemd keeps the users' start jobs until then, even if lund dies.

// RestartVolumeUnit returns once the units that require a volume's unit have stopped, and wait for it.
func (s Systemd) RestartVolumeUnit(ctx context.Context, volume string) error {
	return s.ifPresent(ctx, func(conn *dbus.Conn) error {
		err := queueRestart(ctx, conn, volume)
		if err != nil {
			return err
		}
		// systemd makes a start job of a restart job once the unit has stopped.
		_, err = awaitUsers(ctx, conn, volume, func(u unit) bool { return u.JobType == "restart" })
		return err
	})
}

func queueRestart(ctx context.Context, conn *dbus.Conn, volume string) error {
	users, err := unitsAndUsers(ctx, conn, volume)
	if err != nil {
		return err
	}
	manager := conn.Object(busName, managerPath)
	for _, u := range users {
		switch {
		case strings.HasPrefix(u.Name, unitPrefix) && u.ActiveState == "active":
			err = manager.CallWithContext(ctx, managerInterface+".RestartUnit", 0, u.Name, "replace").Err
		case isFailedService(ctx, conn, u):
			// The job comes first, since systemd forgets a transient unit that has neither a job nor a failure.
			err = manager.CallWithContext(ctx, managerInterface+".StartUnit", 0, u.Name, "replace").Err
			if err == nil {
				err = manager.CallWithContext(ctx, managerInterface+".ResetFailedUnit", 0, u.Name).Err // and so its start limit
			}
		}
		if err != nil {
			return fmt.Errorf("cannot restart %s: %w", u.Name, err)
		}
	}
	return nil
}

// StartFailedUsers queues a start of the failed services that require a volume's unit, and returns their names.
func (s Systemd) StartFailedUsers(ctx context.Context, volume string) (started []string, _ error) {
	err := s.ifPresent(ctx, func(conn *dbus.Conn) error {
		users, err := unitsAndUsers(ctx, conn, volume)
		if err != nil {
			return err
		}
		manager := conn.Object(busName, managerPath)
		for _, u := range users {
			if !isFailedService(ctx, conn, u) {
				continue
			}
			// Nothing holds this job back, so the start limit has to be reset first. That would remove a transient unit.
			isTransient, _ := property[bool](ctx, conn.Object(busName, u.Path), unitInterface, "Transient")
			if !isTransient {
				_ = manager.CallWithContext(ctx, managerInterface+".ResetFailedUnit", 0, u.Name).Err // the start is worth a try anyway
			}
			err = manager.CallWithContext(ctx, managerInterface+".StartUnit", 0, u.Name, "replace").Err
			if err != nil {
				return fmt.Errorf("cannot start %s: %w", u.Name, err)
			}
			started = append(started, u.Name)
		}
		return nil
	})
	return started, err
}

// isFailedService leaves out a oneshot service, such as a backup or a migration, which must not be repeated unasked.
func isFailedService(ctx context.Context, conn *dbus.Conn, u unit) bool {
	if u.ActiveState != "failed" || !strings.HasSuffix(u.Name, unitSuffix) {
		return false
	}
	kind, err := property[string](ctx, conn.Object(busName, u.Path), busName+".Service", "Type")
	return err == nil && kind != "oneshot"
}

// AwaitVolumeUnit returns once the units that require a volume's unit have started.
func (s Systemd) AwaitVolumeUnit(ctx context.Context, volume string) error {
	return s.ifPresent(ctx, func(conn *dbus.Conn) error {
		users, err := awaitUsers(ctx, conn, volume, func(u unit) bool { return u.JobID != 0 })
		for _, u := range users {
			if err == nil && isFailedService(ctx, conn, u) {
				err = fmt.Errorf("%s has failed; see systemctl status %[1]s", u.Name)
			}
		}
		return err
	})
}

// awaitUsers returns unitsAndUsers once none of them is pending.
func awaitUsers(ctx context.Context, conn *dbus.Conn, volume string, pending func(unit) bool) ([]unit, error) {
	for {
		users, err := unitsAndUsers(ctx, conn, volume)
		i := slices.IndexFunc(users, pending)
		if err != nil || i < 0 {
			return users, err
		}
		err = blocking.Sleep(ctx, jobPollInterval)
		if err != nil {
			return nil, fmt.Errorf("%s is still %s: %w", users[i].Name, users[i].ActiveState, err)
		}
	}
}

// unitsAndUsers lists a volume's units, and after them all that require one of those, directly or through others.
func unitsAndUsers(ctx context.Context, conn *dbus.Conn, volume string) ([]unit, error) {
	all, err := volumeUnits(ctx, conn, volume)
	for i := 0; err == nil && i < len(all); i++ {
		var users []unit
		users, err = usersOf(ctx, conn, all[i])
		for _, user := range users {
			if !slices.ContainsFunc(all, func(u unit) bool { return u.Name == user.Name }) {
				all = append(all, user)
			}
		}
	}
	return all, err
}

func usersOf(ctx context.Context, conn *dbus.Conn, u unit) (users []unit, _ error) {
	var names []string
	for _, dependency := range []string{"RequiredBy", "BoundBy"} {
		more, err := property[[]string](ctx, conn.Object(busName, u.Path), unitInterface, dependency)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", u.Name, err)
		}
		names = append(names, more...)
	}
	if len(names) == 0 {
		return nil, nil
	}
	err := conn.Object(busName, managerPath).CallWithContext(ctx, managerInterface+".ListUnitsByNames", 0, names).Store(&users)
	return users, err
}
