// Command lund-csi is the CSI driver iscsi.lund.org.
package main

import (
	"context"
	"errors"
	"flag"
	"io/fs"
	"log/slog"
	"os"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/lund-storage/lund/contrib/kubernetes/csi"
	"github.com/lund-storage/lund/contrib/kubernetes/internal/api"
	"github.com/lund-storage/lund/contrib/kubernetes/internal/unit"
	"github.com/lund-storage/lund/contrib/kubernetes/pathevents"
	"github.com/lund-storage/lund/contrib/kubernetes/pins"
	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/dbus/client"
)

var version = "unknown" // set by the linker

var (
	kubeletDir = flag.String("kubelet-dir", "/var/lib/kubelet", "kubelet's --root-dir")
	kubeconfig = flag.String("kubeconfig", "/etc/lund/csi.kubeconfig", "credentials for the Kubernetes API; the file may be missing")
	stateDir   = flag.String("state-dir", "/var/lib/lund-csi", "where to remember each volume's disk")
)

func main() { unit.Main(version, "lund-csi is the CSI driver iscsi.lund.org.", run) }

func run(ctx context.Context, log *slog.Logger) error {
	lund := client.New(client.Config{})
	defer lund.Close()
	kube, err := connect(log)
	if err != nil {
		// Volumes matter more than what the cluster knows of them.
		log.Error("there will be no Events about paths, and only this node will know each volume's disk", "error", err)
	}
	store := &pins.Store{Dir: *stateDir, Kube: kube, Log: log}
	server, err := csi.Listen(*kubeletDir, lund, store, version, log)
	if err != nil {
		return err
	}
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	if kube != nil {
		reporter := &pathevents.Reporter{Kube: kube, Events: api.Recorder(ctx, kube, "lund-csi", host), Host: host, Log: log}
		go reporter.Run(ctx, lund.Watch(ctx))
	}
	go pinStaged(ctx, lund, store)
	log.Info("started", "version", version, "socket", csi.SocketIn(*kubeletDir))
	unit.Ready()
	return server.Serve(ctx)
}

// pinStaged tries until it has succeeded once.
func pinStaged(ctx context.Context, lund *client.Client, store *pins.Store) {
	for ctx.Err() == nil {
		volumes, err := lund.Volumes(ctx)
		if err == nil {
			err = csi.PinStaged(ctx, volumes, store)
		}
		if err == nil {
			return
		}
		store.Log.Warn("cannot save the disks of the volumes in use, and will try again", "error", err)
		_ = blocking.Sleep(ctx, time.Minute) // the loop sees the end of ctx
	}
}

// connect returns nil if there are no credentials.
func connect(log *slog.Logger) (kubernetes.Interface, error) {
	_, err := os.Stat(*kubeconfig)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	kube, err := api.Connect(*kubeconfig, log)
	if err != nil {
		return nil, err
	}
	return kube, nil
}
