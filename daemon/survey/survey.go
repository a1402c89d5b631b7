// Package survey finds out what an array offers: the targets of a portal, and the LUNs of a target.
//
// It logs in on a session of its own, and scans one LUN at a time. Each disk is held back from udev
// and deleted again, so that multipathd, LVM and systemd never see it. If lund dies meanwhile,
// the next process logs out of that session, which nothing has claimed.
package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/claims"
	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/sessions"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	// cleanUpTimeout is for the work that has to be done after the caller's time is up.
	cleanUpTimeout = 30 * time.Second
	// explainTimeout is how long the list of LUNs may delay an attach's error.
	explainTimeout = 15 * time.Second
	// recoveryTimeout is short since a survey has nothing to ride out.
	recoveryTimeout = volume.RideOut(5 * time.Second)
)

// Host is what a survey needs of the machine.
type Host struct {
	Initiator    driver.Initiator
	Disks        driver.Disks
	Survey       driver.Survey
	Reservations driver.Reservations
	Barriers     driver.Barriers
	Mounter      driver.Mounter
}

// Surveyor makes the surveys of a host, one at a time.
type Surveyor struct {
	Host     Host
	Sessions *sessions.Pool
	Claims   *claims.Registry
	Settings func() volume.Settings
	// Self is this host, with the reservation keys of the named volume.
	Self func(volume string) fencing.Self

	turn blocking.Locks[struct{}]
}

// Discover lists the targets that a portal offers.
func (s *Surveyor) Discover(ctx context.Context, d volume.Discovery) ([]volume.Target, error) {
	err := s.check(d)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, d.Timeout)
	defer cancel()
	targets, err := s.Sessions.Discover(ctx, d, s.Settings())
	if err != nil {
		return nil, volume.Errorf(volume.KindOf(err), "cannot discover targets at %s: %w", d.Portal, err)
	}
	return targets, nil
}

func (s *Surveyor) check(d volume.Discovery) error {
	err := d.Check()
	if err == nil && d.Interface != "" {
		err = s.Host.Initiator.CheckInterface(d.Interface)
	}
	return err
}

// LUNs describes the disks of a target. The spec says only how to log in.
func (s *Surveyor) LUNs(ctx context.Context, spec volume.Spec, timeout time.Duration) (luns []volume.OfferedLUN, err error) {
	spec.Name = "survey"
	err = spec.Check()
	if err == nil {
		err = s.check(volume.Discovery{Interface: spec.SessionInterfaces()[0]})
	}
	if err != nil {
		return nil, err
	}
	err = s.run(ctx, spec, timeout, func(ctx context.Context, t *target) error {
		luns, err = t.describeAll(ctx)
		return err
	})
	if err != nil {
		return nil, volume.Errorf(volume.KindOf(err), "cannot list the LUNs of %s: %w", volume.Quote(spec.Target), err)
	}
	return luns, nil
}

// Explain adds the numbers of the LUNs that exist to the NoSuchLun of an attach. It leaves any other error as it is.
func (s *Surveyor) Explain(ctx context.Context, spec volume.Spec, cause error) error {
	if volume.KindOf(cause) != volume.NoSuchLun {
		return cause
	}
	var luns []uint64
	err := s.run(ctx, spec, explainTimeout, func(ctx context.Context, t *target) (err error) {
		luns, err = t.numbers(ctx)
		return err
	})
	switch {
	case err != nil:
		return cause
	case len(luns) == 0:
		return fmt.Errorf("%w; the target offers no disk to this initiator", cause)
	}
	return fmt.Errorf("%w; the LUNs that exist are %s", cause, ranges(luns))
}

// ranges spells sorted numbers as in "0-3, 7".
func ranges(numbers []uint64) string {
	var parts []string
	for len(numbers) > 0 {
		length := 1
		for length < len(numbers) && numbers[length] == numbers[length-1]+1 {
			length++
		}
		if length < 3 {
			length = 1
		}
		part := strconv.FormatUint(numbers[0], 10)
		if length > 1 {
			part += "-" + strconv.FormatUint(numbers[length-1], 10)
		}
		parts, numbers = append(parts, part), numbers[length:]
	}
	return strings.Join(parts, ", ")
}

