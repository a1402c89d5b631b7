// Package pathevents shows the health of the driver's volumes as Events on their claims.
package pathevents

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"sync"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"

	"github.com/lund-storage/lund/contrib/kubernetes/csi"
	"github.com/lund-storage/lund/contrib/kubernetes/internal/api"
	"github.com/lund-storage/lund/contrib/kubernetes/pv"
	"github.com/lund-storage/lund/dbus/client"
)

// settle lets paths that go together make one Event, and a restarted lund look before it is believed.
const settle = 3 * time.Second

// Reporter holds what Run needs.
type Reporter struct {
	Kube   kubernetes.Interface
	Events record.EventRecorder
	Host   string
	Log    *slog.Logger

	mu      sync.Mutex
	volumes map[string]*tracked
}

type tracked struct {
	latest client.Volume // under the Reporter's lock
	told   *condition    // the worker's own; nil until there was something to tell
}

type condition struct {
	health client.Health
	up     int
}

// Run returns when the watch ends.
func (r *Reporter) Run(ctx context.Context, watch iter.Seq[client.Event]) {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](time.Second, time.Minute))
	r.volumes = map[string]*tracked{}
	var worker sync.WaitGroup
	defer worker.Wait()
	defer queue.ShutDown()
	worker.Go(func() {
		for name, done := queue.Get(); !done; name, done = queue.Get() {
			if err := r.report(ctx, name); err == nil {
				queue.Forget(name)
			} else {
				if queue.NumRequeues(name) == 0 {
					r.Log.Warn("cannot tell Kubernetes of its health, and will try again", "volume", name, "error", err)
				}
				queue.AddRateLimited(name)
			}
			queue.Done(name)
		}
	})
	for event := range watch {
		if csi.Owns(event.Volume) {
			r.note(event)
			queue.AddAfter(event.Volume.Name, settle)
		}
	}
}

func (r *Reporter) note(event client.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	v := event.Volume
	switch {
	case event.Type == client.Removed:
		delete(r.volumes, v.Name)
	case r.volumes[v.Name] == nil:
		r.volumes[v.Name] = &tracked{latest: v}
	default:
		r.volumes[v.Name].latest = v
	}
}

func (r *Reporter) look(name string) (t *tracked, v client.Volume) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t = r.volumes[name]
	if t != nil {
		v = t.latest
	}
	return t, v
}

func (r *Reporter) report(ctx context.Context, name string) error {
	t, v := r.look(name)
	if t == nil {
		return nil
	}
	kind, reason := news(t.told, v)
	if reason == "" {
		return nil
	}
	claim, err := r.claimOf(ctx, v)
	if claim == nil {
		return err
	}
	message := fmt.Sprintf("On %s all %d paths work", r.Host, v.PathsUp)
	if v.Health != client.HealthHealthy {
		message = fmt.Sprintf("On %s the volume is %s: %s", r.Host, v.Health, v.Reason)
	}
	r.Events.Event(claim, kind, reason, message)
	t.told = &condition{v.Health, v.PathsUp}
	return nil
}

// news returns the type and reason of the Event that is due, if one is.
func news(told *condition, v client.Volume) (kind, reason string) {
	wasHealthy := told == nil || told.health == client.HealthHealthy
	healthy := v.Health == client.HealthHealthy
	switch {
	case v.State != client.StateAttached || v.PathsWanted == 0: // the latter until a new lund has looked
		return "", ""
	case healthy && wasHealthy, !wasHealthy && *told == condition{v.Health, v.PathsUp}:
		return "", ""
	case v.Usable() && !wasHealthy && v.PathsUp > told.up:
		return core.EventTypeNormal, "PathRegained"
	case healthy:
		return core.EventTypeNormal, "VolumeHealthy"
	}
	return core.EventTypeWarning, csi.Trouble(v.Health)
}

// claimOf returns nil for a volume that no pod has yet. Its first mount brings another look.
func (r *Reporter) claimOf(ctx context.Context, v client.Volume) (*core.ObjectReference, error) {
	ctx, cancel := context.WithTimeout(ctx, api.Timeout)
	defer cancel()
	for _, m := range v.Mounts {
		if name := pv.NameIn(m.Directory); name != "" && m.State != client.MountDormant {
			volume, err := r.Kube.CoreV1().PersistentVolumes().Get(ctx, name, meta.GetOptions{})
			if err != nil {
				return nil, err
			}
			return volume.Spec.ClaimRef, nil
		}
	}
	return nil, nil
}
