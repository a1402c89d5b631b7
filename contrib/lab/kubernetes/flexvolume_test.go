//go:build kubernetes

package kubernetes

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestDataOutlivesItsPod(t *testing.T) {
	a := begin(t)
	target := a.newTarget(0)
	disk, claim := target.Disk(0), a.claim(target, 0)

	first := a.NewPod("first", claim)
	first.WaitForProgress()
	a.waitFor(disk, "healthy 2/2")
	a.checkUsers(disk, first)
	written := first.WaitForProgress()

	a.remove(first)
	a.checkClean(target)

	second := a.NewPod("second", claim)
	second.WaitForProgress()
	checkFound(t, second, first, written)

	a.remove(second)
	a.checkClean(target)
	a.checkKept(chap.Secret)
}

func TestRestartsSpareAWritingPodAndForgetNoDeletedOne(t *testing.T) {
	a := begin(t)
	target := a.newTarget(0, 1, 2)
	stays := a.NewPod("stays", inline(target, 0))
	deleted := a.NewPod("deleted", inline(target, 1))
	forced := a.NewPod("forced", inline(target, 2))
	for lun, pod := range []*Pod{stays, deleted, forced} {
		pod.WaitForProgress()
		a.waitFor(target.Disk(lun), "healthy 2/2")
	}
	mounts, sessions := stays.Mounts(), a.Host.SessionIDs(target.IQN)

	a.StopKubelet()
	deleted.Delete()
	forced.Delete("--force") // kubelet will find nothing of this one but its directory
	a.Host.Must("systemctl", "restart", "lund")
	stays.WaitForProgress()
	a.checkAttached(target.Disk(0), target.Disk(1), target.Disk(2))
	a.StartKubelet()

	deleted.WaitGone()
	forced.WaitGone()
	// kubelet unmounts a forgotten pod before it kills the container, so lund must finish this detach by itself.
	a.Eventually("the detach of the forced pod's volume", func() error {
		if v, ok := a.volumes()[target.Disk(2).WWID]; ok {
			return fmt.Errorf("it is %+v", v)
		}
		return nil
	})
	a.checkAttached(target.Disk(0))

	// By now kubelet has unmounted all that it means to.
	stays.WaitForProgress()
	equal(t, "the phase", stays.Phase(), "Running")
	equal(t, "the mounts", stays.Mounts(), mounts)
	equal(t, "the sessions", a.Host.SessionIDs(target.IQN), sessions)
	a.checkUsers(target.Disk(0), stays)
	// A container keeps its own copy of a mount, and the kernel reuses mount ids, so ask kubelet too.
	unmounts := a.Host.Journal("--unit=kubelet", "--grep=UnmountVolume started")
	contains(t, "kubelet's unmounts", unmounts, deleted.UID, forced.UID)
	if strings.Contains(unmounts, stays.UID) {
		t.Fatalf("kubelet unmounted the pod that stays, %s:\n%s", stays.UID, unmounts)
	}

	a.remove(stays)
	a.checkClean(target)
}

func TestAPodStartsWithOnePortalDownAndLaterHasBoth(t *testing.T) {
	a := begin(t)
	target := a.newTarget(0)
	a.Host.Link(1).Cut() // the way to targetPortal

	pod := a.NewPod("writer", inline(target, 0))
	pod.WaitForProgress()
	a.waitFor(target.Disk(0), "degraded 1/2")

	a.Host.Link(1).Heal()
	a.waitFor(target.Disk(0), "healthy 2/2")
	a.checkUsers(target.Disk(0), pod)
	pod.WaitForProgress()

	a.remove(pod)
	a.checkClean(target)
}

// Every pod here calls its volume "data".
func TestAVolumeIsItsLUNAndNotItsName(t *testing.T) {
	a := begin(t)
	target := a.newTarget(0, 1)

	first, stranger := a.NewPod("first", inline(target, 0)), a.NewPod("stranger", inline(target, 1))
	stranger.WaitForProgress()
	written := first.WaitForProgress()
	second := a.NewPod("second", inline(target, 0))
	second.WaitForProgress()

	a.checkUsers(target.Disk(0), first, second)
	a.checkUsers(target.Disk(1), stranger)
	checkFound(t, second, first, written)
	equal(t, "what the second pod found of the stranger", second.Found()[stranger.Name], "")

	a.remove(first, stranger)
	a.checkAttached(target.Disk(0))
	a.checkUsers(target.Disk(0), second)
	second.WaitForProgress()

	a.remove(second)
	a.checkClean(target)
}

func TestAWrongSecretIsExplainedAndNotShown(t *testing.T) {
	a := begin(t)
	target := a.newTarget(0)
	wrong := lab.CHAP{User: chap.User, Secret: "the-wrong-secret"}
	a.storeSecret(wrong)

	pod := a.NewPod("writer", inline(target, 0))
	event := a.WaitForEvent("Pod", pod.Name, "FailedMount")
	t.Log(event)
	contains(t, "the event", event, "AuthenticationFailed", target.IQN)
	equal(t, "the phase", pod.Phase(), "Pending")

	a.storeSecret(chap)
	pod.WaitForProgress()
	a.checkUsers(target.Disk(0), pod)

	a.remove(pod)
	a.checkClean(target)
	contains(t, "kubelet's log", a.Host.Journal("--unit=kubelet"), "AuthenticationFailed")
	a.checkKept(wrong.Secret, chap.Secret)
}
