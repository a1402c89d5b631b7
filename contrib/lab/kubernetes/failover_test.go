//go:build kubernetes

package kubernetes

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

const fencedTaint = "iscsi.lund.org/fenced"

func (a admin) taints(node *lab.SecondHost) string {
	a.t.Helper()
	return a.Kubectl("get", "node", node.Name(), "--output=jsonpath={.spec.taints[*].key}")
}

// waitForMove returns the example's pod on the main node, once it has written.
func (e example) waitForMove(from *lab.SecondHost) *Pod {
	e.t.Helper()
	pod := e.PodOn(e.Host, "db-0")
	pod.WaitForStart()
	contains(e.t, "the events", e.Events("Pod", "db-0"), "Fencing: ", "Fenced: Node second", "FailedOver: ")
	taints := e.taints(from)
	contains(e.t, "the taints", taints, fencedTaint)
	equal(e.t, "the node is out of service", strings.Contains(taints, "out-of-service"), false)
	return pod
}

func (e example) waitForReturn(node *lab.SecondHost, old *Pod) {
	e.t.Helper()
	old.WaitGone()
	node.WaitClean(e.target)
	e.Within(patience, "the taint to go", func() error {
		if taints := e.taints(node); strings.Contains(taints, fencedTaint) {
			time.Sleep(2 * time.Second) // kubectl is dear, and the guests need the CPU
			return fmt.Errorf("the node has %s", taints)
		}
		return nil
	})
}

// One story, since a second node takes minutes to set up.
func TestANodeThatIsCutOffKeepsItsPodAndADeadOneLosesIt(t *testing.T) {
	e := begin(t).newExample()
	second := e.SecondNode()
	old := e.startOn(second.Host)

	heal := e.CutFromAPI(second.Host)
	rival := e.NewPod("rival", Object{"persistentVolumeClaim": Object{"claimName": "db"}})
	e.WaitForEvent("Pod", old.Name, "FailoverRefused")
	contains(t, "the rival's events", e.WaitForEvent("Pod", rival.Name, "FailedMount"), "Reserved")
	old.WaitForProgress()
	equal(t, "the pod", e.PodOn(second.Host, "db-0").UID, old.UID)
	equal(t, "the node has lund's taint", strings.Contains(e.taints(second), fencedTaint), false)
	e.remove(rival)
	heal()
	e.Kubectl("wait", "node/second", "--for=condition=Ready", fmt.Sprint("--timeout=", patience))

	promised := old.WaitForProgress()
	second.PowerLoss()
	moved := e.waitForMove(second)

	second.Boot()
	e.waitForReturn(second, old)
	written := moved.WaitForProgress()
	e.stop(moved)
	e.checkTurns(turn{"second", promised}, turn{"main", written})
}

func TestAFrozenNodeLandsNoWriteAfterTheMove(t *testing.T) {
	e := begin(t).newExample()
	second := e.SecondNode()
	old := e.startOn(second.Host)
	promised := old.WaitForProgress()

	second.Freeze()
	moved := e.waitForMove(second)
	// With the new pod stopped, any change on the disk is the old one's.
	written := moved.WaitForProgress()
	e.stop(moved)
	before := e.disk.Checksum()
	second.Thaw()

	e.waitForReturn(second, old)
	contains(t, "lund's journal on the old node", second.Journal("--unit=lund"), "fenced")
	equal(t, "the disk", e.disk.Checksum(), before)
	e.checkTurns(turn{"second", promised}, turn{"main", written})
}

// failOver cuts the power as soon as the pod has started, when kubelet's own files are not yet on disk.
// It returns the time until the first write on the other node, and ends once the node is back and clean.
func (e example) failOver(second *lab.SecondHost) time.Duration {
	e.t.Helper()
	old := e.startOn(second.Host)
	began := time.Now()
	second.PowerLoss()
	moved := e.PodOn(e.Host, "db-0")
	moved.WaitForStart()
	took := time.Since(began)

	second.Boot()
	e.stop(moved)
	e.waitForReturn(second, old)
	e.Kubectl("delete", "statefulset", "db")
	return took
}

func TestANodeThatLosesPowerAsItsPodStartsKeepsNothingOfIt(t *testing.T) {
	e := begin(t).newExample()
	t.Log("from power loss to the first new write:", e.failOver(e.SecondNode()).Round(time.Second))
}

// BenchmarkFailover reports the time from the loss of power to the first write on the other node.
func BenchmarkFailover(b *testing.B) {
	e := begin(b).newExample()
	second := e.SecondNode()
	var times []time.Duration
	var total time.Duration
	for b.Loop() {
		took := e.failOver(second)
		times, total = append(times, took.Round(time.Second)), total+took
	}
	b.ReportMetric(float64(total)/float64(len(times)), "ns/op")
	b.Log("from power loss to the first new write:", times)
}
