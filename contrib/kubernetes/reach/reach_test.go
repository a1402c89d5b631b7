package reach

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/record"

	"github.com/lund-storage/lund/contrib/kubernetes/internal/nodes"
	"github.com/lund-storage/lund/contrib/kubernetes/pv"
	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/client"
)

const portal = "192.0.2.17:3260"

// cluster has two nodes, and one volume with one portal.
type cluster struct {
	t     *testing.T
	kube  *fake.Clientset
	nodes [2]*node
}

type node struct {
	*Reporter
	path    client.PathState // empty for a node that does not have the volume
	cut     bool
	stopped bool
	probes  atomic.Int32
	tainted bool // at any time so far
}

func inCluster(t *testing.T, story func(c *cluster, a, b *node)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t, kube: fake.NewSimpleClientset()}
		for i := range c.nodes {
			ready := core.NodeStatus{Conditions: []core.NodeCondition{{Type: core.NodeReady, Status: core.ConditionTrue}}}
			_ = c.kube.Tracker().Add(&core.Node{ObjectMeta: meta.ObjectMeta{Name: fmt.Sprint(i)}, Status: ready})
			n := new(node)
			n.Reporter = &Reporter{
				Cluster:      nodes.Cluster{Kube: c.kube, Events: new(record.FakeRecorder), Log: slog.New(slog.DiscardHandler)},
				Replacements: func() map[volume.Portal]volume.Portal { return nil },
				Connect:      n.connect,
			}
			c.nodes[i] = n
		}
		story(c, c.nodes[0], c.nodes[1])
	})
}

func (n *node) connect(context.Context, volume.Portal) error {
	n.probes.Add(1)
	if n.cut {
		return errors.New("no answer")
	}
	return nil
}

func (c *cluster) get(i int) *core.Node {
	object, _ := c.kube.CoreV1().Nodes().Get(c.t.Context(), fmt.Sprint(i), meta.GetOptions{})
	return object
}

func (c *cluster) run(d time.Duration) {
	source := &core.CSIPersistentVolumeSource{Driver: pv.Driver, VolumeAttributes: map[string]string{"portals": "192.0.2.17", "chapAuthSession": "true"}}
	persistent := []*core.PersistentVolume{{Spec: core.PersistentVolumeSpec{PersistentVolumeSource: core.PersistentVolumeSource{CSI: source}}}}
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(2 * time.Second) {
		for i, n := range c.nodes {
			view := nodes.View{Self: c.get(i), Others: []*core.Node{c.get(1 - i)}, PersistentVolumes: persistent}
			if n.path != "" {
				view.Volumes = []client.Volume{{State: client.StateAttached, Paths: []client.Path{{Portal: portal, State: n.path}}}}
			}
			if n.stopped {
				continue
			}
			err := n.Tend(c.t.Context(), view)
			if err != nil {
				c.t.Fatal(err)
			}
			n.tainted = n.tainted || nodes.HasTaint(c.get(i), PathsDown)
		}
	}
}

// expect takes each node's condition, and whether it is tainted.
func (c *cluster) expect(want ...string) {
	c.t.Helper()
	var got []string
	for i := range c.nodes {
		got = append(got, fmt.Sprint(conditionOf(c.get(i), Condition).Status, " ", nodes.HasTaint(c.get(i), PathsDown)))
	}
	if !slices.Equal(got, want) {
		c.t.Fatalf("got %q, want %q", got, want)
	}
}

func TestANodeThatIsCutOffIsAvoidedUntilItIsBack(t *testing.T) {
	inCluster(t, func(c *cluster, a, _ *node) {
		a.path = client.PathUp
		c.run(time.Minute)
		c.expect("False false", "False false")
		if a.probes.Load() > 0 {
			t.Error("a node with a path has probed")
		}

		a.path, a.cut = client.PathDown, true
		c.run(time.Minute)
		c.expect("True true", "False false")
		a.path = "" // its last pod has left
		c.run(time.Minute)
		c.expect("True true", "False false")

		a.cut = false
		c.run(time.Minute)
		c.expect("False false", "False false")
	})
}

func TestAnOutageOfTheArrayTaintsNoNodeAtAnyTime(t *testing.T) {
	for _, path := range []client.PathState{"", client.PathUp} {
		inCluster(t, func(c *cluster, a, b *node) {
			b.path = path // which may be slow to notice
			c.run(time.Minute)

			a.cut, b.cut = true, true
			c.run(2 * time.Minute)
			b.path = ""
			c.run(time.Minute)
			c.expect("True false", "True false")
			a.cut, b.cut = false, false
			c.run(time.Minute)

			c.expect("False false", "False false")
			if a.tainted || b.tainted {
				t.Error("a node was tainted")
			}
		})
	}
}

func TestAPathHasTimeToReturnAfterAnOutageOfTheArray(t *testing.T) {
	inCluster(t, func(c *cluster, a, b *node) {
		a.path, b.cut = client.PathDown, true
		c.run(time.Minute)

		b.cut = false
		c.run(probeInterval + 5*time.Second)

		c.expect("True false", "False false")
	})
}

func TestNeitherAnOldAnswerNorADrainTaintsANode(t *testing.T) {
	inCluster(t, func(c *cluster, a, b *node) {
		a.path, a.cut = client.PathDrained, true
		c.run(2 * time.Minute)
		c.expect("False false", "False false")

		a.path = client.PathDown
		c.run(time.Minute)
		b.stopped, a.path = true, client.PathUp
		c.run(time.Minute)
		a.path = client.PathDown
		c.run(2 * time.Minute)
		c.expect("True false", "False false")
	})
}
