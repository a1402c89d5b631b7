package pool

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubetest "k8s.io/client-go/testing"

	"github.com/lund-storage/lund/contrib/kubernetes/internal/api"
	"github.com/lund-storage/lund/dbus/client"
)

func TestAClaimGetsTheSmallestLUNThatFitsAndOnlyOne(t *testing.T) {
	f := start(t, 8, 1, 4, 2)
	p := f.leader()

	volume := f.gets(p, "a", "3Gi", "3")
	f.gets(p, "b", "3Gi", "1")

	if volume.Spec.CSI.VolumeAttributes["wwid"] != "36001405a3" || volume.Spec.Capacity.Storage().String() != "4Gi" {
		t.Errorf("the volume is %+v", volume.Spec)
	}
	_, err := f.claim(p, "c", "3Gi")
	f.fails(err, "no free LUN has 3Gi", "sizes are: 1Gi, 2Gi;", "2 LUNs are in use")
	_, err = f.claim(f.leader(), "a", "1Gi")
	f.fails(err, "has its volume")
}

func TestALeaderThatMissesAnothersVolumeTakesTheNextLUN(t *testing.T) {
	f := start(t, 1, 1)
	f.gets(f.leader(), "a", "1Gi", "1")
	f.kube.PrependReactor("list", "persistentvolumes", func(kubetest.Action) (bool, runtime.Object, error) {
		return true, new(core.PersistentVolumeList), nil
	})
	f.class.Name = "overlapping"

	f.gets(f.leader(), "b", "1Gi", "2")
}

func TestWhichLUNsAreNeverOffered(t *testing.T) {
	attributes := func(pairs map[string]string) core.PersistentVolumeSource {
		return core.PersistentVolumeSource{CSI: &core.CSIPersistentVolumeSource{Driver: "any", VolumeAttributes: pairs}}
	}
	for name, stage := range map[string]func(*fixture){
		"with data":         func(f *fixture) { f.luns[0].Content = "data" },
		"unreadable":        func(f *fixture) { f.luns[0].Problem = "no answer" },
		"reserved":          func(f *fixture) { f.luns[0].Holder = "another host" },
		"parked, not wiped": func(f *fixture) { f.luns[0].Holder, f.luns[0].Parked = "parked", true },
		"attached here":     func(f *fixture) { f.luns[0].Volume = "db" },
		"out of range":      func(f *fixture) { f.class.Parameters["luns"] = "0, 2 - 5" },
		"named by number":   func(f *fixture) { f.writeByHand("x", attributes(map[string]string{"iqn": iqn, "lun": " 01"})) },
		"named by WWID":     func(f *fixture) { f.writeByHand("x", attributes(map[string]string{"wwid": "36001405A1"})) },
		"an extra path": func(f *fixture) {
			f.writeByHand("x", attributes(map[string]string{"iqn": "iqn.other", "lun": "1", "extra_paths": `[{"portal": "192.0.2.1", "target": "` + iqn + `"}]`}))
		},
		"in-tree": func(f *fixture) {
			f.writeByHand("x", core.PersistentVolumeSource{ISCSI: &core.ISCSIPersistentVolumeSource{IQN: iqn, Lun: 1}})
		},
		"FlexVolume": func(f *fixture) {
			f.writeByHand("x", core.PersistentVolumeSource{FlexVolume: &core.FlexPersistentVolumeSource{Options: map[string]string{"iqn": iqn, "lun": "1"}}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, 1, 2)
			stage(f)
			f.gets(f.leader(), "a", "1Gi", "2")
		})
	}
}

func TestALUNWhoseRetainedVolumeIsDeletedIsNotTakenForBlank(t *testing.T) {
	f := start(t, 1)
	p := f.leader()
	volume := f.gets(p, "a", "1Gi", "1")

	f.must(f.kube.CoreV1().PersistentVolumes().Delete(t.Context(), volume.Name, meta.DeleteOptions{}))

	_, err := f.claim(f.leader(), "b", "1Gi")
	f.fails(err, "sizes are: none", "LUN 1 has had a volume", volume.Name)
	f.must(f.kube.CoreV1().ConfigMaps(api.Namespace).Delete(t.Context(), volume.Name, meta.DeleteOptions{}))
	f.gets(f.leader(), "b", "1Gi", "1")
}

