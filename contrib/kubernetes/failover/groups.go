package failover

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	core "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/lund-storage/lund/dbus/client"
)

// group is pods that share volumes. A fence takes a volume from the whole node, so they move together or not at all.
type group struct {
	pods     []*core.Pod // those that have opted in come first
	names    []string    // of the PersistentVolumes to fence
	disks    []client.Disk
	obstacle string // why it cannot move
}

// OptedIn reports whether a pod may be moved or restarted.
func OptedIn(pod *core.Pod) bool { return pod.Labels[OptIn] == "true" }

// gather sorts a node's pods into groups, and returns those with a pod that has opted in.
func gather(ctx context.Context, kube kubernetes.Interface, pods []core.Pod) ([]*group, error) {
	var groups []*group
	for i := range pods {
		g, err := groupOf(ctx, kube, &pods[i])
		if err != nil {
			return nil, err
		}
		groups = slices.DeleteFunc(groups, g.absorb)
		groups = append(groups, g)
	}
	return slices.DeleteFunc(groups, func(g *group) bool { return !OptedIn(g.pods[0]) }), nil
}

// absorb takes in another group if the two share a volume.
func (g *group) absorb(other *group) bool {
	if !slices.ContainsFunc(other.names, func(name string) bool { return slices.Contains(g.names, name) }) {
		return false
	}
	for i, name := range other.names {
		g.add(name, other.disks[i])
	}
	if OptedIn(other.pods[0]) {
		g.pods = slices.Concat(other.pods, g.pods)
	} else {
		g.pods = slices.Concat(g.pods, other.pods)
	}
	g.obstacle = cmp.Or(other.obstacle, g.obstacle)
	return true
}

func (g *group) add(name string, disk client.Disk) {
	if !slices.Contains(g.names, name) {
		g.names = append(g.names, name)
		g.disks = append(g.disks, disk)
	}
}

func groupOf(ctx context.Context, kube kubernetes.Interface, pod *core.Pod) (*group, error) {
	g, who := &group{pods: []*core.Pod{pod}}, pod.Namespace+"/"+pod.Name
	if !OptedIn(pod) {
		g.obstacle = fmt.Sprintf("%s shares a volume with it, and lacks the label %s=true", who, OptIn)
	}
	for _, volume := range pod.Spec.Volumes {
		f, err := examine(ctx, kube, pod, volume)
		if err != nil {
			return nil, err
		}
		if f.name != "" {
			g.add(f.name, f.disk)
		}
		if f.obstacle != "" {
			g.obstacle = cmp.Or(g.obstacle, fmt.Sprintf("volume %s of %s %s", volume.Name, who, f.obstacle))
		}
	}
	if len(g.disks) == 0 {
		g.obstacle = cmp.Or(g.obstacle, "it has no exclusive volume of lund's, so nothing can show that the node has stopped")
	}
	return g, nil
}
