// Package reach tells the scheduler of a node that has lost paths which other nodes have.
//
// A node lists its outages in an annotation. Each other node then connects to that portal, and lists the outage as refuted if it answers.
// Only such an answer leads to a taint. It is always later than the outage, so an array that has gone down is never held against a node.
package reach

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lund-storage/lund/contrib/kubernetes/internal/nodes"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	// Condition is the node's condition, which is true while it has an outage.
	Condition core.NodeConditionType = "ISCSIPathsDown"
	// PathsDown is the key of the taint.
	PathsDown = "iscsi.lund.org/paths-down"

	annotation = "iscsi.lund.org/portals"

	// hold gives this node's paths and probes the time to notice an array that has returned for all.
	hold = probeInterval + 10*time.Second
)

// outage is a portal that a node has lost.
type outage struct {
	Portal string `json:"portal"`
	Since  int64  `json:"since"` // tells one outage from the next; nobody compares it with a clock
}

// report is a node's annotation.
type report struct {
	Down    []outage `json:"down,omitempty"`
	Refuted []outage `json:"refuted,omitempty"` // other nodes' outages at portals that answer this one
}

func reportOf(node *core.Node) (r report) {
	_ = json.Unmarshal([]byte(node.Annotations[annotation]), &r) // a node that has none reports nothing
	return r
}

// Reporter is used from one goroutine.
type Reporter struct {
	nodes.Cluster
	// Connect opens and closes a TCP connection.
	Connect func(ctx context.Context, portal volume.Portal) error
	// Replacements returns the host's portal_replacements.
	Replacements func() map[volume.Portal]volume.Portal

	own          *report
	theirs       []outage // as of the last pass
	probes       map[volume.Portal]probe
	refutedSince time.Time
}

// Tend brings the node's annotation, condition and taint up to date.
func (r *Reporter) Tend(ctx context.Context, view nodes.View) error {
	if r.own == nil {
		r.own = new(reportOf(view.Self))
	}
	var theirs, refuted []outage
	for _, node := range view.Others {
		if isReady(node) {
			other := reportOf(node)
			theirs, refuted = append(theirs, other.Down...), append(refuted, other.Refuted...)
		}
	}
	r.own = r.examine(ctx, view, theirs)
	isRefuted := slices.ContainsFunc(r.own.Down, func(o outage) bool { return slices.Contains(refuted, o) })
	return errors.Join(r.annotate(ctx, view.Self), r.setCondition(ctx, view.Self), r.setTaint(ctx, view.Self, isRefuted))
}

func conditionOf(node *core.Node, kind core.NodeConditionType) core.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return core.NodeCondition{}
}

func isReady(node *core.Node) bool {
	return conditionOf(node, core.NodeReady).Status == core.ConditionTrue
}

func (r *Reporter) annotate(ctx context.Context, node *core.Node) error {
	if reflect.DeepEqual(reportOf(node), *r.own) {
		return nil
	}
	text, err := json.Marshal(r.own)
	if err != nil {
		return err
	}
	patch, err := json.Marshal(meta.PartialObjectMetadata{ObjectMeta: meta.ObjectMeta{Annotations: map[string]string{annotation: string(text)}}})
	if err != nil {
		return err
	}
	_, err = r.Kube.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, meta.PatchOptions{})
	return err
}

func (r *Reporter) lostPortals() string {
	var portals []string
	for _, o := range r.own.Down {
		portals = append(portals, o.Portal)
	}
	return strings.Join(portals, ", ")
}

func (r *Reporter) setCondition(ctx context.Context, node *core.Node) error {
	old := conditionOf(node, Condition)
	condition := core.NodeCondition{
		Type: Condition, Status: core.ConditionFalse, Reason: "PortalsAnswer", Message: "No portal is down",
		LastHeartbeatTime: meta.Now(), LastTransitionTime: meta.Now(),
	}
	if len(r.own.Down) > 0 {
		condition.Status, condition.Reason, condition.Message = core.ConditionTrue, "PortalsDown", "There is no path to "+r.lostPortals()
	}
	if condition.Message == old.Message {
		return nil
	}
	if condition.Status == old.Status {
		condition.LastTransitionTime = old.LastTransitionTime
	}
	var patch struct {
		Status struct {
			Conditions []core.NodeCondition `json:"conditions"`
		} `json:"status"`
	}
	patch.Status.Conditions = []core.NodeCondition{condition}
	data, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	_, err = r.Kube.CoreV1().Nodes().PatchStatus(ctx, node.Name, data)
	return err
}

func (r *Reporter) setTaint(ctx context.Context, node *core.Node, isRefuted bool) error {
	if !isRefuted {
		r.refutedSince = time.Time{}
	} else if r.refutedSince.IsZero() {
		r.refutedSince = time.Now()
	}
	isTainted := nodes.HasTaint(node, PathsDown)
	on := isRefuted && (isTainted || time.Since(r.refutedSince) >= hold)
	if on == isTainted {
		return nil
	}
	changed, err := nodes.SetTaint(ctx, r.Kube, node.Name, core.Taint{Key: PathsDown, Effect: core.TaintEffectPreferNoSchedule}, on)
	switch {
	case changed != nil && on:
		r.Tell(node, core.EventTypeWarning, "NodeAvoided", "New pods prefer other nodes, since this one has no path to %s", r.lostPortals())
	case changed != nil:
		r.Tell(node, core.EventTypeNormal, "NodeNoLongerAvoided", "No other node reaches a portal that this one does not")
	}
	return err
}
