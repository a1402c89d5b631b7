// Package recovery restarts the pods of a volume that has died on this node.
//
// kubelet unstages a volume only when no pod on the node wants it, and a replacement that came too soon would keep the dead mount there.
// So the node is tainted first, then the pods are deleted, and the taint stays until lund no longer has the volume.
package recovery

import (
	"context"
	"maps"
	"slices"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/lund-storage/lund/contrib/kubernetes/csi"
	"github.com/lund-storage/lund/contrib/kubernetes/failover"
	"github.com/lund-storage/lund/contrib/kubernetes/internal/nodes"
	"github.com/lund-storage/lund/contrib/kubernetes/pv"
	"github.com/lund-storage/lund/dbus/client"
)

// Recovering is the key of the taint.
const Recovering = "iscsi.lund.org/recovering"

// patience is how long the node takes no new pods for one volume's sake.
const patience = 5 * time.Minute

// Recoverer is used from one goroutine.
type Recoverer struct {
	nodes.Cluster
	begun   map[string]time.Time // the recoveries under way, by volume
	blocker map[string]string    // the pod that a volume's last RecoveryBlocked has named
	backoff *flowcontrol.Backoff // for a volume that dies again and again
}

// New returns a Recoverer.
func New(cluster nodes.Cluster) *Recoverer {
	return &Recoverer{cluster, map[string]time.Time{}, map[string]string{}, flowcontrol.NewBackOff(time.Minute, time.Hour)}
}

// Tend takes the next step of each recovery.
func (r *Recoverer) Tend(ctx context.Context, view nodes.View) error {
	r.forgetFinished(view)
	var pods []core.Pod
	due := slices.DeleteFunc(slices.Clone(view.Volumes), func(v client.Volume) bool { return !r.isDue(v) })
	if len(due) > 0 {
		onNode := meta.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", view.Self.Name).String()}
		list, err := r.Kube.CoreV1().Pods("").List(ctx, onNode)
		if err != nil {
			return err
		}
		pods = list.Items
	}
	restarts := map[string][]core.Pod{}
	for _, v := range due {
		restarts[v.Name] = r.decide(v, claimOf(view, v), pods)
	}
	err := r.setTaint(ctx, view.Self, len(r.begun) > 0)
	if err != nil {
		return err
	}
	for _, v := range due {
		err = r.restart(ctx, v, restarts[v.Name])
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Recoverer) forgetFinished(view nodes.View) {
	isFreed := func(name string) bool {
		// The staging mount goes before the volume does, and a new pod must find neither.
		return !slices.ContainsFunc(view.Volumes, func(v client.Volume) bool { return v.Name == name && !isWhole(v) })
	}
	maps.DeleteFunc(r.blocker, func(name, _ string) bool { return isFreed(name) })
	for name, begun := range r.begun {
		isStuck := !isFreed(name) && time.Since(begun) > patience
		if isStuck {
			r.Tell(view.Self, core.EventTypeWarning, "RecoveryStuck", "kubelet has not let go of volume %s; see lunctl status on the node", name)
		}
		if isStuck || isFreed(name) {
			delete(r.begun, name)
			r.backoff.Next(name, time.Now())
		}
	}
	r.backoff.GC()
}

func isWhole(v client.Volume) bool {
	return v.State == client.StateAttached && csi.WhyDead(v) == "" && len(v.Mounts) > 0
}

// isDue waits for a path, since a new pod could not mount the filesystem without one. A fenced volume has to go in any case.
func (r *Recoverer) isDue(v client.Volume) bool {
	_, isBegun := r.begun[v.Name]
	mayWorkAgain := v.PathsUp > 0 || v.Health == client.HealthFenced
	mayBegin := mayWorkAgain && !r.backoff.IsInBackOffSinceUpdate(v.Name, time.Now())
	return v.State == client.StateAttached && csi.WhyDead(v) != "" && (isBegun || mayBegin)
}

func claimOf(view nodes.View, v client.Volume) *core.ObjectReference {
	for _, volume := range view.PersistentVolumes {
		if pv.HandleOf(volume) == v.Name {
			return volume.Spec.ClaimRef
		}
	}
	return nil
}

// decide returns the pods to restart. That is none if one of them has not opted in, because the dead mount would stay for its sake.
func (r *Recoverer) decide(v client.Volume, claim *core.ObjectReference, pods []core.Pod) []core.Pod {
	users := slices.DeleteFunc(slices.Clone(pods), func(pod core.Pod) bool { return claim == nil || !wants(&pod, claim) })
	i := slices.IndexFunc(users, func(pod core.Pod) bool { return !failover.OptedIn(&pod) })
	if i >= 0 {
		if r.blocker[v.Name] != users[i].Name {
			r.Tell(claim, core.EventTypeWarning, "RecoveryBlocked", "On %s %s, but pod %s lacks the label %s. Stop all its pods there, and then start them again",
				users[i].Spec.NodeName, csi.WhyDead(v), users[i].Name, failover.OptIn)
		}
		r.blocker[v.Name] = users[i].Name
		delete(r.begun, v.Name)
		r.backoff.Reset(v.Name) // so that the label takes effect within a minute
		r.backoff.Next(v.Name, time.Now())
		return nil
	}
	_, isBegun := r.begun[v.Name]
	if len(users) > 0 && !isBegun {
		r.begun[v.Name] = time.Now()
	}
	return users
}

// wants reports whether a pod uses a claim, and is not on its way out.
func wants(pod *core.Pod, claim *core.ObjectReference) bool {
	isGoing := pod.DeletionTimestamp != nil || pod.Status.Phase == core.PodSucceeded || pod.Status.Phase == core.PodFailed
	return !isGoing && pod.Namespace == claim.Namespace && slices.ContainsFunc(pod.Spec.Volumes, func(v core.Volume) bool {
		isNamed := v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim.Name
		return isNamed || (v.Ephemeral != nil && pod.Name+"-"+v.Name == claim.Name)
	})
}

func (r *Recoverer) setTaint(ctx context.Context, node *core.Node, on bool) error {
	// A view may be behind. That can only delay the taint's removal, whereas pods must never go before it is set.
	if !on && !nodes.HasTaint(node, Recovering) {
		return nil
	}
	changed, err := nodes.SetTaint(ctx, r.Kube, node.Name, core.Taint{Key: Recovering, Effect: core.TaintEffectNoSchedule}, on)
	switch {
	case changed != nil && on:
		r.Tell(node, core.EventTypeWarning, "RecoveryStarted", "The node takes no new pods until a dead volume has been unmounted")
	case changed != nil:
		r.Tell(node, core.EventTypeNormal, "RecoveryEnded", "The node takes new pods again")
	}
	return err
}

func (r *Recoverer) restart(ctx context.Context, v client.Volume, pods []core.Pod) error {
	for _, pod := range pods {
		err := r.Kube.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *meta.NewPreconditionDeleteOptions(string(pod.UID)))
		switch {
		case apierrors.IsNotFound(err), apierrors.IsConflict(err): // it has gone, or been replaced
		case err != nil:
			return err
		default:
			r.Tell(&pod, core.EventTypeWarning, "RestartedForVolume", "Deleted the pod for volume %s: %s", v.Name, csi.WhyDead(v))
		}
	}
	return nil
}
