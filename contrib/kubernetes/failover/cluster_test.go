package failover

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	coordination "k8s.io/api/coordination/v1"
	core "k8s.io/api/core/v1"
	storage "k8s.io/api/storage/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	kubetest "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/record"

	"github.com/lund-storage/lund/contrib/kubernetes/pv"
	"github.com/lund-storage/lund/dbus/client"
)

// cluster runs the real controller on a fake API with one node, "n1", under synctest's clock.
type cluster struct {
	t      *testing.T
	kube   *fake.Clientset
	events *record.FakeRecorder
	stop   func() // stops the controllers

	mu     sync.Mutex
	silent bool     // the node does not renew its lease
	answer error    // lund's
	unable string   // the host whose lund cannot reach the array
	deeds  []string // fences, patches and deletions, in order
}

func inCluster(t *testing.T, story func(*cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t, events: record.NewFakeRecorder(100), kube: fake.NewSimpleClientset(
			&core.Node{ObjectMeta: named("", "n1"), Spec: core.NodeSpec{Taints: []core.Taint{{Key: "theirs"}}}},
			&storage.CSINode{ObjectMeta: named("", "n1"), Spec: storage.CSINodeSpec{Drivers: []storage.CSINodeDriver{{Name: pv.Driver, NodeID: "c0de"}}}},
			&coordination.Lease{ObjectMeta: named(core.NamespaceNodeLease, "n1")},
			&core.Secret{ObjectMeta: named("ns", "chap"), Data: map[string][]byte{"node.session.auth.username": []byte("u")}},
		)}
		c.kube.PrependReactor("patch", "nodes", func(kubetest.Action) (bool, runtime.Object, error) {
			c.note("patch")
			return false, nil, nil
		})
		c.kube.PrependReactor("delete", "pods", func(a kubetest.Action) (bool, runtime.Object, error) {
			d := a.(kubetest.DeleteActionImpl)
			c.note(fmt.Sprintf("delete %s in %ds", *d.DeleteOptions.Preconditions.UID, *d.DeleteOptions.GracePeriodSeconds))
			return false, nil, nil
		})
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		c.stop = func() { cancel(); running.Wait() }
		defer c.stop()
		running.Go(func() { c.renew(ctx) })
		c.start(ctx, &running, "a")
		c.start(ctx, &running, "b")
		story(c)
	})
}

func (c *cluster) start(ctx context.Context, running *sync.WaitGroup, identity string) {
	controller := &Controller{Kube: c.kube, Lund: lund{c, identity}, Events: c.events, Identity: identity, Log: slog.New(slog.DiscardHandler)}
	running.Go(func() { c.ok(controller.Run(ctx)) })
	synctest.Wait() // the fake API has no conflicts, so the two must not race for the lead
}

func named(namespace, name string) meta.ObjectMeta {
	return meta.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(name)}
}

func (c *cluster) ok(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Error(err)
	}
}

