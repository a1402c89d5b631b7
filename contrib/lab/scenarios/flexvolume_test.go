//go:build lab

package scenarios

import (
	"encoding/base64"
	"fmt"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestFlexVolumeTellsApartTwoArraysWithOneTargetName(t *testing.T) {
	s, u := begin(t)
	first := s.NewTgtTarget()
	second := s.NewTarget(lab.TargetSpec{IQN: first.IQN, LUNs: []int{first.LUN}})
	firstPod, secondPod := u.newPlace(), u.newPlace()
	const driver = "/usr/libexec/lund/lund-flexvolume"
	mount := func(directory, portal string) string {
		return u.Must(driver, "mount", directory,
			fmt.Sprintf(`{"iqn": %q, "lun": "%d", "targetPortal": %q, "exclusive": "false"}`, first.IQN, first.LUN, portal))
	}
	contains(t, "the first pod's mount", mount(firstPod, first.Portals[0]), "Success")

	contains(t, "the second pod's mount", mount(secondPod, second.Portals[0]), "Failure", "may mean another array")

	equal(t, "the second pod's mounts", u.hostMounts(secondPod), nil)
	contains(t, "the first pod's unmount", u.Must(driver, "unmount", firstPod), "Success")
	contains(t, "the second pod's mount", mount(secondPod, second.Portals[0]), "Success")
	equal(t, "its disk", u.list()[0].WWID, second.Disk(first.LUN).WWID)
	contains(t, "its unmount", u.Must(driver, "unmount", secondPod), "Success")
	u.CheckClean(second)
}

func TestFlexVolumeEncryptsWithTheSecretsPassphrase(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	pod := u.newPlace()
	const driver = "/usr/libexec/lund/lund-flexvolume"
	options := func(passphrase string) string {
		return fmt.Sprintf(`{"iqn": %q, "lun": "0", "targetPortal": %q, "kubernetes.io/secret/passphrase": %q}`,
			target.IQN, lab.Portal1, base64.StdEncoding.EncodeToString([]byte(passphrase)))
	}
	contains(t, "the mount", u.Must(driver, "mount", pod, options(firstPassphrase+"\n")), "Success")
	u.writeNote(pod)
	target.Disk(0).Resize(64 << 20)
	contains(t, "the expansion", u.Must(driver, "expandfs", options(""), "", "", fmt.Sprint(64<<20), "1"), "Success")
	contains(t, "the unmount", u.Must(driver, "unmount", pod), "Success")

	equal(t, "whether the passphrase opens the disk", opens(s, target.Disk(0), firstPassphrase), true)
	contains(t, "a mount with another", u.Must(driver, "mount", pod, options(secondPassphrase)), "Failure", "WrongPassphrase")
	contains(t, "the next mount", u.Must(driver, "mount", pod, options(firstPassphrase)), "Success")
	u.checkNote(pod)
	contains(t, "its unmount", u.Must(driver, "unmount", pod), "Success")
	u.CheckClean(target)
}
