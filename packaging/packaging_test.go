package packaging_test

import (
	"encoding/xml"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/api"
)

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestUnitsHaveNoSettingThatFailsSilently(t *testing.T) {
	for why, keys := range map[string]string{
		"hides the host's mounts, devices or sockets": `Protect\w+|Private\w+|\w+Paths|ProcSubset|TemporaryFileSystem|Root\w+|MountFlags|LogNamespace|DynamicUser`,
		"takes openat2 away":                          `RestrictSUIDSGID`,
		"stops the unit when another one restarts":    `Requires|Requisite|BindsTo|PartOf`,
	} {
		setting := regexp.MustCompile(`(?m)^\s*(` + keys + `)\s*=`)
		for _, unit := range []string{"systemd/lund.service", "systemd/lund-volume@.service", "systemd/lund-guard.service", "systemd/lund-trim.service"} {
			if found := setting.Find(read(t, unit)); found != nil {
				t.Errorf("%s: %s %s", unit, found, why)
			}
		}
	}
}

// polkit answers a question about an unknown action with an error, so no rule could grant it.
func TestEveryGuardedMethodHasAPolkitAction(t *testing.T) {
	var policy struct {
		Actions []struct {
			ID string `xml:"id,attr"`
		} `xml:"action"`
	}
	if err := xml.Unmarshal(read(t, "polkit/org.lund.iscsi1.policy"), &policy); err != nil {
		t.Fatal(err)
	}
	var got, want []string
	for _, action := range policy.Actions {
		got = append(got, action.ID)
	}
	open := []string{"ListVolumes", "GetVolume", "ListDrains", "ReadCounters"}
	sharingAnAction := []string{"Unmount", "Qualify", "RemoveLeaks", "ListAdoptable", "ListLuns", "Undrain", "Preview"}
	for _, method := range api.Interfaces()[api.Manager].Methods {
		if !slices.Contains(open, method.Name) && !slices.Contains(sharingAnAction, method.Name) {
			want = append(want, api.BusName+"."+strings.ToLower(strings.TrimPrefix(method.Name, "List")))
		}
	}
	want = append(want, api.BusName+".force") // of an option, not a method
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("the actions are %v, want %v", got, want)
	}
}

func TestTheDriverIsLinkedIntoKubeletsDirectoryAndTakenOutAgain(t *testing.T) {
	root := t.TempDir()
	drivers := root + "/usr/libexec/kubernetes/kubelet-plugins/volume/exec"
	if err := os.WriteFile(root+"/deb-systemd-helper", []byte("#!/bin/sh\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(os.MkdirAll(root+"/usr/libexec/lund", 0o700),
		os.WriteFile(root+"/usr/libexec/lund/package-helper", read(t, "package-helper"), 0o700)); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", root+":"+os.Getenv("PATH"))
	t.Setenv("DPKG_ROOT", root)
	run := func(script, action string, wantEntries int, wantLink string) {
		t.Helper()
		out, err := exec.Command("sh", script, action).CombinedOutput()
		entries, _ := os.ReadDir(drivers)
		link, _ := os.Readlink(drivers + "/lund~iscsi/iscsi")
		if err != nil || len(entries) != wantEntries || link != wantLink {
			t.Fatalf("%s %s: %v %s\nthe drivers are %v, and the link is %q", script, action, err, out, entries, link)
		}
	}
	const shim = "/usr/libexec/lund/lund-flexvolume"
	run("deb/postinst", "configure", 1, shim)
	run("deb/prerm", "upgrade", 1, shim)
	run("deb/postinst", "configure", 1, shim)
	if err := os.Remove(drivers + "/lund~iscsi/iscsi"); err != nil {
		t.Fatal(err)
	}
	run("deb/postinst", "configure", 1, shim)
	run("deb/prerm", "remove", 0, "")
	if !strings.Contains(string(read(t, "nfpm.yaml")), "dst: "+shim+"\n") {
		t.Error("the package does not hold " + shim)
	}
}

func TestPurgeForgetsOnlyDormantVolumes(t *testing.T) {
	root := t.TempDir()
	state := root + records.Dir
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	store, err := records.Open(state, t.TempDir())
	must(err)
	defer store.Close()
	for _, phase := range []records.Phase{records.Attached, records.Detaching, records.Dormant} {
		must(store.Save(records.Record{Phase: phase, Spec: volume.Spec{Name: string(phase), Labels: map[string]string{"phase": "dormant", "z": ""}}}))
	}
	must(os.WriteFile(state+"/volumes/newer.json", []byte("{\n  \"format\": 99,\n  \"phase\": \"dormant\",\n}"), 0o600))
	must(os.WriteFile(root+"/deb-systemd-helper", []byte("#!/bin/sh\n"), 0o700))
	t.Setenv("PATH", root+":"+os.Getenv("PATH"))
	t.Setenv("DPKG_ROOT", root)
	left := func(action string, want ...string) {
		t.Helper()
		out, err := exec.Command("sh", "deb/postrm", action).CombinedOutput()
		var got []string
		_ = filepath.WalkDir(state, func(_ string, entry os.DirEntry, err error) error {
			if err == nil {
				got = append(got, entry.Name())
			}
			return err
		})
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("%s leaves %v, want %v: %v %s", action, got, want, err, out)
		}
	}
	left("remove", "lund", "key", "volumes", "attached.json", "detaching.json", "dormant.json", "newer.json")
	left("purge", "lund", "key", "volumes", "attached.json", "detaching.json", "newer.json")
	must(errors.Join(store.Delete("attached"), store.Delete("detaching"), store.Delete("newer")))
	left("purge")
}
