package failover

import (
	"context"
	"encoding/json"
	"slices"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/lund-storage/lund/contrib/kubernetes/internal/api"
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
	nodes := r.Kube.CoreV1().Nodes()
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := nodes.Get(ctx, r.node, meta.GetOptions{})
		if err != nil {
			return err
		}
		patch, err := marking(node, fenced)
		if patch == nil {
			return err
		}
		if _, err := nodes.Patch(ctx, r.node, types.MergePatchType, patch, meta.PatchOptions{}); err != nil {
			return err
		}
		r.log.Info(message)
		r.Events.Event(node, kind, reason, message)
		return nil
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// marking returns the patch that sets or removes both the taint and the label, or nil if there is no need.
func marking(node *core.Node, fenced bool) ([]byte, error) {
	ours := func(t core.Taint) bool { return t.Key == Fenced }
	if _, labelled := node.Labels[Fenced]; labelled == fenced && slices.ContainsFunc(node.Spec.Taints, ours) == fenced {
		return nil, nil
	}
	var patch struct {
		Metadata struct {
			// A patch replaces the list of taints whole, so it must fail if someone has changed that.
			ResourceVersion string             `json:"resourceVersion"`
			Labels          map[string]*string `json:"labels"`
		} `json:"metadata"`
		Spec struct {
			Taints []core.Taint `json:"taints"`
		} `json:"spec"`
	}
	patch.Metadata.ResourceVersion = node.ResourceVersion
	patch.Metadata.Labels = map[string]*string{Fenced: nil}
	patch.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), ours)
	if fenced {
		patch.Metadata.Labels[Fenced] = new("true")
		patch.Spec.Taints = append(patch.Spec.Taints, core.Taint{Key: Fenced, Effect: core.TaintEffectNoSchedule})
	}
	return json.Marshal(patch)
}
