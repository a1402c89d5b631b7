//go:build kubernetes

package kubernetes

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestCSISanity(t *testing.T) {
	a := begin(t)
	binary, err := lab.ReadCheckout("build/sanity")
	if err != nil {
		t.Fatal(err)
	}
	a.Host.Install("sanity", binary)
	target := a.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	// These are csi-driver-iscsi's attributes.
	attributes := Object{
		"targetPortal": lab.Portal1, "portals": `["` + lab.Portal2 + `"]`, "iqn": target.IQN, "lun": "0",
		"iscsiInterface": "default", "discovery": "true", "discoveryCHAPAuth": "false", "sessionCHAPAuth": "false",
	}
	for _, access := range []string{"mount", "block"} {
		out := a.Host.Must("sanity", "-socket=/var/lib/kubelet/plugins_registry/iscsi.lund.org.sock",
			"-access="+access, "-attributes="+attributes.String(), fmt.Sprint("-size=", target.Disk(0).Size))
		t.Log(access, regexp.MustCompile(`Ran \d+ of .*\n.*`).FindString(out))
		contains(t, "the result", out, "29 Passed | 0 Failed")
		a.checkClean(target)
	}
}

func TestTheExampleOutlivesARestartGrowsAndReportsItsPaths(t *testing.T) {
	e := begin(t).newExample()
	pod := e.startOn(e.Host)
	e.waitFor(e.disk, "healthy 2/2")
	equal(t, "the keys on the LUN", len(e.disk.Reservation().Keys), 2)
	mounts, sessions := pod.Mounts(), e.Host.SessionIDs(e.target.IQN)

	e.Host.Must("systemctl", "restart", "lund-csi", "lund")
	e.Until("kubelet to register the driver again", func() bool {
		since := e.Host.Must("systemctl", "show", "--value", "--property=InvocationID", "lund-csi")
		return strings.Contains(e.Host.Journal("_SYSTEMD_INVOCATION_ID="+since), "registered with kubelet")
	})
	pod.WaitForProgress()
	equal(t, "the mounts", pod.Mounts(), mounts)
	equal(t, "the sessions", e.Host.SessionIDs(e.target.IQN), sessions)

	e.target.StopPortal(lab.Portal2)
	e.Host.Link(2).Down()
	contains(t, "the claim's events", e.WaitForEvent("PersistentVolumeClaim", "db", "PathLost"), "On main", lab.Portal2)
	e.Host.Link(2).Up()
	e.target.StartPortal(lab.Portal2)
	e.WaitForEvent("PersistentVolumeClaim", "db", "PathRegained")

	size := func() int64 {
		bytes, _ := strconv.ParseInt(e.Host.Shell(`df --block-size=1 --output=size "$1" | tail -n 1`, mounts[0].Directory), 10, 64)
		return bytes
	}
	small := e.disk.Size
	e.disk.Resize(3 * small)
	grown := Object{"storage": fmt.Sprint(e.disk.Size)}
	e.Kubectl("patch", "pv", "db", "--patch", Object{"spec": Object{"capacity": grown}}.String())
	e.Kubectl("patch", "pvc", "db", "--patch", Object{"spec": Object{"resources": Object{"requests": grown}}}.String())
	e.Kubectl("annotate", "pod", pod.Name, "look=now") // spares the minute until kubelet's next look
	e.Within(patience, "the claim to grow", func() error {
		if got := e.Kubectl("get", "pvc", "db", "--output=jsonpath={.status.capacity.storage}"); got != fmt.Sprint(e.disk.Size) && got != "96Mi" {
			return fmt.Errorf("it has %s", got)
		}
		return nil
	})
	if size() < 2*small {
		t.Fatalf("the filesystem has only %d bytes", size())
	}

	// As "kubeadm reset" does, before it empties the directory.
	e.Host.Must("umount", mounts[0].Directory)
	e.Until("lund to give the mount up", func() bool { return strings.Contains(e.Host.Must("lunctl", "status", "db", "--json"), `"dormant"`) })

	written := pod.WaitForProgress()
	e.stop(pod)
	e.checkTurns(turn{"main", written})
	e.checkKept(exampleSecret)
}

// csiClaim is a LUN of a target without CHAP, with some fields of its PersistentVolume given.
func (a admin) csiClaim(name, iqn, portal string, attributes, fields Object) Object {
	a.t.Helper()
	size := Object{"storage": lab.DefaultSize}
	attributes["iqn"], attributes["targetPortal"] = iqn, portal
	fields["volumeName"], fields["resources"] = name, Object{"requests": size}
	a.Apply("PersistentVolumeClaim", name, Object{"spec": fields})
	a.Apply("PersistentVolume", name, Object{"spec": Object{
		"accessModes": fields["accessModes"], "volumeMode": fields["volumeMode"], "capacity": size,
		"claimRef": Object{"name": name, "namespace": a.Namespace},
		"csi":      Object{"driver": "iscsi.lund.org", "volumeHandle": name, "volumeAttributes": attributes},
	}})
	return Object{"persistentVolumeClaim": Object{"claimName": name}}
}