func TestALUNWhoseHandWrittenVolumeIsDeletedIsNotTakenForBlank(t *testing.T) {
	f := start(t, 1, 1)
	f.writeByHand("x", core.PersistentVolumeSource{ISCSI: &core.ISCSIPersistentVolumeSource{IQN: iqn, Lun: 1}})
	f.gets(f.leader(), "a", "1Gi", "2")

	f.must(f.kube.CoreV1().PersistentVolumes().Delete(t.Context(), "x", meta.DeleteOptions{}))

	_, err := f.claim(f.leader(), "b", "1Gi")
	f.fails(err, "LUN 1 has had a volume")
}

func TestAnEncryptedVolumeHasItsSizeBesideTheHeaderAndIsNotShared(t *testing.T) {
	f := start(t, 1, 2)
	secret := &core.Secret{ObjectMeta: meta.ObjectMeta{Name: "pool"}, Data: map[string][]byte{"passphrase": []byte("words")}}
	_, err := f.kube.CoreV1().Secrets("lund").Create(t.Context(), secret, meta.CreateOptions{})
	f.must(err)
	maps.Copy(f.class.Parameters, map[string]string{secretNameParameter: "pool", secretNamespaceParameter: "lund"})

	size := f.gets(f.leader(), "a", "1Gi", "2").Spec.Capacity.Storage().String()

	if size != "2032Mi" {
		t.Errorf("its capacity is %s", size)
	}
	f.mode = core.ReadWriteMany
	_, err = f.claim(f.leader(), "shared", "1Mi")
	f.fails(err, "no passphrase")
}

func TestALUNOnStandbyIsReadThroughAnotherPortal(t *testing.T) {
	f := start(t, 1)
	f.class.Parameters["portals"], f.standby = "192.0.2.17,192.0.2.33", "192.0.2.17:3260"
	f.gets(f.leader(), "a", "1Gi", "1")
}

func TestAClaimThatCouldNeverWriteGetsNoLUN(t *testing.T) {
	f := start(t, 1)
	f.mode = core.ReadOnlyMany
	_, err := f.claim(f.leader(), "a", "1Gi")
	f.fails(err, "one that writes")
}

func TestALeaderMakesWayOnlyAfterFailuresInARowAndBetweenWipes(t *testing.T) {
	var l lead
	for _, c := range []struct {
		first   error
		zeroing int32
		want    bool
	}{{nil, 0, false}, {errUnreachable, 0, true}, {errors.New("no free LUN"), 0, false}, {errUnreachable, 1, false}} {
		l.zeroing.Store(c.zeroing)
		l.note(nil)
		l.note(c.first)
		for range maxFailures - 1 {
			l.note(errUnreachable)
			l.note(errors.New("a mistake in a claim"))
		}
		if l.isInVain() != c.want {
			t.Errorf("wrong for %+v", c)
		}
	}
}

var errUnreachable = fmt.Errorf("cannot see the pool: %w", &client.Error{Kind: client.Unreachable})

func TestAWipeStopsWhenItsVolumeIsRescued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rescued, data := errors.New("rescued"), make([]byte, 3*chunkSize)
		began := time.Now()

		err := zeroAll(t.Context(), slow{forgetful{bytes.NewReader(data)}}, int64(len(data)), func() error { return rescued })

		if !errors.Is(err, rescued) || time.Since(began) > time.Minute {
			t.Errorf("got %v after %s", err, time.Since(began))
		}
	})
}

// slow takes a minute for each read.
type slow struct{ forgetful }

func (s slow) ReadAt(data []byte, offset int64) (int, error) {
	time.Sleep(time.Minute)
	return s.forgetful.ReadAt(data, offset)
}

func TestAMistakeInTheClassIsNamed(t *testing.T) {
	for words, parameters := range map[string]map[string]string{
		`luns is "5-1"`:               {"luns": "5-1"},
		`luns is ""`:                  {"luns": ""},
		"about one disk":              {"lun": "1"},
		`unknown option "typo"`:       {"typo": "1"},
		"reclaimPolicy: Retain":       {"exclusive": "false"},
		"give both":                   {secretNameParameter: "pool"},
		`filesystem is "etx4"`:        {fsParameter: "etx4"},
		"no LUN in the class's range": {"luns": "30-40"},
		"templates":                   {secretNameParameter: "${pvc.name}", secretNamespaceParameter: "lund"},
		`"pool" not found`:            {secretNameParameter: "pool", secretNamespaceParameter: "lund"},
	} {
		f := start(t, 1)
		maps.Copy(f.class.Parameters, parameters)
		_, err := f.claim(f.leader(), "a", "1Gi")
		f.fails(err, words)
	}
}

