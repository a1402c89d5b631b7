package failover

import (
	"context"

	core "k8s.io/api/core/v1"

	"github.com/lund-storage/lund/contrib/kubernetes/internal/api"
	"github.com/lund-storage/lund/contrib/kubernetes/internal/nodes"
)

// taint only keeps new pods away. The out-of-service taint would release other drivers' volumes, which nobody has fenced.
func (r *rescue) taint(ctx context.Context) error {
	return r.mark(ctx, true, core.EventTypeWarning, "NodeFenced", "Volumes were taken from this node; it gets no new pods until it is back")
}

func (r *rescue) untaint(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, api.Timeout)
	defer cancel()
	return r.mark(ctx, false, core.EventTypeNormal, "NodeReturned", "The node is back; removed the taint "+Fenced)
}

func (r *rescue) mark(ctx context.Context, fenced bool, kind, reason, message string) error {
	changed, err := nodes.SetTaint(ctx, r.Kube, r.node, core.Taint{Key: Fenced, Effect: core.TaintEffectNoSchedule}, fenced)
	if changed != nil {
		r.log.Info(message)
		r.Events.Event(changed, kind, reason, message)
	}
	return err
}
