package pins

import (
	"errors"
	"log/slog"
	"os"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	kubetest "k8s.io/client-go/testing"

	"github.com/lund-storage/lund/contrib/kubernetes/pv"
	"github.com/lund-storage/lund/dbus/client"
)

var disk = client.Disk{Target: "iqn.2026-01.org.example:db"}

func clusterWith(uid types.UID) *fake.Clientset {
	source := core.PersistentVolumeSource{CSI: &core.CSIPersistentVolumeSource{Driver: pv.Driver, VolumeHandle: "db"}}
	return fake.NewSimpleClientset(&core.PersistentVolume{
		ObjectMeta: meta.ObjectMeta{Name: "any", UID: uid}, Spec: core.PersistentVolumeSpec{PersistentVolumeSource: source},
	})
}

func newNode(t *testing.T, kube kubernetes.Interface) *Store {
	return &Store{Dir: t.TempDir(), Kube: kube, Log: slog.New(slog.DiscardHandler)}
}

func find(t *testing.T, s *Store, d client.Disk, want string) *Pin {
	t.Helper()
	pin, err := s.Find(t.Context(), "db", d)
	if err != nil || pin.WWID != want {
		t.Fatalf("got %+v and %v, want %q", pin, err, want)
	}
	return pin
}

func save(t *testing.T, s *Store, wwid string) {
	t.Helper()
	err := find(t, s, disk, "").Save(t.Context(), wwid)
	if err != nil {
		t.Fatal(err)
	}
}

func TestWithoutCredentialsANodeRemembersUntilTheVolumeNamesAnotherDisk(t *testing.T) {
	node := newNode(t, nil)
	save(t, node, "3600a")

	find(t, node, disk, "3600a")
	find(t, node, client.Disk{Target: disk.Target, Connection: client.Connection{WWID: "3600a"}}, "3600a")
	find(t, node, client.Disk{Target: disk.Target, Connection: client.Connection{WWID: "3600b"}}, "")
	find(t, node, client.Disk{Target: disk.Target, LUN: 1}, "")
}

func TestEveryNodeKnowsAPinForAsLongAsItsVolumeExists(t *testing.T) {
	kube := clusterWith("first")
	node := newNode(t, kube)
	rival := find(t, newNode(t, kube), disk, "")
	save(t, node, "3600a")

	find(t, newNode(t, kube), disk, "3600a")
	err := rival.Save(t.Context(), "3600b")
	if err == nil || !strings.Contains(err.Error(), "3600a") {
		t.Errorf("a second disk was pinned: %v", err)
	}
	node.Kube = clusterWith("second")
	find(t, node, disk, "")
}

func TestAnAPIThatFailsStopsOnlyAVolumeThatTheNodeDoesNotKnow(t *testing.T) {
	kube := clusterWith("first")
	node := newNode(t, kube)
	save(t, node, "3600a")
	failure := errors.New("no answer")
	kube.PrependReactor("*", "*", func(kubetest.Action) (bool, runtime.Object, error) { return true, nil, failure })

	find(t, node, disk, "3600a")
	_, err := newNode(t, kube).Find(t.Context(), "db", disk)
	if !errors.Is(err, failure) {
		t.Errorf("a node that cannot ask got %v", err)
	}
	failure = apierrors.NewForbidden(core.Resource("persistentvolumes"), "", failure) // as with the first release's roles
	save(t, newNode(t, kube), "3600a")
}

func TestADamagedPinIsNotTakenForNone(t *testing.T) {
	node := newNode(t, nil)
	err := os.WriteFile(string(fileFor(node.Dir, "db", disk)), []byte("{"), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	_, err = node.Find(t.Context(), "db", disk)
	if err == nil || !strings.Contains(err.Error(), node.Dir) {
		t.Errorf("got %v", err)
	}
}
