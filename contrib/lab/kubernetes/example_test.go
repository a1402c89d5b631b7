//go:build kubernetes

package kubernetes

import (
	"fmt"
	"strings"

	"github.com/lund-storage/lund/contrib/lab"
)

// example is the package's example, on a LUN of the lab.
type example struct {
	admin
	target *lab.Target
	disk   *lab.Disk
}

// newExample makes the target that the example names, and applies its Secret.
func (a admin) newExample() example {
	a.t.Helper()
	target := a.NewTarget(lab.TargetSpec{
		IQN: "iqn.2026-01.org.example:db", Portals: []string{lab.Portal1, lab.Portal2}, CHAP: lab.CHAP{User: "db", Secret: exampleSecret},
	})
	e := example{a, target, target.Disk(0)}
	e.apply("secret")
	return e
}

const exampleSecret = "a-long-secret"

// manifest returns an installed file with what the lab forces changed: the namespace, the size, the image and the lack of a pod network.
func (e example) manifest(name string) string {
	e.t.Helper()
	return e.installed("example/"+name, e.disk.Size)
}

func (a admin) installed(name string, size int64) string {
	a.t.Helper()
	return strings.NewReplacer(
		"namespace: default", "namespace: "+a.Namespace,
		"storage: 1Gi", fmt.Sprint("storage: ", size),
		"image: busybox", "image: "+image,
		"      containers:", "      hostNetwork: true\n      containers:",
	).Replace(a.Host.ReadFile(Manifests + name + ".yaml"))
}

func (e example) apply(names ...string) {
	e.t.Helper()
	for _, name := range names {
		e.ApplyText(e.manifest(name))
	}
}

// startOn applies the rest of the example, and returns its pod once that writes.
func (e example) startOn(node *lab.Host) *Pod {
	e.t.Helper()
	if node != e.Host {
		e.Kubectl("cordon", e.Host.Name())
		defer e.Kubectl("uncordon", e.Host.Name())
	}
	e.apply("volume", "claim", "statefulset")
	pod := e.PodOn(node, "db-0")
	pod.WaitForStart()
	return pod
}

func (e example) scale(replicas int) {
	e.t.Helper()
	e.Kubectl("scale", "statefulset", "db", fmt.Sprint("--replicas=", replicas))
}

// stop scales the example down, and waits for a node to be rid of it.
func (e example) stop(pod *Pod) {
	e.t.Helper()
	e.scale(0)
	pod.WaitGone()
	pod.node.WaitClean(e.target)
}

// checkLog reads the log from the array, where it must be on a sound filesystem that is not mounted.
// It checks that the numbers run from 1 without a gap, and returns how many each node wrote, in their turns.
func (e example) checkLog() (turns []turn) {
	e.t.Helper()
	e.Host.Must("e2fsck", "-fn", e.disk.File)
	for i, line := range strings.Split(e.Host.Must("debugfs", "-R", "cat /log", e.disk.File), "\n") {
		number, node, _ := strings.Cut(line, " ")
		equal(e.t, "the number of the next record", number, fmt.Sprint(i+1))
		if len(turns) == 0 || turns[len(turns)-1].node != node {
			turns = append(turns, turn{node: node})
		}
		turns[len(turns)-1].last = i + 1
	}
	return turns
}

// turn is a run of records from one node.
type turn struct {
	node string
	last int
}

// checkTurns checks that the log has just these turns, each at least as long as its pod was promised.
func (e example) checkTurns(promised ...turn) {
	e.t.Helper()
	turns := e.checkLog()
	equal(e.t, fmt.Sprint("the number of turns in ", turns), len(turns), len(promised))
	for i, want := range promised {
		if turns[i].node != want.node || turns[i].last < want.last {
			e.t.Fatalf("the log has %v, but the pods were promised %v", turns, promised)
		}
	}
}
