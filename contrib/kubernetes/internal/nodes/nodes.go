// Package nodes is for the work that each node does for itself.
package nodes

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"

	"github.com/lund-storage/lund/contrib/kubernetes/csi"
	"github.com/lund-storage/lund/contrib/kubernetes/internal/api"
	"github.com/lund-storage/lund/contrib/kubernetes/pv"
	"github.com/lund-storage/lund/dbus/client"
)

// Cluster is what such work acts through.
type Cluster struct {
	Kube   kubernetes.Interface
	Events record.EventRecorder
	Log    *slog.Logger
}

// Tell makes a decision an Event, and a line in the journal.
func (c Cluster) Tell(about runtime.Object, kind, reason, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	c.Log.Info(message, "reason", reason)
	c.Events.Event(about, kind, reason, message)
}

// View is the cluster and this node's lund at one moment. Nothing in it may be changed.
type View struct {
	Self              *core.Node
	Others            []*core.Node
	PersistentVolumes []*core.PersistentVolume // the driver's
	Volumes           []client.Volume          // the driver's, on this node; none while lund is away
}

// Source is where views come from.
type Source struct {
	HostID, HostName  string
	Nodes             func() []*core.Node
	PersistentVolumes func() []*core.PersistentVolume
	Volumes           func() []client.Volume
}

// interval is short, since a look at a view in which all is well calls nobody.
const interval = 2 * time.Second

// Tend has work look at a new view every few seconds, until ctx ends. It waits until kubelet has registered the driver.
// At the end it removes the work's taint, since no other node would.
func (s Source) Tend(ctx context.Context, cluster Cluster, taint string, work func(context.Context, View) error) {
	complaint, self := "", ""
	defer func() { cluster.untaint(context.WithoutCancel(ctx), self, taint) }()
	for ticks := time.Tick(interval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		view, known := s.view()
		if !known {
			continue
		}
		self = view.Self.Name
		bounded, cancel := context.WithTimeout(ctx, 3*api.Timeout)
		err := work(bounded, view)
		cancel()
		if err == nil {
			complaint = ""
		} else if err.Error() != complaint && ctx.Err() == nil {
			complaint = err.Error()
			cluster.Log.Warn("cannot use the API, and will try again", "error", err)
		}
	}
}

func (c Cluster) untaint(ctx context.Context, node, key string) {
	if node == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, api.Timeout)
	defer cancel()
	_, err := SetTaint(ctx, c.Kube, node, core.Taint{Key: key}, false)
	if err != nil {
		c.Log.Warn("cannot make sure that the node is left without a taint", "taint", key, "error", err)
	}
}

func (s Source) view() (v View, known bool) {
	all := s.Nodes()
	v.Self = s.selfAmong(all)
	v.Others = slices.DeleteFunc(all, func(node *core.Node) bool { return node == v.Self })
	v.Volumes = slices.DeleteFunc(s.Volumes(), func(volume client.Volume) bool { return !csi.Owns(volume) })
	v.PersistentVolumes = slices.DeleteFunc(s.PersistentVolumes(), func(volume *core.PersistentVolume) bool { return pv.HandleOf(volume) == "" })
	return v, v.Self != nil
}

// idAnnotation is where kubelet lists the ids that its CSI drivers have given the node.
const idAnnotation = "csi.volume.kubernetes.io/nodeid"

// selfAmong goes by lund's HostId, since a node need not have its host's name. The name decides only among hosts that were cloned with their id.
func (s Source) selfAmong(all []*core.Node) *core.Node {
	candidates := slices.DeleteFunc(slices.Clone(all), func(node *core.Node) bool {
		var ids map[string]string
		_ = json.Unmarshal([]byte(node.Annotations[idAnnotation]), &ids) // a node with no driver has none
		return ids[pv.Driver] != s.HostID
	})
	for _, node := range candidates {
		if len(candidates) == 1 || strings.EqualFold(node.Name, s.HostName) {
			return node
		}
	}
	return nil
}
