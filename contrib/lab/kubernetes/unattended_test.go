//go:build kubernetes

package kubernetes

import (
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestAPodIsWritingAgainAfterAnOutageLongerThanRideOut(t *testing.T) {
	e := begin(t).newExample()
	e.ApplyText(strings.Replace(e.manifest("volume"), `lun: "0"`, `lun: "0"`+"\n      ride_out: 5s", 1))
	e.apply("claim", "statefulset")
	old := e.PodOn(e.Host, "db-0")
	promised := old.WaitForProgress()

	e.target.StopPortal(lab.Portal1)
	e.target.StopPortal(lab.Portal2)
	e.Host.KillFilesystem(old.Mounts()[0].Directory)
	e.target.StartPortal(lab.Portal1)
	e.target.StartPortal(lab.Portal2)

	old.WaitGone()
	pod := e.PodOn(e.Host, "db-0")
	equal(t, "whether the new pod goes on counting", pod.WaitForStart() > promised, true)
	contains(t, "the pod's events", e.Events("Pod", "db-0"), "RestartedForVolume: ", "has died")
	equal(t, "the taints", e.Kubectl("get", "node", "main", "--output=jsonpath={.spec.taints}"), "")
	written := pod.WaitForProgress()
	e.stop(pod)
	e.checkTurns(turn{"main", written})
}

func TestAPodIsWritingAgainAfterItsVolumeWasTakenAndGivenBack(t *testing.T) {
	e := begin(t).newExample()
	old := e.startOn(e.Host)
	promised := old.WaitForProgress()
	rival := e.SecondHost()
	rival.WriteFile("/run/secret", exampleSecret, 0o600)

	rival.Must("lunctl", "attach", "taken", "--target", e.target.IQN, "--portal", lab.Portal1, "--lun", "0",
		"--chap-user", "db", "--chap-secret-file", "/run/secret", "--exclusive", "--takeover", "force")
	old.WaitGone()
	rival.Must("lunctl", "detach", "taken")

	pod := e.PodOn(e.Host, "db-0")
	equal(t, "whether the new pod goes on counting", pod.WaitForStart() > promised, true)
	contains(t, "the pod's events", e.Events("Pod", "db-0"), "RestartedForVolume: ")
	written := pod.WaitForProgress()
	e.stop(pod)
	e.checkTurns(turn{"main", written})
}

func TestALUNThatIsSwappedBetweenTwoPodsIsRefused(t *testing.T) {
	e := begin(t).newExample()
	e.stop(e.startOn(e.Host))
	blank := e.NewDisk(lab.DiskSpec{})
	before := blank.Checksum()
	e.target.Map(0, blank)
	e.Host.Shell("rm /var/lib/lund-csi/*.json") // as on another node

	e.scale(1)

	contains(t, "the events", e.WaitForEvent("Pod", "db-0", "FailedMount"), "WrongDisk", "has held data on disk "+e.disk.WWID)
	equal(t, "the blank disk", blank.Checksum(), before)
	equal(t, "its reservation keys", len(blank.Reservation().Keys), 0)
	e.target.Map(0, e.disk)
	pod := e.PodOn(e.Host, "db-0")
	written := pod.WaitForProgress()
	e.stop(pod)
	e.checkTurns(turn{"main", written})
}

func TestReadOnlyManyWithAnFSGroup(t *testing.T) {
	a := begin(t)
	target := a.NewTarget(lab.TargetSpec{})
	a.Host.Shell(`files=$(mktemp -d); echo shared >"$files/note"; chown -R :2000 "$files"; chmod 750 "$files"; chmod 640 "$files/note"
		mkfs.ext4 -q -d "$files" "$1"; rm -r "$files"`, target.Disk(0).File)
	before := target.Disk(0).Checksum()
	claim := a.csiClaim("shared", target.IQN, lab.Portal1, Object{"lun": "0"}, Object{"accessModes": []string{"ReadOnlyMany"}, "volumeMode": "Filesystem"})
	claim["name"] = "data"

	a.Apply("Pod", "reader", Object{"spec": Object{
		"hostNetwork": true, "securityContext": Object{"runAsUser": 1000, "fsGroup": 2000}, "volumes": []Object{claim},
		"containers": []Object{{
			"name": "writer", "image": image, "volumeMounts": []Object{{"name": "data", "mountPath": "/data"}},
			"command": []string{"sh", "-c", `trap 'exit 0' TERM; cat /data/note; sleep 9999 & wait`},
		}},
	}})

	pod := a.PodOn(a.Host, "reader")
	a.waitUntil("the pod to read the note", func() bool { return pod.Printed() == "shared" })
	a.remove(pod)
	a.Host.WaitClean(target)
	equal(t, "the disk", target.Disk(0).Checksum(), before)
}

func TestANewPodAvoidsTheNodeThatHasLostANetwork(t *testing.T) {
	const taint, condition = "iscsi.lund.org/paths-down", "--for=condition=ISCSIPathsDown"
	e := begin(t).newExample()
	second := e.SecondNode()
	e.apply("volume", "claim")
	isAvoided := func() bool { return strings.Contains(e.taints(second), taint) }

	link := second.Link(2)
	link.Cut()

	e.waitUntil("the node to be avoided", isAvoided)
	e.Kubectl("wait", "node/second", condition)
	e.Kubectl("wait", "node/main", condition+"=false")
	// Without the taint, this would put the pod on the second node.
	preference := `      affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1,
        preference: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [second]}]}}]}}
      containers:`
	e.ApplyText(strings.Replace(e.manifest("statefulset"), "      containers:", preference, 1))
	pod := e.PodOn(e.Host, "db-0")
	pod.WaitForStart()

	e.target.StopPortal(lab.Portal2)
	e.waitUntil("the taint to go in an outage of the array", func() bool { return !isAvoided() })
	e.Kubectl("wait", "node/main", "node/second", condition)
	link.Heal()
	e.target.StartPortal(lab.Portal2)
	e.Kubectl("wait", "node/main", "node/second", condition+"=false", "--timeout=1m")
	equal(t, "the taints", e.Kubectl("get", "nodes", "--output=jsonpath={.items[*].spec.taints}"), "")
	e.stop(pod)
}
