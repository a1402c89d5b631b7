package failover

import (
	"errors"
	"strings"
	"testing"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubetest "k8s.io/client-go/testing"

	"github.com/lund-storage/lund/dbus/client"
)

const fenceOne = "fence 0u from c0de, force false"

func TestADeadNodesPodIsFencedThenDeleted(t *testing.T) {
	inCluster(t, func(c *cluster) {
		scratch := core.Volume{Name: "tmp", VolumeSource: core.VolumeSource{EmptyDir: &core.EmptyDirVolumeSource{}}}
		shared := core.Volume{Name: "ro", VolumeSource: core.VolumeSource{NFS: &core.NFSVolumeSource{}}}
		c.pod("db", "true", c.volume(0), c.volume(1), scratch, shared)
		c.pod("other", "", c.volume(2))
		c.expect(time.Hour, "")

		c.silence(true)
		c.expect(29*time.Second, "")
		c.expect(2*time.Second, "fence 0u+1u from c0de, force false; patch; delete db in 0s")
		c.expect(time.Hour, "")
		c.told("Fencing Fenced NodeFenced FailedOver")
		c.checkTaints("theirs " + Fenced + ":NoSchedule")

		c.silence(false)
		c.expect(25*time.Second, "")
		c.silence(true)
		c.expect(time.Minute, "")
		c.silence(false)
		c.expect(25*time.Second, "")
		c.expect(time.Minute, "patch")
		c.told("NodeReturned")
		c.checkTaints("theirs")
	})
}

func TestNothingMovesUntilTheFenceSucceeds(t *testing.T) {
	for kind, reasons := range map[client.Kind]string{
		client.Reserved: "Fencing FailoverRefused",
		client.Timeout:  "Fencing FenceFailed Fencing FenceFailed", // once from each host
	} {
		inCluster(t, func(c *cluster) {
			c.pod("db", "true", c.volume(0))
			c.set(func() { c.silent, c.answer = true, &client.Error{Kind: kind} })
			if deeds := c.after(10 * time.Minute); strings.Count(deeds, fenceOne) < 10 || strings.Trim(strings.ReplaceAll(deeds, fenceOne, ""), "; ") != "" {
				t.Fatalf("got %s", deeds)
			}
			c.told(reasons)

			c.set(func() { c.answer = nil })
			c.expect(time.Minute, fenceOne+"; patch; delete db in 0s")
		})
	}
}

func TestALeaderThatCannotFenceMakesWay(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.pod("db", "true", c.volume(0))
		c.set(func() { c.silent, c.unable = true, "a" })
		c.expect(time.Minute, fenceOne+"; "+fenceOne+"; patch; delete db in 0s")
	})
}

func TestAStopWaitsForAMove(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.pod("db", "true", c.volume(0))
		c.silence(true)
		c.expect(20*time.Second, "")
		c.stop()
		c.expect(0, fenceOne+"; patch; delete db in 0s")
	})
}

func TestAStalledWatchIsNoDeadNode(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.pod("db", "true", c.volume(0))
		c.silence(true)
		c.kube.PrependReactor("get", "leases", func(a kubetest.Action) (bool, runtime.Object, error) {
			return a.GetNamespace() == core.NamespaceNodeLease, renewed(), nil
		})
		c.expect(time.Hour, "")
	})
}

func TestAFencedPodGoesEvenIfTheNodeReturnsAndTheAPIStumbles(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.pod("db", "true", c.volume(0))
		failures := 3
		c.kube.PrependReactor("patch", "nodes", func(kubetest.Action) (bool, runtime.Object, error) {
			failures--
			return failures >= 0, nil, errors.New("away")
		})
		c.silence(true)
		c.expect(17*time.Second, "")
		c.silence(false)
		c.expect(20*time.Second, fenceOne+"; patch; delete db in 0s")
	})
}

func TestPodsThatShareAVolumeMoveTogether(t *testing.T) {
	inCluster(t, func(c *cluster) {
		first, second := c.volume(0), c.volume(1)
		c.pod("a", "true", first)
		c.pod("b", "true", second)
		c.pod("c", "true", first, second)
		c.silence(true)
		deeds := c.after(time.Hour)
		if !strings.HasPrefix(deeds, "fence 0u+1u from c0de, force false; patch; ") || strings.Count(deeds, "delete") != 3 {
			t.Fatalf("got %s", deeds)
		}
	})
}

func TestWhatKeepsAPodInPlace(t *testing.T) {
	with := func(key, value string) func(*core.PersistentVolumeSpec) {
		return func(s *core.PersistentVolumeSpec) { s.CSI.VolumeAttributes[key] = value }
	}
	beside := func(change func(*core.PersistentVolumeSpec)) func(*cluster) {
		return func(c *cluster) { c.pod("db", "true", c.volume(0), c.volume(1, change)) }
	}
	for _, test := range []struct {
		why   string
		setUp func(*cluster)
	}{
		{"v1 of ns/db is writable", beside(with("exclusive", "false"))},
		{"v1 of ns/db is writable", beside(func(s *core.PersistentVolumeSpec) { s.CSI.Driver = "other" })},
		{"v1 of ns/db is writable", beside(func(s *core.PersistentVolumeSpec) { s.AccessModes[0] = core.ReadWriteMany })},
		{"v1 of ns/db is writable", beside(func(s *core.PersistentVolumeSpec) {
			s.AccessModes[0], s.VolumeMode, s.MountOptions = core.ReadWriteMany, new(core.PersistentVolumeBlock), []string{"ro"}
		})},
		{"log in as one", beside(with("initiatorName", "iqn.all"))},
		{"forbids a takeover", beside(with("takeover", "never"))},
		{"option lun", beside(with("lun", "one"))},
		{"option readOnly", beside(with("readOnly", "perhaps"))},
		{`"gone" not found`, beside(func(s *core.PersistentVolumeSpec) { s.CSI.NodeStageSecretRef.Name = "gone" })},
		{"host of ns/db is writable", func(c *cluster) {
			c.pod("db", "true", c.volume(0), core.Volume{Name: "host", VolumeSource: core.VolumeSource{HostPath: &core.HostPathVolumeSource{}}})
		}},
		{"no exclusive volume", func(c *cluster) { c.pod("db", "true", c.volume(0, with("readOnly", "true"))) }},
		{"ns/backup shares a volume", func(c *cluster) {
			v := c.volume(0, with("chapAuthSession", "true"))
			c.pod("backup", "false", v)
			c.pod("db", "true", v)
		}},
		{"HostId is unknown", func(c *cluster) {
			c.pod("db", "true", c.volume(0))
			c.ok(c.kube.StorageV1().CSINodes().Delete(c.t.Context(), "n1", meta.DeleteOptions{}))
		}},
	} {
		t.Run(test.why, func(t *testing.T) {
			inCluster(t, func(c *cluster) {
				test.setUp(c)
				c.silence(true)
				c.expect(10*time.Minute, "")
				if text := c.told("FailoverBlocked"); !strings.Contains(text, test.why) {
					c.t.Errorf("got %s", text)
				}
			})
		})
	}
}
