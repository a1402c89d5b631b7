package nodes

import (
	"context"
	"encoding/json"
	"slices"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"
)

// HasTaint reports whether a node has a taint with this key.
func HasTaint(node *core.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t core.Taint) bool { return t.Key == key })
}

// SetTaint sets or removes a taint, and a label of the same name by which such nodes can be listed.
// It returns the node if it has changed that, and otherwise nil.
func SetTaint(ctx context.Context, kube kubernetes.Interface, name string, taint core.Taint, on bool) (changed *core.Node, _ error) {
	nodes := kube.CoreV1().Nodes()
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := nodes.Get(ctx, name, meta.GetOptions{})
		if err != nil {
			return err
		}
		patch, err := taintPatch(node, taint, on)
		if patch == nil {
			return err
		}
		_, err = nodes.Patch(ctx, name, types.MergePatchType, patch, meta.PatchOptions{})
		if err == nil {
			changed = node
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return changed, err
}

// taintPatch returns nil if there is no need for one.
func taintPatch(node *core.Node, taint core.Taint, on bool) ([]byte, error) {
	_, labelled := node.Labels[taint.Key]
	if labelled == on && HasTaint(node, taint.Key) == on {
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
	patch.Metadata.Labels = map[string]*string{taint.Key: nil}
	patch.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t core.Taint) bool { return t.Key == taint.Key })
	if on {
		patch.Metadata.Labels[taint.Key] = new("true")
		patch.Spec.Taints = append(patch.Spec.Taints, taint)
	}
	return json.Marshal(patch)
}
