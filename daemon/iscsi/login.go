package iscsi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	// slack is what iscsiadm gets beyond iscsid's own timers: iscsid serves one request at a
	// time, and iscsiadm would wait for it without end.
	slack = 15 * time.Second
	// logoutLimit outlasts a logout that the target ignores: 15 s as shipped, after which the
	// kernel still has to fail the I/O in flight.
	logoutLimit = 45 * time.Second
)

// Login implements driver.Initiator.
func (i *Initiator) Login(ctx context.Context, login host.Login) (err error) {
	release, err := i.slots.Lock(ctx, login.Address.String())
	if err != nil {
		return err
	}
	defer release()
	_, unfinished, _ := i.list("")
	defer func() {
		if err != nil {
			i.noteFailedLogin(login.Target, unfinished, err)
		}
	}()
	err = i.login(ctx, login)
	// Names ignore case by the standard, but targets compare them with their lower-case form.
	unknown := volume.KindOf(err) == volume.NoSuchTarget || errors.Is(err, errNotTaken)
	if lower := strings.ToLower(login.Target); unknown && lower != login.Target {
		login.Target = lower
		return i.login(ctx, login)
	}
	return err
}

func (i *Initiator) login(ctx context.Context, login host.Login) error {
	record, err := i.nodeRecord(login)
	if err != nil {
		return err
	}
	path := fmt.Sprintf("nodes/%s/%s,%d,1/%s", login.Target, record["node.conn[0].address"], login.Address.Port(), login.Iface)
	files, err := i.database(map[string]settings{path: record})
	if err != nil {
		return err
	}

	// The timeout runs once for the connection and once more for the login.
	attempt, cancel := context.WithTimeout(ctx, 2*timeout(login)+slack)
	defer cancel()
	go func() {
		// With manual scans, iscsid 2.1.10 logs in but never says so.
		for blocking.Sleep(attempt, time.Second) == nil {
			if i.hasSession(login) {
				cancel()
			}
		}
	}()
	result, err := i.iscsiadm(attempt, view{files: files}, "--mode", "node", "--targetname", login.Target, "--login")
	switch {
	case err == nil && result.code == 0, i.hasSession(login):
		return nil
	case err != nil && ctx.Err() == nil && attempt.Err() != nil:
		return errSilentDaemon
	case err != nil:
		return err
	case result.code == exitExists:
		return errInProgress
	case result.code == exitFatalLogin:
		return i.explainFatal(ctx, login, record)
	case result.code == exitLogin && i.unlisted(ctx, login):
		return errNoSuchTarget
	}
	return result.failure(record["node.session.auth.password"], record["node.session.auth.password_in"])
}

func (i *Initiator) hasSession(login host.Login) bool {
	portal := volume.Portal{Host: login.Address.Addr().Unmap().String(), Port: login.Address.Port()}
	sessions, _, _ := i.list(login.Target)
	return slices.ContainsFunc(sessions, func(s host.Session) bool { return s.Iface == login.Iface && s.Portal == portal })
}

// unlisted reports whether discovery works and does not name the target. LIO (Linux 6.1)
// answers a login to an unknown target with "service unavailable", as if it might pass.
func (i *Initiator) unlisted(ctx context.Context, login host.Login) bool {
	login.CHAP = login.DiscoveryCHAP
	targets, err := i.discover(ctx, login)
	return err == nil && !slices.ContainsFunc(targets, func(t volume.Target) bool { return t.Name == login.Target })
}

// explainFatal finds out what iscsid keeps to its log: one exit code stands for an unknown
// target, a failed mutual CHAP, and any breach of the protocol.
func (i *Initiator) explainFatal(ctx context.Context, login host.Login, record settings) error {
	mutual := record["node.session.auth.password_in"] != ""
	switch status, err := i.knock(ctx, login, record); {
	case err == nil && status == statusAccepted && mutual:
		return errMutualCHAP
	case err == nil && status == statusAccepted:
		return negotiationRefused(record)
	case err == nil && (status == statusAuthentication || status == statusForbidden):
		return outcome{code: exitAuthentication}.failure()
	case err == nil && (status == statusNotFound || status == statusRemoved), !mutual:
		return errNoSuchTarget
	}
	return volume.Errorf(volume.NoSuchTarget,
		"the portal does not offer this target, or the target failed mutual CHAP; check its name, chap_user_in and chap_secret_in")
}

