package iscsi

import (
	"context"
	"net"
)

// IscsidRunning implements driver.Initiator.
func (i *Initiator) IscsidRunning() bool { return !i.noIscsid() }

// ActivateIscsid implements driver.Initiator. A connection that says nothing makes systemd start iscsid
// if it has a socket unit, and makes a running one look at its timers. iscsid logs nothing for it.
func (i *Initiator) ActivateIscsid(ctx context.Context) {
	if conn, err := new(net.Dialer).DialContext(ctx, "unix", "@ISCSIADM_ABSTRACT_NAMESPACE"); err == nil {
		_ = conn.Close()
	}
}
