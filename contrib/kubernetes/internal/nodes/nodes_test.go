package nodes

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/lund-storage/lund/dbus/client"
)

func withID(name, id string) *core.Node {
	return &core.Node{ObjectMeta: meta.ObjectMeta{Name: name, Annotations: map[string]string{idAnnotation: `{"iscsi.lund.org": "` + id + `"}`}}}
}

func TestANodeIsKnownByItsIDAndAmongClonesByItsName(t *testing.T) {
	all := []*core.Node{{}, withID("a", "1"), withID("b", "2"), withID("c", "2")}
	for _, c := range []struct {
		id, host string
		want     *core.Node
	}{{"1", "other", all[1]}, {"2", "C", all[3]}, {"2", "other", nil}, {"3", "a", nil}} {
		if (Source{HostID: c.id, HostName: c.host}).selfAmong(all) != c.want {
			t.Errorf("wrong for %s of %s", c.id, c.host)
		}
	}
}

func TestWorkThatEndsLeavesNoTaint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := withID("a", "1")
		node.Spec.Taints = []core.Taint{{Key: "ours"}, {Key: "theirs"}}
		kube := fake.NewSimpleClientset(node)
		source := Source{
			HostID: "1", Nodes: func() []*core.Node { return []*core.Node{node} },
			PersistentVolumes: func() []*core.PersistentVolume { return nil }, Volumes: func() []client.Volume { return nil },
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()

		source.Tend(ctx, Cluster{Kube: kube, Log: slog.New(slog.DiscardHandler)}, "ours", func(context.Context, View) error { return nil })

		node, _ = kube.CoreV1().Nodes().Get(t.Context(), "a", meta.GetOptions{})
		if HasTaint(node, "ours") || !HasTaint(node, "theirs") {
			t.Errorf("the taints are %v", node.Spec.Taints)
		}
	})
}
