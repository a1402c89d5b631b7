// Command lund-failover moves pods off a dead node, once lund has fenced their volumes. For the node that it
// runs on, it also restarts the pods of dead volumes, and tells the scheduler of lost paths.
package main

import (
	"context"
	"flag"
	"log/slog"
	"net"
	"os"
	"sync"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"

	"github.com/lund-storage/lund/contrib/kubernetes/failover"
	"github.com/lund-storage/lund/contrib/kubernetes/internal/api"
	"github.com/lund-storage/lund/contrib/kubernetes/internal/mirror"
	"github.com/lund-storage/lund/contrib/kubernetes/internal/nodes"
	"github.com/lund-storage/lund/contrib/kubernetes/internal/unit"
	"github.com/lund-storage/lund/contrib/kubernetes/reach"
	"github.com/lund-storage/lund/contrib/kubernetes/recovery"
	"github.com/lund-storage/lund/daemon/config"
	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/client"
)

var version = "unknown" // set by the linker

var kubeconfig = flag.String("kubeconfig", "/etc/lund/failover.kubeconfig", "credentials for the Kubernetes API")

func main() {
	unit.Main(version, "lund-failover moves pods off a dead node, restarts those of a dead volume, and steers new ones away from lost paths.", run)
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
	daemon, err := lund.Daemon(ctx)
	if err != nil {
		return err
	}
	log.Info("started", "version", version)
	unit.Ready()
	cluster := nodes.Cluster{Kube: kube, Events: api.Recorder(ctx, kube, "lund-failover", host), Log: log}
	ctx, stop := context.WithCancel(ctx)
	var node sync.WaitGroup
	defer node.Wait()
	defer stop()
	node.Go(func() { tendNode(ctx, cluster, lund, nodes.Source{HostID: daemon.HostID, HostName: host}) })
	controller := &failover.Controller{Kube: kube, Lund: lund, Events: cluster.Events, Identity: host, Log: log}
	return controller.Run(ctx)
}

func tendNode(ctx context.Context, cluster nodes.Cluster, lund *client.Client, source nodes.Source) {
	factory := informers.NewSharedInformerFactory(cluster.Kube, 0)
	allNodes, persistent := factory.Core().V1().Nodes().Lister(), factory.Core().V1().PersistentVolumes().Lister()
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	var volumes mirror.Volumes
	source.Volumes = volumes.All
	source.Nodes = func() []*core.Node {
		all, _ := allNodes.List(labels.Everything()) // a cache has no errors
		return all
	}
	source.PersistentVolumes = func() []*core.PersistentVolume {
		all, _ := persistent.List(labels.Everything())
		return all
	}
	reporter := &reach.Reporter{Cluster: cluster, Connect: connect, Replacements: replacements}
	var work sync.WaitGroup
	work.Go(func() { volumes.Follow(lund.Watch(ctx)) })
	work.Go(func() { source.Tend(ctx, cluster, recovery.Recovering, recovery.New(cluster).Tend) })
	work.Go(func() { source.Tend(ctx, cluster, reach.PathsDown, reporter.Tend) })
	work.Wait()
}

func connect(ctx context.Context, portal volume.Portal) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", portal.String())
	if err != nil {
		return err
	}
	return conn.Close()
}

func replacements() map[volume.Portal]volume.Portal {
	settings, _ := config.Read(config.SettingsFile(config.Dir)) // lund reports a bad file
	return settings.Replacements
}