// Size asks the target how large a volume's LUN is now.
func (s *Surveyor) Size(ctx context.Context, status volume.Status, timeout time.Duration) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for _, p := range status.Paths {
		disk := s.existingDisk(p.Target, p.LUN, func(host.Session) bool { return true })
		if disk == nil {
			continue
		}
		identity, err := s.Host.Disks.Identify(ctx, *disk)
		if err == nil && identity.WWID == status.WWID && identity.Size > 0 {
			return identity.Size, nil
		}
	}
	return 0, volume.Errorf(volume.Unreachable, "no path can tell the size of %s", volume.Quote(status.Name))
}

// existingDisk returns a disk that the host has at a LUN, and that can take commands.
func (s *Surveyor) existingDisk(target string, lun uint64, suits func(host.Session) bool) *host.Disk {
	all, _ := s.Host.Initiator.Sessions(target) // then there is none
	for _, session := range all {
		if !session.Up || session.Iface == host.SurveyIface || !suits(session) {
			continue
		}
		disk, _ := s.Host.Disks.Disk(session, lun)
		if disk != nil && disk.State == host.DiskRunning {
			return disk
		}
	}
	return nil
}

// run logs in at the first of the portals that answers.
func (s *Surveyor) run(ctx context.Context, spec volume.Spec, timeout time.Duration, use func(context.Context, *target) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	endTurn, err := s.turn.Lock(ctx, struct{}{})
	if err != nil {
		return fmt.Errorf("another list of LUNs is still being made: %w", err)
	}
	defer endTurn()
	var worst error
	for _, portal := range spec.Portals {
		session, leave, err := s.login(ctx, spec, portal)
		if err == nil {
			t := &target{Surveyor: s, session: session}
			err = use(ctx, t)
			t.releaseNames()
			return errors.Join(err, leave())
		}
		worst = cmp.Or(worst, fmt.Errorf("%s: %w", portal, err))
		if volume.KindOf(err) != volume.Unreachable {
			return fmt.Errorf("%s: %w", portal, err) // arrays lock an initiator out after repeated bad logins
		}
	}
	return worst
}

func (s *Surveyor) login(ctx context.Context, spec volume.Spec, portal volume.Portal) (_ host.Session, leave func() error, _ error) {
	settings, from := s.Settings(), spec.SessionInterfaces()[0]
	portal = settings.Replace(portal)
	address, err := s.Sessions.Resolve(ctx, portal, from, netip.AddrPort{})
	if err != nil {
		return host.Session{}, nil, err
	}
	if settings.Drains.Cover(volume.PathStatus{Portal: portal, Address: address, Interface: from}) {
		return host.Session{}, nil, volume.ErrDrained
	}
	key := host.SessionKey{Target: strings.ToLower(spec.Target), Address: address, Iface: host.SurveyIface}
	// A session that an earlier survey has left may have other credentials.
	err = s.Sessions.LogoutIfUnused(ctx, key)
	if err != nil {
		return host.Session{}, nil, err
	}
	s.Sessions.Claim(key, sessions.User{}, func() {})
	leave = func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
		defer cancel()
		defer s.Sessions.SweepSoon() // for a login that outlives its failure, or a logout that fails
		s.Sessions.Unclaim(key, sessions.User{})
		return s.Sessions.LogoutIfUnused(ctx, key)
	}
	err = s.Sessions.Login(ctx, key, host.Login{
		Target: spec.Target, Address: address, Iface: key.Iface, Interface: from, Initiator: spec.InitiatorName,
		CHAP: spec.CHAP, DiscoveryCHAP: spec.DiscoveryCHAP, RecoveryTimeout: recoveryTimeout, Timeout: settings.LoginTimeout,
	}, time.Now())
	all, listErr := s.Host.Initiator.Sessions(spec.Target)
	i := slices.IndexFunc(all, func(session host.Session) bool { return session.Key() == key })
	if err != nil || i < 0 {
		_ = leave() // the sweep tries again
		return host.Session{}, nil, cmp.Or(err, listErr, volume.Errorf(volume.Unreachable, "the session has gone"))
	}
	return all[i], leave, nil
}
