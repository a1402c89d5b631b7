package iscsi

import (
	"errors"
	"fmt"
	"strings"

	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// iscsiadm's exit codes, from open-iscsi's include/iscsi_err.h.
const (
	exitNoSession        = 2
	exitTransport        = 4
	exitLogin            = 5
	exitConnectTimeout   = 8
	exitInternal         = 9
	exitPDUTimeout       = 11
	exitNoTransport      = 12
	exitAccess           = 13
	exitExists           = 15
	exitLostDaemon       = 18
	exitFatalLogin       = 19
	exitNoDaemon         = 20
	exitNothingFound     = 21
	exitHostNotFound     = 23
	exitAuthentication   = 24
	exitBusy             = 28
	exitNotConnected     = 32
	exitDaemonUnanswered = 33
)

// failure explains the exit codes that mean the same for every command.
func (o outcome) failure(secrets ...string) error {
	switch o.code {
	case exitTransport:
		return volume.Errorf(volume.Unreachable, "the connection failed or was closed; check the network and the target")
	case exitConnectTimeout:
		return volume.Errorf(volume.Unreachable, "cannot connect; check the address, the network and any firewall")
	case exitPDUTimeout:
		return volume.Errorf(volume.Unreachable, "the portal did not answer the login; check that it is an iSCSI target")
	case exitLogin:
		return errNotTaken
	case exitAuthentication:
		return volume.Errorf(volume.AuthenticationFailed,
			"the target refused the login; check the CHAP user and secret, and that it admits this initiator name")
	case exitNoTransport:
		return volume.Errorf(volume.HostNotReady, "the kernel lacks the iSCSI transport; load its module, usually iscsi_tcp")
	case exitHostNotFound:
		return volume.Errorf(volume.HostNotReady, "the interface matches no adapter; check it with iscsiadm -m iface")
	case exitAccess:
		return volume.Errorf(volume.HostNotReady, "iscsid refused the request; lund must run as root")
	case exitNoDaemon:
		return volume.Errorf(volume.HostNotReady, "iscsid is not running; start it with systemctl start iscsid")
	case exitLostDaemon, exitDaemonUnanswered:
		return errSilentDaemon
	}
	said := o.stderr
	for _, secret := range secrets {
		if secret != "" {
			said = strings.ReplaceAll(said, secret, "(secret)")
		}
	}
	said = sysfs.Tidy(strings.ReplaceAll(said, "iscsiadm: ", ""))
	return fmt.Errorf("iscsiadm failed with code %d (%s); see journalctl -u iscsid", o.code, said)
}

var (
	errSilentDaemon = volume.Errorf(volume.HostNotReady, "iscsid did not answer; see journalctl -u iscsid")
	errInProgress   = errors.New("iscsid is still busy with an earlier login")
	errNoSuchTarget = volume.Errorf(volume.NoSuchTarget, "the portal does not offer this target; check its name with lunctl discover")
	errNotTaken     = volume.Errorf(volume.Unreachable, "the target did not take the login; check its name, and that it is enabled on this portal")
	errMutualCHAP   = volume.Errorf(volume.AuthenticationFailed,
		"the target did not prove who it is; check chap_user_in and chap_secret_in, and that it has mutual CHAP on")
)
