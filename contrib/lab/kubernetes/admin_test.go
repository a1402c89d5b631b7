//go:build kubernetes

package kubernetes

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

var shared *Cluster

func TestMain(m *testing.M) {
	var err error
	shared, err = Start()
	if err != nil {
		progress.Fatalf("cannot start: %v", err)
	}
	code := m.Run()
	shared.Close()
	os.Exit(code)
}

const driver = "lund/iscsi"

var chap = lab.CHAP{User: "pods", Secret: "the-right-secret"}

// admin is someone with kubectl, and a shell on the node.
type admin struct {
	*Scene
	t testing.TB
}

func begin(t testing.TB) admin {
	t.Helper()
	return admin{shared.Begin(t), t}
}

// newTarget makes a target with two portals that asks for CHAP, and stores the credentials for pods.
func (a admin) newTarget(luns ...int) *lab.Target {
	a.t.Helper()
	a.storeSecret(chap)
	return a.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, LUNs: luns, CHAP: chap})
}

func (a admin) storeSecret(c lab.CHAP) {
	a.t.Helper()
	a.Apply("Secret", "chap", Object{"type": driver, "data": Object{
		"node.session.auth.username": []byte(c.User),
		"node.session.auth.password": []byte(c.Secret),
	}})
}

func flexVolume(target *lab.Target, lun int, secretRef Object) Object {
	return Object{"driver": driver, "fsType": "ext4", "secretRef": secretRef, "options": Object{
		"targetPortal":    target.Portals[0],
		"portals":         strings.Join(target.Portals[1:], ","),
		"iqn":             target.IQN,
		"lun":             fmt.Sprint(lun),
		"chapAuthSession": "true",
	}}
}

// inline is a LUN described in the pod itself.
func inline(target *lab.Target, lun int) Object {
	return Object{"flexVolume": flexVolume(target, lun, Object{"name": "chap"})}
}

// claim is a LUN described in a PersistentVolume.
func (a admin) claim(target *lab.Target, lun int) Object {
	a.t.Helper()
	name, modes, size := fmt.Sprint(a.Namespace, "-lun", lun), []string{"ReadWriteOnce"}, Object{"storage": target.Disk(lun).Size}
	a.Apply("PersistentVolume", name, Object{"spec": Object{
		"accessModes": modes, "capacity": size,
		"flexVolume": flexVolume(target, lun, Object{"name": "chap", "namespace": a.Namespace}),
	}})
	a.Apply("PersistentVolumeClaim", name, Object{"spec": Object{
		"accessModes": modes, "resources": Object{"requests": size}, "volumeName": name,
	}})
	return Object{"persistentVolumeClaim": Object{"claimName": name}}
}

// volume is a row of `lunctl list --json`.
type volume struct {
	WWID, Health string
	PathsUp      int `json:"paths_up"`
	PathsWanted  int `json:"paths_wanted"`
	Mounts       []struct{ Directory string }
}

// volumes returns lund's volumes by WWID, since their names are the shim's own affair.
func (a admin) volumes() map[string]volume {
	a.t.Helper()
	var list []volume
	text := a.Host.Must("lunctl", "list", "--json")
	if err := json.Unmarshal([]byte(text), &list); err != nil {
		a.t.Fatalf("%v in:\n%s", err, text)
	}
	byWWID := map[string]volume{}
	for _, v := range list {
		byWWID[v.WWID] = v
	}
	equal(a.t, "the number of disks among the volumes", len(byWWID), len(list))
	return byWWID
}

// waitFor waits until lund says of a disk, for example, "degraded 1/2", and its map has as many paths.
func (a admin) waitFor(disk *lab.Disk, summary string) {
	a.t.Helper()
	a.Eventually(disk.WWID+" to be "+summary, func() error {
		v, m := a.volumes()[disk.WWID], a.Host.Maps()[disk.WWID]
		if fmt.Sprintf("%s %d/%d", v.Health, v.PathsUp, v.PathsWanted) != summary || len(m.Disks) != v.PathsUp {
			return fmt.Errorf("it is %+v, on the map %+v", v, m)
		}
		return nil
	})
}

// checkUsers checks that each pod has the barrier on the disk's multipath map mounted, and that lund knows of these mounts and no other.
func (a admin) checkUsers(disk *lab.Disk, pods ...*Pod) {
	a.t.Helper()
	m, ok := a.Host.Maps()[disk.WWID]
	if !ok {
		a.t.Fatalf("%s has no multipath map", disk.WWID)
	}
	barrier := a.Host.Barriers()[disk.WWID]
	equal(a.t, "what the barrier rests on", barrier.Disks, []string{path.Base(m.Device)})
	device := strings.TrimSpace(a.Host.ReadFile("/sys/block/" + path.Base(barrier.Device) + "/dev"))
	var mounted, known []string
	for _, pod := range pods {
		mounts := pod.Mounts()
		equal(a.t, "the number of mounts of "+pod.Name, len(mounts), 1)
		equal(a.t, "the device of "+pod.Name, mounts[0].Device, device)
		mounted = append(mounted, mounts[0].Directory)
	}
	for _, mount := range a.volumes()[disk.WWID].Mounts {
		known = append(known, mount.Directory)
	}
	slices.Sort(mounted)
	slices.Sort(known)
	equal(a.t, "the mounts that lund lists", known, mounted)
}

// checkAttached checks that these are all of lund's volumes, and all of the node's maps.
func (a admin) checkAttached(disks ...*lab.Disk) {
	a.t.Helper()
	var want []string
	for _, disk := range disks {
		want = append(want, disk.WWID)
	}
	slices.Sort(want)
	equal(a.t, "the volumes", slices.Sorted(maps.Keys(a.volumes())), want)
	equal(a.t, "the maps", slices.Sorted(maps.Keys(a.Host.Maps())), want)
}

// remove deletes pods and waits until they are gone.
func (a admin) remove(pods ...*Pod) {
	a.t.Helper()
	for _, pod := range pods {
		pod.Delete()
	}
	for _, pod := range pods {
		pod.WaitGone()
	}
}

// checkClean is how every story ends.
func (a admin) checkClean(target *lab.Target) {
	a.t.Helper()
	a.Host.CheckClean(target)
	a.checkAttached()
}

// checkKept checks that the secrets are in no event, and nowhere in the journal, which holds kubelet's log and lund's.
func (a admin) checkKept(secrets ...string) {
	a.t.Helper()
	journal := a.Host.Journal()
	contains(a.t, "the journal", journal, "kubelet[", "MountVolume")
	for line := range strings.Lines(journal + "\n" + a.Kubectl("get", "events", "--output=json")) {
		for _, secret := range secrets {
			if strings.Contains(line, secret) || strings.Contains(line, base64.RawStdEncoding.EncodeToString([]byte(secret))) {
				a.t.Fatalf("the secret %q shows in: %s", secret, line)
			}
		}
	}
}

// checkFound checks that a pod found every number that another had written, up to n.
func checkFound(t testing.TB, reader, writer *Pod, n int) {
	t.Helper()
	var want string
	for i := range n {
		want += fmt.Sprint(i+1, " ")
	}
	if got := reader.Found()[writer.Name]; !strings.HasPrefix(got+" ", want) {
		t.Fatalf("%s counted to %d, but %s found %q", writer.Name, n, reader.Name, got)
	}
}

func equal[V any](t testing.TB, what string, got, want V) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func contains(t testing.TB, what, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Fatalf("%s lacks %q:\n%s", what, word, text)
		}
	}
}