// negotiationRefused names the digests, since they are the only parameters on which the two sides can have no common value.
func negotiationRefused(record settings) error {
	const header, data = "node.conn[0].iscsi.HeaderDigest", "node.conn[0].iscsi.DataDigest"
	return volume.Errorf(volume.Unsupported, "the target exists, but did not agree to the session's parameters; "+
		"this host offers the header digest %s and the data digest %s; to accept any, set %s and %s to None,CRC32C in /etc/iscsi/iscsid.conf; "+
		"for other causes see journalctl -u iscsid",
		volume.Quote(cmp.Or(record[header], "None")), volume.Quote(cmp.Or(record[data], "None")), header, data)
}

// ifaceOf returns the file without which iscsiadm (2.1.8) will not touch a session, even by
// its id. The name and the transport must match.
func (i *Initiator) ifaceOf(session host.Session) map[string]settings {
	driver := i.driverOf(session.ID)
	if driver == "" || !sysfs.PlainWord(session.Iface) {
		return nil
	}
	return map[string]settings{"ifaces/" + session.Iface: {
		"iface.iscsi_ifacename": session.Iface,
		keyTransport:            strings.TrimPrefix(driver, "iscsi_"),
	}}
}

func (i *Initiator) driverOf(session int) string {
	n, ok := sysfs.SessionHost(i.sys, session)
	if !ok {
		return ""
	}
	return sysfs.Text(i.sys, "class/scsi_host/host"+strconv.Itoa(n), "proc_name")
}

// Logout implements driver.Initiator.
func (i *Initiator) Logout(ctx context.Context, session host.Session) error {
	gone := func() bool { return i.gone(session.ID) }
	if i.halfEnded(ctx, session.ID) {
		return i.removeOrphan(ctx, session.ID, always)
	}
	if gone() {
		return nil
	}
	release, err := i.slots.Lock(ctx, "logout "+session.Portal.String())
	if err != nil {
		return err
	}
	defer release()
	files, err := i.database(i.ifaceOf(session))
	if err != nil {
		return err
	}
	attempt, cancel := context.WithTimeout(ctx, logoutLimit)
	defer cancel()
	hadIscsid := !i.noIscsid()
	result, err := i.iscsiadm(attempt, view{files, session.ID}, "--mode", "session", "--sid", strconv.Itoa(session.ID), "--logout")
	switch {
	case gone():
		return nil
	case i.noIscsid() && i.software(session.ID) && (hadIscsid || i.Unbound(session)):
		// It died in the logout. The next one might try for ever to reconnect, and would refuse to log out meanwhile.
		return i.removeOrphan(ctx, session.ID, i.noIscsid)
	case err != nil && ctx.Err() == nil && attempt.Err() != nil:
		return errSilentDaemon
	case err != nil:
		return err
	}
	return i.finishLogout(attempt, session, result)
}

// finishLogout acts on the exit status of a logout that has left the session in the kernel so far.
func (i *Initiator) finishLogout(attempt context.Context, session host.Session, result outcome) error {
	gone := func() bool { return i.gone(session.ID) }
	switch result.code {
	case 0:
		if blocking.Until(attempt, slack, gone) {
			return nil
		}
		return errors.New("iscsid has logged out, but the kernel still has the session")
	case exitBusy:
		return volume.Errorf(volume.Busy, "iscsid will not log out while a disk of the session is in use (iscsid.safe_logout)")
	case exitNotConnected:
		return volume.Errorf(volume.Unreachable,
			"iscsid was restarted while the session was down, and cannot log out until the portal answers again")
	case exitNoSession:
		return volume.Errorf(volume.HostNotReady, "iscsid does not know the session; after a restart it takes them up one at a time")
	case exitInternal:
		// The kernel announces a session's unbinding once. If the iscsid that heard it has died, the next
		// waits for ever, and only a broken connection ends its logout.
		if i.Unbound(session) {
			if err := i.Disconnect(session.ID); err != nil {
				return fmt.Errorf("iscsid has not finished an earlier logout, and %w", err)
			}
			if blocking.Until(attempt, slack, gone) {
				return nil
			}
		}
		return errors.New("iscsid is busy with the session, and cannot log out yet")
	}
	return result.failure()
}

// Unbound implements driver.Initiator.
func (i *Initiator) Unbound(session host.Session) bool {
	return sysfs.Text(sysfs.SessionDir(i.sys, session.ID), "target_state") == "UNBOUND"
}
