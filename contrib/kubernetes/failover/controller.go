// Package failover moves pods off a dead node, once lund has fenced their volumes.
// A stale lease only makes it ask. Whether the node is dead is decided at the array.
package failover

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	coordination "k8s.io/api/coordination/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	leaseinformers "k8s.io/client-go/informers/coordination/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/tools/record"

	"github.com/lund-storage/lund/contrib/kubernetes/internal/api"
	"github.com/lund-storage/lund/dbus/client"
)

const (
	// OptIn is the label, with the value "true", of a pod that may be moved or restarted.
	OptIn = "iscsi.lund.org/failover"
	// Fenced is the key of the taint, and of the label by which tainted nodes are found.
	Fenced = "iscsi.lund.org/fenced"

	// The manifests make this Lease.
	electionName = "lund-failover"

	// retryAfter spares a node that is only cut off a flood of challenges.
	retryAfter = 15 * time.Second
	tick       = 500 * time.Millisecond
)

// Lund is the part of the client that the controller uses.
type Lund interface {
	Fence(ctx context.Context, disks []client.Disk, options client.FenceOptions) error
}

// Controller holds what Run needs.
type Controller struct {
	Kube     kubernetes.Interface
	Lund     Lund
	Events   record.EventRecorder
	Identity string // in the election
	Log      *slog.Logger

	leases  leases
	tainted cache.Store
	rescues sync.Map // by node; they outlast a term, so that no Event is repeated
	work    sync.WaitGroup
}

// Run returns when ctx ends. It watches the leases also while it does not lead, so that it loses no
// time when the leader is the node that died.
func (c *Controller) Run(ctx context.Context) error {
	c.leases.byNode = map[string]sighting{}
	leases := leaseinformers.NewLeaseInformer(c.Kube, core.NamespaceNodeLease, 0, nil)
	see := func(object any) { c.leases.see(object.(*coordination.Lease)) }
	_, unwatched := leases.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    see,
		UpdateFunc: func(_, object any) { see(object) },
		DeleteFunc: func(object any) {
			if name, err := cache.DeletionHandlingObjectToName(object); err == nil {
				c.leases.forget(name.Name)
			}
		},
	})
	nodes := coreinformers.NewFilteredNodeInformer(c.Kube, 0, nil, func(o *meta.ListOptions) { o.LabelSelector = Fenced })
	c.tainted = nodes.GetStore()

	if unwatched != nil {
		return unwatched
	}
	defer c.work.Wait()
	c.work.Go(func() { leases.RunWithContext(ctx) })
	c.work.Go(func() { nodes.RunWithContext(ctx) })
	for ctx.Err() == nil {
		if err := c.stand(ctx); err != nil {
			return err
		}
	}
	return nil
}

// stand waits to be elected, and leads for one term.
func (c *Controller) stand(ctx context.Context) error {
	term, resign := context.WithCancel(ctx)
	defer resign()
	// Two leaders for a moment do no harm, since the array arbitrates. So a term can be short.
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  meta.ObjectMeta{Namespace: api.Namespace, Name: electionName},
			Client:     c.Kube.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: c.Identity},
		},
		LeaseDuration: 10 * time.Second, RenewDeadline: 7 * time.Second, RetryPeriod: 2 * time.Second, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(ctx context.Context) { c.lead(ctx, resign) },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}
	elector.Run(term)
	if term.Err() != nil {
		sleep(ctx, retryAfter) // it has resigned, and gives the others their turn
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// lead tends each node that is stale or tainted in a goroutine of its own, so that none delays another.
func (c *Controller) lead(ctx context.Context, resign func()) {
	c.Log.Info("leading")
	tended := map[string]bool{}
	done := make(chan string)
	for ticks := time.Tick(tick); ; {
		select {
		case <-ctx.Done():
			return
		case node := <-done:
			delete(tended, node)
		case <-ticks:
		}
		nodes := append(c.leases.stale(), c.tainted.ListKeys()...)
		for node := range c.rescues.Range { // left by an earlier term
			nodes = append(nodes, node.(string))
		}
		for _, node := range nodes {
			if tended[node] || ctx.Err() != nil {
				continue
			}
			tended[node] = true
			c.work.Go(func() {
				c.tend(ctx, node, resign)
				select {
				case done <- node:
				case <-ctx.Done():
				}
			})
		}
	}
}

// tend returns once the node is neither stale nor tainted.
func (c *Controller) tend(ctx context.Context, node string, resign func()) {
	stored, _ := c.rescues.LoadOrStore(node, &rescue{Controller: c, node: node, log: c.Log.With("node", node), said: map[string]string{}})
	r := stored.(*rescue)
	for ctx.Err() == nil {
		var err error
		pause := tick
		_, tainted, _ := c.tainted.GetByKey(node) // a store has no errors
		switch {
		case slices.Contains(c.leases.stale(), node):
			err = r.run(ctx)
			pause = retryAfter
		case !tainted:
			c.rescues.Delete(node)
			return
		case c.leases.steady(node):
			err = r.untaint(ctx)
			pause = retryAfter / 3
		}
		if errors.Is(err, errUnable) {
			resign() // another host may reach the array
		} else if err != nil && ctx.Err() == nil {
			r.log.Warn("cannot use the API, and will try again", "error", err)
			pause = retryAfter / 3
		}
		sleep(ctx, pause)
	}
}
