package recovery

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/record"

	"github.com/lund-storage/lund/contrib/kubernetes/failover"
	"github.com/lund-storage/lund/contrib/kubernetes/internal/nodes"
	"github.com/lund-storage/lund/contrib/kubernetes/pv"
	"github.com/lund-storage/lund/dbus/client"
)

// node has the volume "db", whose filesystem has died.
type node struct {
	*Recoverer
	t       *testing.T
	kube    *fake.Clientset
	events  *record.FakeRecorder
	volumes []client.Volume
}

func onNode(t *testing.T, story func(*node)) {
	synctest.Test(t, func(t *testing.T) {
		n := &node{t: t, kube: fake.NewSimpleClientset(&core.Node{ObjectMeta: meta.ObjectMeta{Name: "n1"}}), events: record.NewFakeRecorder(100)}
		n.Recoverer = New(nodes.Cluster{Kube: n.kube, Events: n.events, Log: slog.New(slog.DiscardHandler)})
		n.volumes = []client.Volume{dead()}
		story(n)
	})
}

func dead() client.Volume {
	return client.Volume{Name: "db", State: client.StateAttached, PathsUp: 1, Mounts: []client.Mount{{State: client.MountFailed}}}
}

func (n *node) addPod(name, claim, optIn string) {
	source := core.VolumeSource{PersistentVolumeClaim: &core.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
	err := n.kube.Tracker().Add(&core.Pod{
		ObjectMeta: meta.ObjectMeta{Namespace: "ns", Name: name, Labels: map[string]string{failover.OptIn: optIn}},
		Spec:       core.PodSpec{NodeName: "n1", Volumes: []core.Volume{{VolumeSource: source}}},
	})
	if err != nil {
		n.t.Fatal(err)
	}
}

// tend makes one pass, and checks the reasons of its Events, which come in the order of its deeds.
func (n *node) tend(want string) {
	n.t.Helper()
	self, _ := n.kube.CoreV1().Nodes().Get(n.t.Context(), "n1", meta.GetOptions{})
	persistent := &core.PersistentVolume{Spec: core.PersistentVolumeSpec{
		ClaimRef:               &core.ObjectReference{Namespace: "ns", Name: "claim"},
		PersistentVolumeSource: core.PersistentVolumeSource{CSI: &core.CSIPersistentVolumeSource{Driver: pv.Driver, VolumeHandle: "db"}},
	}}
	err := n.Tend(n.t.Context(), nodes.View{Self: self, Volumes: n.volumes, PersistentVolumes: []*core.PersistentVolume{persistent}})
	var reasons []string
	for len(n.events.Events) > 0 {
		reasons = append(reasons, strings.Fields(<-n.events.Events)[1])
	}
	if err != nil || strings.Join(reasons, " ") != want {
		n.t.Fatalf("got %v and %v, want %q", reasons, err, want)
	}
}

func TestTheNodeTakesNoPodFromBeforeTheRestartUntilTheVolumeHasGone(t *testing.T) {
	onNode(t, func(n *node) {
		n.addPod("db-0", "claim", "true")
		n.addPod("other", "another", "true")
		n.volumes[0].PathsUp = 0
		n.tend("")

		n.volumes[0].PathsUp = 1
		n.tend("RecoveryStarted RestartedForVolume")
		n.addPod("tolerant", "claim", "true")
		n.tend("RestartedForVolume")
		n.volumes[0].Mounts = nil
		n.tend("")
		n.volumes = nil
		n.tend("RecoveryEnded")

		pods, _ := n.kube.CoreV1().Pods("").List(t.Context(), meta.ListOptions{})
		if len(pods.Items) != 1 || pods.Items[0].Name != "other" {
			t.Errorf("the pods are %+v", pods.Items)
		}
	})
}

func TestAFencedVolumeNeedsNoPath(t *testing.T) {
	onNode(t, func(n *node) {
		n.addPod("db-0", "claim", "true")
		n.volumes = []client.Volume{{Name: "db", State: client.StateAttached, Health: client.HealthFenced}}
		n.tend("RecoveryStarted RestartedForVolume")
	})
}

func TestOnePodWithoutTheLabelSparesThemAll(t *testing.T) {
	onNode(t, func(n *node) {
		n.addPod("db-0", "claim", "true")
		n.addPod("backup", "claim", "")
		n.tend("RecoveryBlocked")
		time.Sleep(time.Minute)
		n.tend("")

		_ = n.kube.CoreV1().Pods("ns").Delete(t.Context(), "backup", meta.DeleteOptions{})
		time.Sleep(time.Minute)
		n.tend("RecoveryStarted RestartedForVolume")
	})
}

func TestAVolumeThatDiesAgainWaitsAndOneThatStaysFreesTheNode(t *testing.T) {
	onNode(t, func(n *node) {
		n.addPod("db-0", "claim", "true")
		n.tend("RecoveryStarted RestartedForVolume")
		n.volumes = nil
		n.tend("RecoveryEnded")

		n.volumes = []client.Volume{dead()}
		n.addPod("db-0", "claim", "true")
		n.tend("")
		time.Sleep(time.Minute)
		n.tend("RecoveryStarted RestartedForVolume")
		time.Sleep(patience + time.Second)
		n.tend("RecoveryStuck RecoveryEnded")
	})
}
