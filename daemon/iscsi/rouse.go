package iscsi

import (
	"context"
	"net"
)

// Iscsid implements host.Initiator.
func (i *Initiator) Iscsid() bool { return !i.noIscsid() }

// RouseIscsid implements host.Initiator. A connection that says nothing makes systemd start iscsid
// if it has a socket unit, and makes a running one look at its timers. iscsid logs nothing for it.
func (i *Initiator) RouseIscsid(ctx context.Context) {
	if conn, err := new(net.Dialer).DialContext(ctx, "unix", "@ISCSIADM_ABSTRACT_NAMESPACE"); err == nil {
		_ = conn.Close()
	}
}
