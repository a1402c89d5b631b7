// Command lund-flexvolume is the FlexVolume driver lund/iscsi, which kubelet runs.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/lund-storage/lund/contrib/flexvolume"
	"github.com/lund-storage/lund/dbus/client"
)

// main always exits with 0: after any other end, kubelet logs the arguments, secrets included.
func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	defer stop()
	flexvolume.New(client.New(client.Config{})).Run(ctx, os.Args[1:], os.Stdout)
}
