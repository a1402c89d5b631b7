// Command lund-provisioner gives claims the LUNs of a pool, and wipes those that are returned.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/lund-storage/lund/contrib/kubernetes/internal/api"
	"github.com/lund-storage/lund/contrib/kubernetes/internal/unit"
	"github.com/lund-storage/lund/contrib/kubernetes/pool"
	"github.com/lund-storage/lund/dbus/client"
)

var version = "unknown" // set by the linker

var (
	kubeconfig     = flag.String("kubeconfig", "/etc/lund/provisioner.kubeconfig", "credentials for the Kubernetes API")
	metricsAddress = flag.String("metrics-address", "", "where to serve metrics, such as 127.0.0.1:9721")
	onlyCleanUp    = flag.Bool("clean-up", false, "only detach the LUNs whose wipes were cut short")
)

func main() {
	unit.Main(version, "lund-provisioner gives claims the LUNs of a pool, and wipes those that are returned.", run)
}

func run(ctx context.Context, log *slog.Logger) error {
	lund := client.New(client.Config{})
	defer lund.Close()
	// After a power cut, lund still has the records of the wipes that were under way.
	err := pool.CleanUp(ctx, lund)
	if err != nil || *onlyCleanUp {
		return err
	}
	kube, err := api.Connect(*kubeconfig, log)
	if err != nil {
		return err
	}
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	provisioner := &pool.Provisioner{Kube: kube, Lund: lund, Events: api.Recorder(ctx, kube, "lund-provisioner", host), Log: log}
	if *metricsAddress != "" {
		err = serveMetrics(ctx, provisioner)
		if err != nil {
			return err
		}
	}
	log.Info("started", "version", version)
	unit.Ready()
	return provisioner.Run(ctx)
}

func serveMetrics(ctx context.Context, provisioner *pool.Provisioner) error {
	listener, err := net.Listen("tcp", *metricsAddress)
	if err != nil {
		return fmt.Errorf("cannot serve metrics: %w", err)
	}
	registry := prometheus.NewRegistry()
	server := &http.Server{Handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), ReadHeaderTimeout: api.Timeout}
	go provisioner.Count(ctx, registry)
	go server.Serve(listener) //nolint:errcheck // it ends with the process
	return nil
}
