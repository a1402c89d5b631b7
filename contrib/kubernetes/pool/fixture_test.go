package pool

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"
	storage "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	kubetest "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v13/controller"

	"github.com/lund-storage/lund/dbus/client"
)

const iqn = "iqn.2026-01.org.example:pool"

// fixture is a cluster, and a lund whose every attach gives the same file.
type fixture struct {
	t       *testing.T
	kube    *fake.Clientset
	class   *storage.StorageClass
	luns    []client.LUN
	file    string
	mode    core.PersistentVolumeAccessMode
	standby string // a portal that can read no LUN

	attached  client.AttachOptions
	calls     []string
	meanwhile func() // runs during an attach
}

var oldData = bytes.Repeat([]byte("old data"), chunkSize/4+512)

func start(t *testing.T, gibibytes ...uint64) *fixture {
	f := &fixture{t: t, kube: fake.NewSimpleClientset(), file: filepath.Join(t.TempDir(), "disk"), mode: core.ReadWriteOnce, meanwhile: func() {}}
	f.class = &storage.StorageClass{
		ObjectMeta: meta.ObjectMeta{Name: "pool", UID: "class"},
		Parameters: map[string]string{"iqn": iqn, "portals": "192.0.2.17", "luns": "1-9"},
	}
	for i, size := range gibibytes {
		f.luns = append(f.luns, client.LUN{LUN: uint64(i + 1), Size: size << 30, WWID: fmt.Sprint("36001405a", i+1), Content: "blank"})
	}
	created := 0
	f.kube.PrependReactor("create", "persistentvolumes", func(action kubetest.Action) (bool, runtime.Object, error) {
		created++
		action.(kubetest.CreateAction).GetObject().(*core.PersistentVolume).UID = types.UID(fmt.Sprint(created))
		return false, nil, nil
	})
	f.must(os.WriteFile(f.file, oldData, 0o600))
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) fails(err error, words ...string) {
	f.t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			f.t.Fatalf("got %v, want %q", err, word)
		}
	}
}

// leader returns a provisioner that has just started.
func (f *fixture) leader() *Provisioner {
	return &Provisioner{Kube: f.kube, Lund: f, Events: new(record.FakeRecorder), Log: slog.New(slog.DiscardHandler)}
}

func (f *fixture) LUNs(_ context.Context, target client.Target, _ client.DiscoverOptions) ([]client.LUN, error) {
	luns := slices.Clone(f.luns)
	if target.Portals[0] == f.standby {
		for i := range luns {
			luns[i].Content, luns[i].Problem = "", "on standby"
		}
	}
	return luns, nil
}

func (f *fixture) Attach(_ context.Context, _, _ string, _ []string, _ uint64, options client.AttachOptions) (string, error) {
	f.attached, f.calls = options, append(f.calls, "Attach")
	f.meanwhile()
	return f.file, nil
}

func (f *fixture) Detach(_ context.Context, name string, options client.DetachOptions) error {
	f.calls = append(f.calls, fmt.Sprint("Detach ", name[:4], " release=", options.Release))
	return nil
}

func (*fixture) Volumes(context.Context) ([]client.Volume, error) {
	return []client.Volume{{Name: "data"}, {Name: "wipe-x", Labels: map[string]string{wipeLabel: wipeLabelValue}}}, nil
}

func (f *fixture) claim(p *Provisioner, name, size string) (*core.PersistentVolume, error) {
	claim := &core.PersistentVolumeClaim{ObjectMeta: meta.ObjectMeta{Name: name, UID: types.UID(name)}}
	claim.Spec.AccessModes, claim.Spec.VolumeMode = []core.PersistentVolumeAccessMode{f.mode}, new(core.PersistentVolumeBlock)
	claim.Spec.Resources.Requests = core.ResourceList{core.ResourceStorage: resource.MustParse(size)}
	volume, _, err := p.Provision(f.t.Context(), controller.ProvisionOptions{StorageClass: f.class, PVName: "pvc-" + name, PVC: claim})
	return volume, err
}

// gets checks which LUN a claim is given, and returns its volume as the API has it.
func (f *fixture) gets(p *Provisioner, name, size, lun string) *core.PersistentVolume {
	f.t.Helper()
	volume, err := f.claim(p, name, size)
	f.must(err)
	if volume.Spec.CSI.VolumeAttributes["lun"] != lun {
		f.t.Fatalf("%s got %v, want LUN %s", name, volume.Spec.CSI.VolumeAttributes, lun)
	}
	volume, err = f.kube.CoreV1().PersistentVolumes().Get(f.t.Context(), volume.Name, meta.GetOptions{})
	f.must(err)
	return volume
}

func (f *fixture) update(volume *core.PersistentVolume) {
	f.t.Helper()
	_, err := f.kube.CoreV1().PersistentVolumes().Update(f.t.Context(), volume, meta.UpdateOptions{})
	f.must(err)
}

func (f *fixture) writeByHand(name string, source core.PersistentVolumeSource) {
	f.t.Helper()
	volume := &core.PersistentVolume{ObjectMeta: meta.ObjectMeta{Name: name}, Spec: core.PersistentVolumeSpec{PersistentVolumeSource: source}}
	_, err := f.kube.CoreV1().PersistentVolumes().Create(f.t.Context(), volume, meta.CreateOptions{})
	f.must(err)
}

func (f *fixture) content() []byte {
	f.t.Helper()
	data, err := os.ReadFile(f.file)
	f.must(err)
	return data
}