func (f *fixture) released(p *Provisioner) *core.PersistentVolume {
	volume := f.gets(p, "a", "1Gi", "1")
	volume.Status.Phase = core.VolumeReleased
	f.update(volume)
	f.luns[0].Holder, f.luns[0].Parked = "parked", true
	return volume
}

func TestAReleasedLUNIsZeroedStaysParkedAndIsOfferedOnce(t *testing.T) {
	f := start(t, 1)
	p := f.leader()

	err := p.Delete(t.Context(), f.released(p))

	if !errors.Is(err, errSettled) || !bytes.Equal(f.content(), make([]byte, len(oldData))) {
		t.Fatalf("it is not wiped: %v", err)
	}
	if !f.attached.Exclusive || f.attached.WWID != "36001405a1" || !slices.Equal(f.calls, []string{"Attach", "Detach wipe release=false"}) {
		t.Errorf("it did %q with %+v", f.calls, f.attached)
	}
	f.mode = core.ReadWriteMany
	_, err = f.claim(f.leader(), "shared", "1Gi")
	f.fails(err, "only after lunctl release")
	f.mode = core.ReadWriteOnce
	next := f.gets(f.leader(), "b", "1Gi", "1")
	f.must(f.kube.CoreV1().PersistentVolumes().Delete(t.Context(), next.Name, meta.DeleteOptions{}))
	_, err = f.claim(f.leader(), "c", "1Gi")
	f.fails(err, "sizes are: none")
}

func TestWhatIsNeverWiped(t *testing.T) {
	changed := func(change func(*core.PersistentVolume)) func(*fixture, *core.PersistentVolume) {
		return func(f *fixture, v *core.PersistentVolume) {
			change(v)
			f.update(v)
		}
	}
	nextTenant := changed(func(v *core.PersistentVolume) { v.UID = "next" })
	for name, stage := range map[string]func(*fixture, *core.PersistentVolume){
		"a bound volume": changed(func(v *core.PersistentVolume) { v.Status.Phase = core.VolumeBound }),
		"a retained one": changed(func(v *core.PersistentVolume) {
			v.Spec.PersistentVolumeReclaimPolicy = core.PersistentVolumeReclaimRetain
		}),
		"a hand-written":    changed(func(v *core.PersistentVolume) { v.Annotations = nil }),
		"another disk":      changed(func(v *core.PersistentVolume) { v.Spec.CSI.VolumeAttributes["wwid"] = "36001405ff" }),
		"the next tenant's": nextTenant,
		"that of a tenant who came during the attach": func(f *fixture, v *core.PersistentVolume) { f.meanwhile = func() { nextTenant(f, v) } },
		"a LUN with a second volume": func(f *fixture, _ *core.PersistentVolume) {
			f.writeByHand("rescue", core.PersistentVolumeSource{ISCSI: &core.ISCSIPersistentVolumeSource{IQN: iqn, Lun: 1}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, 1)
			p := f.leader()
			volume := f.released(p)
			stage(f, volume.DeepCopy())

			err := p.Delete(t.Context(), volume)

			_, gone := f.kube.CoreV1().PersistentVolumes().Get(t.Context(), volume.Name, meta.GetOptions{})
			if err == nil || gone != nil || !bytes.Equal(f.content(), oldData) {
				t.Errorf("the data or the volume has gone: %v, %v", err, gone)
			}
		})
	}
}

// forgetful acknowledges writes and drops them.
type forgetful struct{ *bytes.Reader }

func (forgetful) WriteAt(data []byte, _ int64) (int, error) { return len(data), nil }

func TestZerosAreReadBack(t *testing.T) {
	data := make([]byte, chunkSize+4096)
	data[len(data)-1] = 1
	start(t).fails(zeroAll(t.Context(), forgetful{bytes.NewReader(data)}, int64(len(data)), nil), "still has data after byte 4194304")
}

func TestCleanUpDetachesOnlyWipes(t *testing.T) {
	f := start(t)
	f.must(CleanUp(t.Context(), f))
	if !slices.Equal(f.calls, []string{"Detach wipe release=false"}) {
		t.Errorf("it did %q", f.calls)
	}
}
