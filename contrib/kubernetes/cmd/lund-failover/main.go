// Command lund-failover moves pods off a dead node, once lund has fenced their volumes.
package main

import (
	"context"
	"flag"
	"log/slog"
	"os"

	"github.com/lund-storage/lund/contrib/kubernetes/failover"
	"github.com/lund-storage/lund/contrib/kubernetes/internal/api"
	"github.com/lund-storage/lund/contrib/kubernetes/internal/unit"
	"github.com/lund-storage/lund/dbus/client"
)

var version = "unknown" // set by the linker

var kubeconfig = flag.String("kubeconfig", "/etc/lund/failover.kubeconfig", "credentials for the Kubernetes API")

func main() {
	unit.Main(version, "lund-failover moves pods off a dead node, once lund has fenced their volumes.", run)
}

func run(ctx context.Context, log *slog.Logger) error {
	kube, err := api.Connect(*kubeconfig, log)
	if err != nil {
		return err
	}
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	lund := client.New(client.Config{})
	defer lund.Close()
	log.Info("started", "version", version)
	unit.Ready()
	controller := &failover.Controller{Kube: kube, Lund: lund, Events: api.Recorder(ctx, kube, "lund-failover", host), Identity: host, Log: log}
	return controller.Run(ctx)
}
