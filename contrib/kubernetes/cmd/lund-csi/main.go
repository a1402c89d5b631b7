// Command lund-csi is the CSI driver iscsi.lund.org.
package main

import (
	"context"
	"errors"
	"flag"
	"io/fs"
	"log/slog"
	"os"

	"github.com/lund-storage/lund/contrib/kubernetes/csi"
	"github.com/lund-storage/lund/contrib/kubernetes/internal/api"
	"github.com/lund-storage/lund/contrib/kubernetes/internal/unit"
	"github.com/lund-storage/lund/contrib/kubernetes/pathevents"
	"github.com/lund-storage/lund/dbus/client"
)

var version = "unknown" // set by the linker

var (
	kubeletDir = flag.String("kubelet-dir", "/var/lib/kubelet", "kubelet's --root-dir")
	kubeconfig = flag.String("kubeconfig", "/etc/lund/csi.kubeconfig", "credentials for Events about paths; there are none if the file is missing")
)

func main() { unit.Main(version, "lund-csi is the CSI driver iscsi.lund.org.", run) }

func run(ctx context.Context, log *slog.Logger) error {
	lund := client.New(client.Config{})
	defer lund.Close()
	server, err := csi.Listen(*kubeletDir, lund, version, log)
	if err != nil {
		return err
	}
	// Volumes matter more than news of them.
	if err := reportPaths(ctx, lund, log); err != nil {
		log.Error("there will be no Events about paths", "error", err)
	}
	log.Info("started", "version", version, "socket", csi.SocketIn(*kubeletDir))
	unit.Ready()
	return server.Serve(ctx)
}

func reportPaths(ctx context.Context, lund *client.Client, log *slog.Logger) error {
	if _, err := os.Stat(*kubeconfig); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	kube, err := api.Connect(*kubeconfig, log)
	if err != nil {
		return err
	}
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	reporter := &pathevents.Reporter{Kube: kube, Events: api.Recorder(ctx, kube, "lund-csi", host), Host: host, Log: log}
	go reporter.Run(ctx, lund.Watch(ctx))
	return nil
}
