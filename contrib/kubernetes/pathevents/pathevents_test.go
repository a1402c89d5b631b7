package pathevents

import (
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	kubetest "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/record"

	"github.com/lund-storage/lund/contrib/kubernetes/pv"
	"github.com/lund-storage/lund/dbus/client"
)

func TestEachChangeIsOneEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kube := fake.NewSimpleClientset(&core.PersistentVolume{
			ObjectMeta: meta.ObjectMeta{Name: "pv"},
			Spec:       core.PersistentVolumeSpec{ClaimRef: &core.ObjectReference{Name: "claim"}},
		})
		var away atomic.Bool
		kube.PrependReactor("get", "*", func(kubetest.Action) (bool, runtime.Object, error) { return away.Load(), nil, errors.New("away") })
		events := record.NewFakeRecorder(10)
		r := &Reporter{Kube: kube, Events: events, Host: "n1", Log: slog.New(slog.DiscardHandler)}
		r.Run(t.Context(), func(yield func(client.Event) bool) {
			labels := map[string]string{"driver": pv.Driver}
			see := func(health client.Health, up, wanted int) {
				yield(client.Event{Type: client.Changed, Volume: client.Volume{
					Name: "db", Labels: labels, State: client.StateAttached, Health: health, Reason: "why", PathsUp: up, PathsWanted: wanted,
					Mounts: []client.Mount{{Directory: "/k/pods/1/volumes/kubernetes.io~csi/pv/mount"}},
				}})
			}
			expect := func(want string) {
				t.Helper()
				time.Sleep(5 * time.Minute)
				var got []string
				for len(events.Events) > 0 {
					got = append(got, <-events.Events)
				}
				if strings.Join(got, "; ") != want {
					t.Errorf("got %q, want %q", got, want)
				}
			}
			see(client.HealthHealthy, 3, 3)
			expect("")
			see(client.HealthDown, 0, 0) // lund has just started
			expect("")
			see(client.HealthDegraded, 2, 3)
			see(client.HealthDegraded, 1, 3)
			expect("Warning PathLost On n1 the volume is degraded: why")
			see(client.HealthDegraded, 1, 3)
			expect("")
			see(client.HealthDegraded, 2, 3)
			expect("Normal PathRegained On n1 the volume is degraded: why")
			away.Store(true)
			see(client.HealthHealthy, 3, 3)
			expect("")
			away.Store(false)
			expect("Normal PathRegained On n1 all 3 paths work")
			see(client.HealthFenced, 0, 3)
			expect("Warning VolumeFenced On n1 the volume is fenced: why")
			labels = nil
			see(client.HealthDown, 0, 3)
			expect("")
		})
	})
}