func TestARawBlockPodAndATargetThatCannotFence(t *testing.T) {
	a := begin(t)
	target, tgt := a.NewTarget(lab.TargetSpec{}), a.NewTgtTarget()
	once := []string{"ReadWriteOnce"}
	raw := a.csiClaim("raw", target.IQN, lab.Portal1, Object{"lun": "0"}, Object{"accessModes": once, "volumeMode": "Block"})
	unfenced := a.csiClaim("unfenced", tgt.IQN, tgt.Portals[0], Object{"lun": "1"}, Object{"accessModes": once, "volumeMode": "Filesystem"})

	refused := a.NewPod("refused", unfenced)
	pod := a.NewScriptPod("raw", raw, Object{"volumeDevices": []Object{{"name": "data", "devicePath": "/dev/data"}}},
		`trap 'exit 0' TERM; echo "from $1" | dd of=/dev/data conv=fsync status=none && echo wrote 1; sleep 9999 & wait`)

	pod.WaitForStart()
	equal(t, "the start of the LUN", target.Disk(0).Read(0, 9), "from raw\n")
	equal(t, "the keys on the LUN", len(target.Disk(0).Reservation().Keys), 1)
	// The driver finds kubelet's file from the staging path, to sync it.
	a.Host.Shell(`cd /var/lib/kubelet/plugins/kubernetes.io/csi/volumeDevices; test -d staging/raw; test -s raw/data/vol_data.json`)
	contains(t, "the events", a.WaitForEvent("Pod", refused.Name, "FailedMount"), "cannot fence", `exclusive: "false"`, "destroys the filesystem")

	a.remove(pod, refused)
	a.Host.WaitClean(target)
	a.Host.WaitClean(tgt)
	a.checkAttached()
}

func TestMigrationFromTheInTreePluginAndBack(t *testing.T) {
	e := begin(t).newExample()
	inTree := Object{"apiVersion": "v1", "kind": "PersistentVolume", "metadata": Object{"name": "db"}, "spec": Object{
		"capacity": Object{"storage": e.disk.Size}, "accessModes": []string{"ReadWriteOnce"}, "storageClassName": "lund",
		"iscsi": Object{
			"targetPortal": lab.Portal1, "iqn": e.target.IQN, "lun": 0, "fsType": "ext4",
			"chapAuthSession": true, "secretRef": Object{"name": "db-chap", "namespace": e.Namespace},
		},
	}}.String()
	run := func(volume string, exclusive bool) int {
		e.ApplyText(volume)
		e.apply("claim", "statefulset")
		e.scale(1)
		pod := e.PodOn(e.Host, "db-0")
		written := pod.WaitForProgress()
		equal(t, "the LUN is reserved", e.disk.Reservation().Holder != 0, exclusive)

		// The manual's steps: stop, confirm the logout, retain, delete.
		e.scale(0)
		pod.WaitGone()
		e.Until("the logout", func() bool { return e.target.SessionCount() == 0 })
		e.Kubectl("patch", "pv", "db", "--patch", `{"spec": {"persistentVolumeReclaimPolicy": "Retain"}}`)
		e.Kubectl("delete", "pvc", "db")
		e.Kubectl("delete", "pv", "db")
		return written
	}

	first := run(inTree, false)
	second := run(e.manifest("volume"), true)
	e.Host.WriteFile("/root/secret", exampleSecret, 0o600)
	e.Host.Must("lunctl", "release", "--target", e.target.IQN, "--portal", lab.Portal1, "--lun", "0", "--chap-user", "db", "--chap-secret-file", "/root/secret")
	third := run(inTree, false)

	if first >= second || second >= third {
		t.Fatalf("the pods did not go on counting: %d, %d, %d", first, second, third)
	}
	e.checkTurns(turn{"main", third})
}

func TestAPassphraseInTheSecretEncryptsTheVolume(t *testing.T) {
	const passphrase = "words-of-the-passphrase"
	e := begin(t).newExample()
	e.Kubectl("patch", "secret", "db-chap", "--patch", Object{"stringData": Object{"passphrase": passphrase}}.String())

	pod := e.startOn(e.Host)
	pod.WaitForProgress()
	e.stop(pod)

	equal(t, "what the LUN holds", e.Host.Must("blkid", "--probe", "--match-tag=TYPE", "--output=value", e.disk.File), "crypto_LUKS")
	equal(t, "grep's status for plain text on the array", e.Host.Run("grep", "-qaE", "lost.found|1 main", e.disk.File).Code, 1)
	log := e.Host.Shell(`printf %s "$2" | cryptsetup open --readonly --key-file - "$1" opened
		debugfs -R 'cat /log' /dev/mapper/opened; udevadm settle; cryptsetup close opened`, e.disk.File, passphrase)
	contains(t, "the pod's log", log, "1 main\n")
	e.checkKept(passphrase)
}