func (c *cluster) set(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

func (c *cluster) note(deed string) { c.set(func() { c.deeds = append(c.deeds, deed) }) }

func (c *cluster) silence(on bool) { c.set(func() { c.silent = on }) }

func (c *cluster) renew(ctx context.Context) {
	for tick := time.Tick(10 * time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		var silent bool
		c.set(func() { silent = c.silent })
		if !silent {
			c.ok(c.kube.Tracker().Update(coordination.SchemeGroupVersion.WithResource("leases"), renewed(), core.NamespaceNodeLease))
		}
	}
}

// renewed is by a node whose clock is a day slow.
func renewed() *coordination.Lease {
	return &coordination.Lease{
		ObjectMeta: named(core.NamespaceNodeLease, "n1"),
		Spec:       coordination.LeaseSpec{RenewTime: new(meta.NewMicroTime(time.Now().Add(-24 * time.Hour)))},
	}
}

type lund struct {
	*cluster
	host string
}

func (c lund) Fence(ctx context.Context, disks []client.Disk, o client.FenceOptions) (err error) {
	var luns []string
	for _, d := range disks {
		luns = append(luns, fmt.Sprint(d.LUN, d.CHAP.User))
	}
	slices.Sort(luns)
	select {
	case <-time.After(15 * time.Second):
	case <-ctx.Done():
		return ctx.Err()
	}
	c.note(fmt.Sprintf("fence %s from %s, force %t", strings.Join(luns, "+"), o.ExpectedHolder, o.Force))
	c.set(func() {
		err = c.answer
		if c.unable == c.host {
			err = &client.Error{Kind: client.Unreachable}
		}
	})
	return err
}

// volume makes a LUN's PersistentVolume and its claim, and returns a pod's use of them.
func (c *cluster) volume(lun int, changes ...func(*core.PersistentVolumeSpec)) core.Volume {
	name := fmt.Sprint("v", lun)
	volume := &core.PersistentVolume{ObjectMeta: named("", name), Spec: core.PersistentVolumeSpec{
		AccessModes: []core.PersistentVolumeAccessMode{core.ReadWriteOnce},
		PersistentVolumeSource: core.PersistentVolumeSource{CSI: &core.CSIPersistentVolumeSource{
			Driver: pv.Driver, NodeStageSecretRef: &core.SecretReference{Namespace: "ns", Name: "chap"},
			VolumeAttributes: map[string]string{"targetPortal": "192.0.2.17", "iqn": "iqn.a", "lun": fmt.Sprint(lun)},
		}},
	}}
	for _, change := range changes {
		change(&volume.Spec)
	}
	c.ok(c.kube.Tracker().Add(volume))
	c.ok(c.kube.Tracker().Add(&core.PersistentVolumeClaim{ObjectMeta: named("ns", name), Spec: core.PersistentVolumeClaimSpec{VolumeName: name}}))
	return core.Volume{Name: name, VolumeSource: core.VolumeSource{PersistentVolumeClaim: &core.PersistentVolumeClaimVolumeSource{ClaimName: name}}}
}

// pod mounts each volume, read-only if its name is "ro".
func (c *cluster) pod(name, optIn string, volumes ...core.Volume) {
	pod := &core.Pod{ObjectMeta: named("ns", name), Spec: core.PodSpec{NodeName: "n1", Volumes: volumes, Containers: []core.Container{{}}}}
	pod.Labels = map[string]string{OptIn: optIn}
	for _, v := range volumes {
		pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, core.VolumeMount{Name: v.Name, ReadOnly: v.Name == "ro"})
	}
	c.ok(c.kube.Tracker().Add(pod))
}

// after lets time pass, and returns what has been done meanwhile.
func (c *cluster) after(d time.Duration) (deeds string) {
	time.Sleep(d)
	synctest.Wait()
	c.set(func() { deeds, c.deeds = strings.Join(c.deeds, "; "), nil })
	return deeds
}

func (c *cluster) expect(d time.Duration, want string) {
	c.t.Helper()
	if got := c.after(d); got != want {
		c.t.Fatalf("got  %s\nwant %s", got, want)
	}
}

// told checks the reasons of the new Events, and returns their text.
func (c *cluster) told(want string) (text string) {
	c.t.Helper()
	var reasons []string
	for len(c.events.Events) > 0 {
		event := <-c.events.Events
		reasons, text = append(reasons, strings.Fields(event)[1]), text+event+"\n"
	}
	if strings.Join(reasons, " ") != want {
		c.t.Fatalf("got the events\n%swant %s", text, want)
	}
	return text
}

func (c *cluster) checkTaints(want string) {
	c.t.Helper()
	node, err := c.kube.CoreV1().Nodes().Get(c.t.Context(), "n1", meta.GetOptions{})
	c.ok(err)
	var got []string
	for _, taint := range node.Spec.Taints {
		got = append(got, taint.ToString())
	}
	if strings.Join(got, " ") != want {
		c.t.Fatalf("the taints are %v, want %s", got, want)
	}
}
