package failover

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/lund-storage/lund/contrib/kubernetes/internal/api"
	"github.com/lund-storage/lund/contrib/kubernetes/pv"
	"github.com/lund-storage/lund/dbus/client"
)

const (
	// fenceTimeout covers the logins, the 15 s of the challenge, and the eviction.
	fenceTimeout = 45 * time.Second
	// moveTimeout stays inside the unit's TimeoutStopSec.
	moveTimeout = 150 * time.Second
)

var errUnable = errors.New("this host cannot fence")

// rescue is the work on one node. Every step can be repeated, by this leader or the next.
type rescue struct {
	*Controller
	node string
	log  *slog.Logger

	mu   sync.Mutex
	said map[string]string // the last Event about each pod
}

// run makes one try. Its error is errUnable, or the API's.
func (r *rescue) run(ctx context.Context) error {
	groups, holder, err := r.survey(ctx)
	if err != nil {
		return err
	}
	errs := make([]error, len(groups))
	var moves sync.WaitGroup
	for i, g := range groups {
		moves.Go(func() { errs[i] = r.move(ctx, g, holder) })
	}
	moves.Wait()
	return errors.Join(errs...)
}

// survey returns the groups with a pod that has opted in, and the node's HostId.
func (r *rescue) survey(ctx context.Context) (groups []*group, holder string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, 3*api.Timeout)
	defer cancel()
	// The watch may be what has gone quiet.
	lease, err := r.Kube.CoordinationV1().Leases(core.NamespaceNodeLease).Get(ctx, r.node, meta.GetOptions{})
	if err != nil {
		return nil, "", err
	}
	r.leases.see(lease)
	if !slices.Contains(r.leases.stale(), r.node) {
		return nil, "", nil
	}
	list, err := r.Kube.CoreV1().Pods("").List(ctx, meta.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", r.node).String()})
	if err != nil {
		return nil, "", err
	}
	pods := slices.DeleteFunc(list.Items, func(p core.Pod) bool { return p.Spec.NodeName != r.node || hasLeft(&p) })
	if !slices.ContainsFunc(pods, func(p core.Pod) bool { return OptedIn(&p) }) {
		return nil, "", nil
	}
	groups, err = gather(ctx, r.Kube, pods)
	if err != nil {
		return nil, "", err
	}
	info, err := r.Kube.StorageV1().CSINodes().Get(ctx, r.node, meta.GetOptions{})
	if apierrors.IsNotFound(err) {
		return groups, "", nil
	} else if err != nil {
		return nil, "", err
	}
	for _, driver := range info.Spec.Drivers {
		if driver.Name == pv.Driver {
			holder = driver.NodeID
		}
	}
	return groups, holder, nil
}

// hasLeft is true of a pod that has ended, or that only a finalizer keeps.
func hasLeft(p *core.Pod) bool {
	deleted := p.DeletionGracePeriodSeconds != nil && *p.DeletionGracePeriodSeconds == 0
	return deleted || p.Status.Phase == core.PodSucceeded || p.Status.Phase == core.PodFailed
}

func (r *rescue) move(ctx context.Context, g *group, holder string) error {
	if g.obstacle == "" && holder == "" {
		g.obstacle = "lund-csi has not registered there, so the node's HostId is unknown"
	}
	if g.obstacle != "" {
		r.tell(g, core.EventTypeWarning, "FailoverBlocked", "Node %s is silent, but the pod stays: %s", r.node, g.obstacle)
		return nil
	}
	names := strings.Join(g.names, ", ")
	if !r.hasTold(g) {
		r.tell(g, core.EventTypeNormal, "Fencing", "Node %s is silent; challenging its hold on %s", r.node, names)
	}
	// lund finishes a fence whatever becomes of its caller, and a pod that has lost its volumes must go
	// even if the node returns. So from here on the end of this term, or of this process, has to wait.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), moveTimeout)
	defer cancel()
	err := r.Lund.Fence(ctx, g.disks, client.FenceOptions{ExpectedHolder: holder, Timeout: new(fenceTimeout)})
	switch {
	case err == nil:
	case client.KindOf(err) == client.Reserved:
		r.tell(g, core.EventTypeWarning, "FailoverRefused", "Node %s is silent, but the pod stays: %v", r.node, err)
		return nil
	default:
		r.tell(g, core.EventTypeWarning, "FenceFailed", "Node %s is silent, but the pod stays: on %s: %v", r.node, r.Identity, err)
		return errUnable
	}
	r.tell(g, core.EventTypeNormal, "Fenced", "Node %s no longer holds %s", r.node, names)
	for {
		err := r.evict(ctx, g)
		if err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(time.Second)
	}
}

// evict taints first: the node may still count as ready, and would get the replacement.
func (r *rescue) evict(ctx context.Context, g *group) error {
	ctx, cancel := context.WithTimeout(ctx, api.Timeout)
	defer cancel()
	if err := r.taint(ctx); err != nil {
		return err
	}
	for _, pod := range g.pods {
		err := r.Kube.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, meta.DeleteOptions{
			GracePeriodSeconds: new(int64(0)), Preconditions: meta.NewUIDPreconditions(string(pod.UID)),
		})
		switch {
		case apierrors.IsNotFound(err), apierrors.IsConflict(err): // the name has passed to its replacement
		case err != nil:
			return err
		default:
			r.say(pod, core.EventTypeNormal, "FailedOver", "Deleted the pod from node "+r.node+", so that it can start elsewhere")
		}
	}
	return nil
}

func (r *rescue) hasTold(g *group) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.said[string(g.pods[0].UID)] != ""
}

func (r *rescue) tell(g *group, kind, reason, format string, args ...any) {
	for _, pod := range g.pods {
		if OptedIn(pod) {
			r.say(pod, kind, reason, fmt.Sprintf(format, args...))
		}
	}
}

// say does not repeat itself: the recorder rations each object's Events, and would drop the one that matters.
func (r *rescue) say(pod *core.Pod, kind, reason, message string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.said[string(pod.UID)] != message {
		r.said[string(pod.UID)] = message
		r.log.Info(message, "pod", pod.Namespace+"/"+pod.Name)
		r.Events.Event(pod, kind, reason, message)
	}
}
